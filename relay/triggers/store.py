"""System job rows."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, exists, select

from relay.base.errors import NotFound
from relay.engine.commits import NOW, Row
from relay.store import formats
from relay.store.tables import errands, jobs
from relay.triggers.machine import SystemJobSpec, SystemJobState


@dataclass(frozen=True)
class StoredSystemJob:
    spec: SystemJobSpec
    state: SystemJobState
    created_at: datetime


def spec_row(spec: SystemJobSpec, *, new: bool) -> Row:
    return Row(errands, spec.id, {"terms": formats.dump(spec)}, new)


def find(connection: Connection, system_job_id: str) -> StoredSystemJob | None:
    row = connection.execute(select(errands).where(errands.c.id == system_job_id)).first()
    if row is None:
        return None
    spec, state = (
        formats.load(SystemJobSpec, row.terms, row.id),
        formats.load(SystemJobState, row.state, row.id),
    )
    return StoredSystemJob(spec, state, row.created_at)


def load(connection: Connection, system_job_id: str) -> StoredSystemJob:
    if found := find(connection, system_job_id):
        return found
    raise NotFound(f"There is no {system_job_id}. `relay status` lists the workflows.")


def is_awaited(connection: Connection, system_job_id: str) -> bool:
    """Whether another job sleeps for this one."""
    waiting = exists().where(jobs.c.waits_for.contains([system_job_id]))
    return bool(connection.scalar(select(waiting)))


def state_row(system_job_id: str, state: SystemJobState) -> Row:
    return Row(errands, system_job_id, {"state": formats.dump(state), "updated_at": NOW})

"""System job rows."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, func, select, update
from sqlalchemy.dialects.postgresql import insert

from relay.base.errors import NotFound
from relay.store import formats, owners
from relay.store.tables import errands
from relay.triggers.machine import SystemJobSpec, SystemJobState


@dataclass(frozen=True)
class StoredSystemJob:
    spec: SystemJobSpec
    state: SystemJobState
    created_at: datetime


def put(connection: Connection, spec: SystemJobSpec) -> None:
    """Store a new system job, stopped, or give one new terms. Either way it is then locked."""
    if not owners.add(connection, spec.id):
        owners.lock(connection, spec.id)
    given = {"terms": formats.dump(spec)}
    row = insert(errands).values(id=spec.id, state=formats.dump(SystemJobState()), **given)
    connection.execute(row.on_conflict_do_update(index_elements=["id"], set_=given))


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


def save(connection: Connection, system_job_id: str, state: SystemJobState) -> None:
    values = {"state": formats.dump(state), "updated_at": func.now()}
    connection.execute(update(errands).where(errands.c.id == system_job_id).values(values))

"""Holds the one Attention about a token that is missing or refused, while other jobs wait."""

import uuid
from contextlib import suppress

from sqlalchemy import Connection

from relay.base.errors import NotFound, TryLater
from relay.contracts.repository import Access
from relay.contracts.values import Stored
from relay.engine.batch import Batch
from relay.store import formats
from relay.triggers import store as trigger_store
from relay.triggers import subject
from relay.triggers.context import SystemJob
from relay.triggers.github import api
from relay.triggers.github.token_state import token_job_id
from relay.triggers.machine import ProblemReported, SystemJobSpec, SystemJobStatus

SECONDS = 60
"""GitHub locks an account out for a while after several bad tokens in quick succession."""


class Input(Stored):
    access: Access


def wait(job: SystemJob, error: api.BadToken) -> None:
    """Put `job` to sleep until the token works, however long that takes."""
    spec = SystemJobSpec(
        id=token_job_id(error.access),
        title=f"The token for {error.access.host}",
        queue=job.spec.queue,  # on the machine whose token it is
        person=job.spec.person,
        project=job.spec.project,
        order=formats.dump(Input(access=error.access)),
        standing=True,
    )

    def has_ended(connection: Connection) -> bool | None:
        found = trigger_store.find(connection, spec.id)
        return None if found and found.state.status is SystemJobStatus.ACTIVE else True

    def start(batch: Batch) -> None:
        batch.find(spec.id)  # so that of two jobs at once only one starts it
        if has_ended(batch.connection):
            update = subject.put(batch, spec)
            batch.apply(update, ProblemReported(reason=str(error)), "relay", uuid.uuid4().hex)

    job.commit(start)
    if job.wait_for([spec.id], has_ended):
        job.requeue(SECONDS)


def run(job: SystemJob) -> None:
    try:
        access = job.input(Input).access
        with suppress(NotFound, api.Forbidden, api.Renamed), api.connect(job, access) as github:
            github.repository()
    except (api.BadToken, TryLater) as error:
        if not job.query(lambda connection: trigger_store.is_awaited(connection, job.spec.id)):
            return job.finish("Nothing needs it any more.")
        if isinstance(error, TryLater):
            return job.requeue(max(SECONDS, error.seconds or 0))
        return job.sleep(SECONDS, problem=str(error))
    return job.finish("It works again.")

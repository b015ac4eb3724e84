"""A job is a row, there from the step that needs it until the step that ends it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import (
    ColumnElement,
    Connection,
    Interval,
    bindparam,
    delete,
    exists,
    func,
    or_,
    select,
    text,
    update,
)
from sqlalchemy.dialects.postgresql import insert

from relay.base.errors import Fenced
from relay.store.database import refuse_newer
from relay.store.tables import conversations, jobs, owners, workflows
from relay.workflows.state import Status

UNCLAIMED = jobs.c.worker.is_(None)
DUE = UNCLAIMED & (jobs.c.due_at <= func.now())


@dataclass(frozen=True)
class JobClaim:
    """A worker's right to a job. It lapses when the job ends or its generation is raised."""

    job_id: int
    generation: int
    owner: str
    kind: str
    worker: str


@dataclass(frozen=True)
class Backlog:
    kind: str
    needs: tuple[str, ...]
    count: int


CLAIM_COLUMNS = (jobs.c.job_id, jobs.c.generation, jobs.c.owner, jobs.c.kind, jobs.c.worker)
# Every job runs these, and building a statement costs as much as running it.
HELD = (jobs.c.job_id == bindparam("job")) & (jobs.c.generation == bindparam("held")) & ~UNCLAIMED
FENCE = select(1).where(HELD).with_for_update()
DROP = delete(jobs).where(jobs.c.owner == bindparam("owner"))
NEW = insert(jobs).values(due_at=func.now() + bindparam("delay", type_=Interval))
PUT = NEW.on_conflict_do_update(index_elements=["owner"], set_=dict(NEW.excluded)).returning(
    jobs.c.job_id
)
WAKE = (
    update(jobs)
    .where(jobs.c.waits_for.contains(bindparam("awaited")))
    .values(due_at=func.now(), waits_for=None)
    .returning(jobs.c.kind, jobs.c.needs)
)
CLAIM = text("""
    UPDATE jobs SET worker = :worker, generation = generation + 1, claimed_at = now()
    WHERE job_id = (
        SELECT job_id FROM jobs
        WHERE worker IS NULL AND due_at <= now() AND kind = ANY(:kinds)
            AND needs <@ CAST(:offers AS text[])
            AND coalesce(owner = :owner, owner <> ALL(:skipped))
        ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
    )
    RETURNING job_id, generation, owner, kind, worker, (SELECT version_num FROM relay_version)
""")


def put(connection: Connection, owner: str, kind: str, needs: Sequence[str], delay: float) -> int:
    """Give the owner its next job, which fences whoever is running the last."""
    row = {"owner": owner, "kind": kind, "needs": list(needs), "delay": timedelta(seconds=delay)}
    return int(connection.execute(PUT, row).scalar_one())


def drop(connection: Connection, owner: str) -> None:
    """End the owner's job, which fences whoever is running it."""
    connection.execute(DROP, {"owner": owner})


def claim(
    connection: Connection,
    kinds: Collection[str],
    offers: Collection[str],
    worker: str,
    owner: str | None = None,
    skipped: Collection[str] = (),
) -> JobClaim | None:
    """Take the oldest due job that this worker can do. Raises NewerSchema if it may take none."""
    lists = {"kinds": list(map(str, kinds)), "offers": list(offers), "skipped": list(skipped)}
    row = connection.execute(CLAIM, {**lists, "worker": worker, "owner": owner}).first()
    if row is None:
        return None
    refuse_newer(row.version_num)
    return JobClaim(*row[:-1])


def fence(connection: Connection, claim: JobClaim) -> None:
    """Let the transaction go on only if the ticket still holds. Lock the owner first."""
    if connection.scalar(FENCE, _of(claim)) is None:
        raise Fenced(f"Job {claim.job_id} is no longer generation {claim.generation}'s.")


def requeue(
    connection: Connection,
    claim: JobClaim,
    delay: float | None = None,
    waits_for: Sequence[str] = (),
) -> None:
    """Give the job back. Without a delay it keeps its place in the queue."""
    due_at = jobs.c.due_at if delay is None else func.now() + timedelta(seconds=delay)
    values = {"worker": None, "claimed_at": None, "due_at": due_at}
    connection.execute(
        update(jobs).where(HELD).values(waits_for=list(waits_for) or None, **values), _of(claim)
    )


def wake(connection: Connection, owner: str) -> list[tuple[str, list[str]]]:
    """Make the jobs that wait for this owner due, and return their kinds and needs.

    This is how a child tells its parent.
    """
    return [(kind, needs) for kind, needs in connection.execute(WAKE, {"awaited": [owner]})]


def held_by(connection: Connection, workers: Collection[str]) -> set[JobClaim]:
    return _claims(connection, jobs.c.worker.in_(workers))


def held(connection: Connection, job_ids: Collection[int]) -> set[JobClaim]:
    return _claims(connection, jobs.c.job_id.in_(job_ids))


def held_for(connection: Connection, seconds: float) -> set[JobClaim]:
    return _claims(connection, jobs.c.claimed_at < func.now() - timedelta(seconds=seconds))


def holder(connection: Connection, owner: str) -> JobClaim | None:
    return next(iter(_claims(connection, jobs.c.owner == owner)), None)


def backlog(connection: Connection) -> list[Backlog]:
    query = select(jobs.c.kind, jobs.c.needs, func.count()).where(DUE)
    rows = connection.execute(query.group_by(jobs.c.kind, jobs.c.needs))
    return [Backlog(kind, tuple(needs), count) for kind, needs, count in rows]


def unnoticed(connection: Connection, needs: Sequence[str]) -> list[tuple[int, int, str]]:
    """Due jobs with these needs whose owner does not yet say that it waits for a runner."""
    query = (
        select(jobs.c.job_id, jobs.c.generation, jobs.c.owner)
        .outerjoin(workflows, workflows.c.run_id == jobs.c.owner)
        .where(
            DUE,
            jobs.c.needs == list(needs),
            workflows.c.status.is_distinct_from(Status.WAITING_FOR_CAPABILITY),
        )
    )
    return [(job_id, generation, owner) for job_id, generation, owner in connection.execute(query)]


def unlocked(connection: Connection, claims: Collection[JobClaim]) -> list[JobClaim]:
    """Those whose owner is in nobody's transaction. A frozen holder may be in the midst of one."""
    query = select(owners.c.id).where(owners.c.id.in_([claim.owner for claim in claims]))
    free = set(connection.scalars(query.with_for_update(key_share=True, skip_locked=True)))
    return [claim for claim in claims if claim.owner in free]


def is_waiting(connection: Connection, job_id: int) -> bool:
    query = select(1).where(jobs.c.job_id == job_id, UNCLAIMED).with_for_update()
    return connection.scalar(query) is not None


def is_due(connection: Connection, offers: Collection[str]) -> bool:
    """Whether a job that these offers cover is waiting to be claimed."""
    covered = jobs.c.needs.contained_by(list(offers))
    return bool(connection.scalar(select(exists().where(DUE, covered))))


def hurry(connection: Connection, owner: str, offers: Collection[str]) -> bool:
    """Make the owner's job due. False if it has none that these offers cover."""
    own = update(jobs).where(jobs.c.owner == owner, jobs.c.needs.contained_by(list(offers)))
    return bool(connection.execute(own.values(due_at=func.now())).rowcount)


def under_way(connection: Connection, offers: Collection[str], skipped: Collection[str]) -> bool:
    """Whether a job that these offers cover is due, or is being run by anyone."""
    covered = jobs.c.needs.contained_by(list(offers)) & jobs.c.owner.not_in(skipped)
    return bool(connection.scalar(select(exists().where(covered, jobs.c.due_at <= func.now()))))


def has_work(connection: Connection, seconds: float) -> bool:
    """Whether there is a job, or a workflow or a conversation has moved within that time."""
    since = func.now() - timedelta(seconds=seconds)
    moved = [exists().where(table.c.updated_at > since) for table in (workflows, conversations)]
    return bool(connection.scalar(select(or_(select(jobs).exists(), *moved))))


def _of(claim: JobClaim) -> dict[str, int]:
    return {"job": claim.job_id, "held": claim.generation}


def _claims(connection: Connection, condition: ColumnElement[bool]) -> set[JobClaim]:
    return {
        JobClaim(*row)
        for row in connection.execute(select(*CLAIM_COLUMNS).where(~UNCLAIMED, condition))
    }

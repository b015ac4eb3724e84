"""A job is a row, there from the step that needs it until the step that ends it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, update

from relay.errors import Fenced
from relay.machines.state import Status
from relay.store.tables import jobs, workflows

UNCLAIMED = jobs.c.worker.is_(None)
DUE = UNCLAIMED & (jobs.c.due_at <= func.now())


@dataclass(frozen=True)
class Ticket:
    """A worker's right to a job. It lapses when the job ends or its generation is raised."""

    job_id: int
    generation: int
    run_id: str
    kind: str
    worker: str


@dataclass(frozen=True)
class Backlog:
    kind: str
    needs: tuple[str, ...]
    count: int


TICKET = (jobs.c.job_id, jobs.c.generation, jobs.c.run_id, jobs.c.kind, jobs.c.worker)


def add(connection: Connection, run_id: str, kind: str, needs: Sequence[str], delay: float) -> int:
    due_at = func.now() + timedelta(seconds=delay)
    row = insert(jobs).values(run_id=run_id, kind=kind, needs=list(needs), due_at=due_at)
    return int(connection.execute(row.returning(jobs.c.job_id)).scalar_one())


def drop(connection: Connection, run_id: str) -> None:
    """End the workflow's job, which fences whoever is running it."""
    connection.execute(delete(jobs).where(jobs.c.run_id == run_id))


def claim(
    connection: Connection,
    kinds: Collection[str],
    offers: Collection[str],
    worker: str,
    run_id: str | None = None,
) -> Ticket | None:
    """Take the oldest due job that this worker can do."""
    candidates = select(jobs.c.job_id).where(
        DUE, jobs.c.kind.in_(kinds), jobs.c.needs.contained_by(list(offers))
    )
    if run_id:
        candidates = candidates.where(jobs.c.run_id == run_id)
    oldest = candidates.order_by(jobs.c.due_at).limit(1).with_for_update(skip_locked=True)
    row = connection.execute(
        update(jobs)
        .where(jobs.c.job_id == oldest.scalar_subquery())
        .values(worker=worker, generation=jobs.c.generation + 1, claimed_at=func.now())
        .returning(*TICKET)
    ).first()
    return Ticket(*row) if row else None


def fence(connection: Connection, ticket: Ticket) -> None:
    """Let the transaction go on only if the ticket still holds. Lock the workflow first."""
    if connection.scalar(select(1).where(_held(ticket)).with_for_update()) is None:
        raise Fenced(f"Job {ticket.job_id} is no longer generation {ticket.generation}'s.")


def requeue(connection: Connection, ticket: Ticket) -> None:
    connection.execute(update(jobs).where(_held(ticket)).values(worker=None, claimed_at=None))


def requeue_worker(connection: Connection, worker: str) -> None:
    """Give back the jobs of a worker that was stopped on purpose."""
    connection.execute(
        update(jobs).where(jobs.c.worker == worker).values(worker=None, claimed_at=None)
    )


def held(connection: Connection, job_ids: Collection[int]) -> set[Ticket]:
    return _tickets(connection, jobs.c.job_id.in_(job_ids))


def held_for(connection: Connection, seconds: float) -> set[Ticket]:
    return _tickets(connection, jobs.c.claimed_at < func.now() - timedelta(seconds=seconds))


def holder(connection: Connection, run_id: str) -> Ticket | None:
    return next(iter(_tickets(connection, jobs.c.run_id == run_id)), None)


def backlog(connection: Connection) -> list[Backlog]:
    query = select(jobs.c.kind, jobs.c.needs, func.count()).where(DUE)
    rows = connection.execute(query.group_by(jobs.c.kind, jobs.c.needs))
    return [Backlog(kind, tuple(needs), count) for kind, needs, count in rows]


def unnoticed(connection: Connection, needs: Sequence[str]) -> list[tuple[int, int, str]]:
    """Due jobs with these needs whose workflow does not yet say that it waits for a runner."""
    query = (
        select(jobs.c.job_id, jobs.c.generation, jobs.c.run_id)
        .join(workflows)
        .where(
            DUE, jobs.c.needs == list(needs), workflows.c.status != Status.WAITING_FOR_CAPABILITY
        )
    )
    return [
        (job_id, generation, run_id) for job_id, generation, run_id in connection.execute(query)
    ]


def is_waiting(connection: Connection, job_id: int) -> bool:
    query = select(1).where(jobs.c.job_id == job_id, UNCLAIMED).with_for_update()
    return connection.scalar(query) is not None


def under_way(connection: Connection, offers: Collection[str]) -> bool:
    """Whether a job that these offers cover is due, or is being run by anyone."""
    covered = jobs.c.needs.contained_by(list(offers))
    return bool(connection.scalar(select(exists().where(covered, jobs.c.due_at <= func.now()))))


def has_work(connection: Connection, seconds: float) -> bool:
    """Whether there is a job, or a workflow has moved within that time."""
    lately = workflows.c.updated_at > func.now() - timedelta(seconds=seconds)
    return bool(connection.scalar(select(select(jobs).exists() | exists().where(lately))))


def _held(ticket: Ticket) -> ColumnElement[bool]:
    return (jobs.c.job_id == ticket.job_id) & (jobs.c.generation == ticket.generation) & ~UNCLAIMED


def _tickets(connection: Connection, condition: ColumnElement[bool]) -> set[Ticket]:
    return {
        Ticket(*row) for row in connection.execute(select(*TICKET).where(~UNCLAIMED, condition))
    }

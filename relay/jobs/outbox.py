"""A job is a row, there from the step that needs it until the step that ends it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, or_, select, update

from relay.errors import Fenced
from relay.machines.state import Status
from relay.store.tables import conversations, jobs, owners, workflows

UNCLAIMED = jobs.c.worker.is_(None)
DUE = UNCLAIMED & (jobs.c.due_at <= func.now())


@dataclass(frozen=True)
class Ticket:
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


TICKET = (jobs.c.job_id, jobs.c.generation, jobs.c.owner, jobs.c.kind, jobs.c.worker)


def add(connection: Connection, owner: str, kind: str, needs: Sequence[str], delay: float) -> int:
    due_at = func.now() + timedelta(seconds=delay)
    row = insert(jobs).values(owner=owner, kind=kind, needs=list(needs), due_at=due_at)
    return int(connection.execute(row.returning(jobs.c.job_id)).scalar_one())


def drop(connection: Connection, owner: str) -> None:
    """End the owner's job, which fences whoever is running it."""
    connection.execute(delete(jobs).where(jobs.c.owner == owner))


def claim(
    connection: Connection,
    kinds: Collection[str],
    offers: Collection[str],
    worker: str,
    owner: str | None = None,
    shunned: Collection[str] = (),
) -> Ticket | None:
    """Take the oldest due job that this worker can do."""
    candidates = select(jobs.c.job_id).where(
        DUE, jobs.c.kind.in_(kinds), jobs.c.needs.contained_by(list(offers))
    )
    if owner:
        candidates = candidates.where(jobs.c.owner == owner)
    elif shunned:
        candidates = candidates.where(jobs.c.owner.not_in(shunned))
    oldest = candidates.order_by(jobs.c.due_at).limit(1).with_for_update(skip_locked=True)
    row = connection.execute(
        update(jobs)
        .where(jobs.c.job_id == oldest.scalar_subquery())
        .values(worker=worker, generation=jobs.c.generation + 1, claimed_at=func.now())
        .returning(*TICKET)
    ).first()
    return Ticket(*row) if row else None


def fence(connection: Connection, ticket: Ticket) -> None:
    """Let the transaction go on only if the ticket still holds. Lock the owner first."""
    if connection.scalar(select(1).where(_held(ticket)).with_for_update()) is None:
        raise Fenced(f"Job {ticket.job_id} is no longer generation {ticket.generation}'s.")


def requeue(
    connection: Connection,
    ticket: Ticket,
    delay: float | None = None,
    waits_for: Sequence[str] = (),
) -> None:
    """Give the job back. Without a delay it keeps its place in the queue."""
    due_at = jobs.c.due_at if delay is None else func.now() + timedelta(seconds=delay)
    values = {"worker": None, "claimed_at": None, "due_at": due_at}
    connection.execute(
        update(jobs).where(_held(ticket)).values(waits_for=list(waits_for) or None, **values)
    )


def wake(connection: Connection, owner: str) -> list[tuple[str, list[str]]]:
    """Make the jobs that wait for this owner due, and return their kinds and needs.

    This is how a child tells its parent.
    """
    waiting = update(jobs).where(jobs.c.waits_for.contains([owner]))
    woken = waiting.values(due_at=func.now(), waits_for=None).returning(jobs.c.kind, jobs.c.needs)
    return [(kind, needs) for kind, needs in connection.execute(woken)]


def held_by(connection: Connection, workers: Collection[str]) -> set[Ticket]:
    return _tickets(connection, jobs.c.worker.in_(workers))


def held(connection: Connection, job_ids: Collection[int]) -> set[Ticket]:
    return _tickets(connection, jobs.c.job_id.in_(job_ids))


def held_for(connection: Connection, seconds: float) -> set[Ticket]:
    return _tickets(connection, jobs.c.claimed_at < func.now() - timedelta(seconds=seconds))


def holder(connection: Connection, owner: str) -> Ticket | None:
    return next(iter(_tickets(connection, jobs.c.owner == owner)), None)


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


def unlocked(connection: Connection, tickets: Collection[Ticket]) -> list[Ticket]:
    """Those whose owner is in nobody's transaction. A frozen holder may be in the midst of one."""
    query = select(owners.c.id).where(owners.c.id.in_([ticket.owner for ticket in tickets]))
    free = set(connection.scalars(query.with_for_update(key_share=True, skip_locked=True)))
    return [ticket for ticket in tickets if ticket.owner in free]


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


def under_way(connection: Connection, offers: Collection[str], shunned: Collection[str]) -> bool:
    """Whether a job that these offers cover is due, or is being run by anyone."""
    covered = jobs.c.needs.contained_by(list(offers)) & jobs.c.owner.not_in(shunned)
    return bool(connection.scalar(select(exists().where(covered, jobs.c.due_at <= func.now()))))


def has_work(connection: Connection, seconds: float) -> bool:
    """Whether there is a job, or a workflow or a conversation has moved within that time."""
    since = func.now() - timedelta(seconds=seconds)
    moved = [exists().where(table.c.updated_at > since) for table in (workflows, conversations)]
    return bool(connection.scalar(select(or_(select(jobs).exists(), *moved))))


def _held(ticket: Ticket) -> ColumnElement[bool]:
    return (jobs.c.job_id == ticket.job_id) & (jobs.c.generation == ticket.generation) & ~UNCLAIMED


def _tickets(connection: Connection, condition: ColumnElement[bool]) -> set[Ticket]:
    return {
        Ticket(*row) for row in connection.execute(select(*TICKET).where(~UNCLAIMED, condition))
    }

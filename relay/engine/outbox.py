"""Claims and queries on the `jobs` table. A job's `owner` is the id of its subject."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, or_, select, update

from relay.engine.commits import Fence
from relay.store import direct
from relay.store.database import NewerSchema
from relay.store.tables import REVISION, attention, conversations, jobs, workflows

UNCLAIMED = jobs.c.worker.is_(None)
# `now()` is when the transaction began, so a job that was queued since would not count as due.
REACHED = jobs.c.due_at <= func.clock_timestamp()
DUE = UNCLAIMED & REACHED


@dataclass(frozen=True)
class JobClaim:
    """A worker's right to a job. It lapses when the job ends or its generation is raised."""

    job_id: int
    generation: int
    owner: str
    kind: str
    worker: str

    @property
    def fence(self) -> Fence:
        return Fence(self.job_id, self.generation)


@dataclass(frozen=True)
class Backlog:
    kind: str
    needs: tuple[str, ...]
    count: int


class SubjectRow(NamedTuple):
    """A row of the `subjects` view."""

    id: str
    kind: str
    spec: Any
    state: Any
    version: int
    created_at: datetime
    updated_at: datetime


_array = lru_cache(direct.text_array)
CLAIM_COLUMNS = (jobs.c.job_id, jobs.c.generation, jobs.c.owner, jobs.c.kind, jobs.c.worker)
CLAIM = "SELECT relay_claim($1, $2, $3, $4, $5, $6)"


def claim(
    connection: Connection,
    kinds: Collection[str],
    offers: Collection[str],
    worker: str,
    owner: str | None = None,
    skipped: Collection[str] = (),
) -> tuple[JobClaim, SubjectRow] | None:
    """Take the next job that this worker can do, with its row of the `subjects` view.

    `shares` describes the order. The job of a given `owner` is taken out of turn.
    """
    wanted, left = (_array(tuple(kinds)), _array(tuple(offers))), _array(tuple(skipped))
    if (answer := direct.value(connection, CLAIM, REVISION, worker, *wanted, owner, left)) is None:
        return None
    if (found := json.loads(answer)) == "newer_schema":
        raise NewerSchema
    job_id, generation, kind, subject_id, *subject, created_at, updated_at = found
    times = (moment and datetime.fromisoformat(moment) for moment in (created_at, updated_at))
    row = SubjectRow._make((subject_id, *subject, *times))
    return JobClaim(job_id, generation, subject_id, kind, worker), row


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


def unnoticed(connection: Connection, needs: Sequence[str]) -> Sequence[tuple[str, int, int]]:
    """The owner, id and generation of each due job with these needs that has no open Attention."""
    told = exists().where(attention.c.run_id == jobs.c.owner, attention.c.resolved_at.is_(None))
    query = select(jobs.c.owner, jobs.c.job_id, jobs.c.generation)
    return connection.execute(query.where(DUE, jobs.c.needs == list(needs), ~told)).all()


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
    return bool(connection.scalar(select(exists().where(covered, REACHED))))


def has_work(connection: Connection, seconds: float) -> bool:
    """Whether there is a job, or a workflow or a conversation has moved within that time."""
    since = func.now() - timedelta(seconds=seconds)
    moved = [exists().where(table.c.updated_at > since) for table in (workflows, conversations)]
    return bool(connection.scalar(select(or_(select(jobs).exists(), *moved))))


def _claims(connection: Connection, condition: ColumnElement[bool]) -> set[JobClaim]:
    return {
        JobClaim(*row)
        for row in connection.execute(select(*CLAIM_COLUMNS).where(~UNCLAIMED, condition))
    }

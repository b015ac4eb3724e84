"""Rows of conversations and of their runs."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from relay.base.errors import NotFound
from relay.contracts.conversation import ConversationSpec, Request
from relay.engine.commits import NOW, Row
from relay.reviews.machine import ConversationState, Progress, RunStatus
from relay.store import formats
from relay.store.tables import conversations, runs

PANEL_SPAN = timedelta(days=1)
"""How far apart a panel's members are looked for, so that the search can use an index."""


@dataclass(frozen=True)
class Conversation:
    spec: ConversationSpec
    state: ConversationState
    created_at: datetime
    updated_at: datetime
    closed_at: datetime | None


@dataclass(frozen=True)
class StoredRun:
    conversation_id: str
    workflow_id: str | None
    request: Request
    progress: Progress
    created_at: datetime
    updated_at: datetime
    started_at: datetime | None
    completed_at: datetime | None


def new_row(spec: ConversationSpec) -> Row:
    """A new conversation's row, to which its first step adds the state."""
    return Row(conversations, spec.id, {"terms": formats.dump(spec)}, new=True)


def load(connection: Connection, conversation_id: str) -> Conversation:
    row = connection.execute(
        select(conversations).where(conversations.c.id == conversation_id)
    ).first()
    if row is None:
        raise NotFound(
            f"There is no conversation {conversation_id}. `relay status` lists the latest."
        )
    spec, state = (
        formats.load(ConversationSpec, row.terms, row.id),
        formats.load(ConversationState, row.state, row.id),
    )
    return Conversation(spec, state, row.created_at, row.updated_at, row.closed_at)


def state_row(conversation_id: str, before: ConversationState, after: ConversationState) -> Row:
    values = {"state": formats.dump(after), "updated_at": NOW}
    if after.closed and not before.closed:
        values["closed_at"] = NOW
    return Row(conversations, conversation_id, values)


def new_run_row(
    conversation_id: str, run_id: str, request: Request, key: str | None, workflow_id: str | None
) -> Row:
    values = {
        "conversation_id": conversation_id,
        "workflow_id": workflow_id,
        "idempotency_key": key,
        "work": request.work,
        "request": formats.dump(request),
        "progress": formats.dump(Progress(id=run_id)),
    }
    return Row(runs, run_id, values, new=True)


def progress_row(progress: Progress, before: ConversationState) -> Row:
    values: dict[str, Any] = {"progress": formats.dump(progress), "updated_at": NOW}
    was_queued = any(r.id == progress.id and r.status is RunStatus.QUEUED for r in before.queue)
    if progress.status is RunStatus.RUNNING and was_queued:
        values["started_at"] = NOW
    if progress.status.final:
        values["completed_at"] = NOW
        values["inbox"] = progress.status is RunStatus.NEEDS_USER
    return Row(runs, progress.id, values)


def load_run(connection: Connection, run_id: str) -> StoredRun:
    for run in _runs(connection, runs.c.id == run_id):
        return run
    raise NotFound(f"There is no run {run_id}. `relay status` lists the latest.")


def run_with_key(connection: Connection, key: str) -> StoredRun | None:
    return next(iter(_runs(connection, runs.c.idempotency_key == key)), None)


def runs_for(connection: Connection, workflow_id: str) -> list[StoredRun]:
    return _runs(connection, runs.c.workflow_id == workflow_id)


def panel_of(connection: Connection, member: StoredRun) -> list[StoredRun]:
    """The runs of its panel in the order of submission, or else the run alone."""
    if (panel := member.request.panel) is None:
        return [member]
    near = runs.c.created_at.between(member.created_at - PANEL_SPAN, member.created_at + PANEL_SPAN)
    return _runs(connection, near & (runs.c.request["panel"].astext == panel))


def reviews_of(connection: Connection, work: str, limit: int) -> list[StoredRun]:
    return _reviews(connection, runs.c.work == work, limit)


def reviews_in(connection: Connection, project: str, limit: int) -> list[StoredRun]:
    ids = select(conversations.c.id).where(conversations.c.terms["project"].astext == project)
    return _reviews(connection, runs.c.conversation_id.in_(ids), limit)


def reviews_within(connection: Connection, conversation_id: str, limit: int) -> list[StoredRun]:
    return _reviews(connection, runs.c.conversation_id == conversation_id, limit)


def reviews_among(connection: Connection, run_ids: list[str]) -> list[StoredRun]:
    return _reviews(connection, runs.c.id.in_(run_ids), len(run_ids))


def _reviews(connection: Connection, condition: ColumnElement[bool], limit: int) -> list[StoredRun]:
    """The latest runs that gave a review, newest first."""
    gave_one = runs.c.progress["outcome"]["report"].astext.is_not(None)
    query = select(runs).where(condition, gave_one).order_by(runs.c.created_at.desc()).limit(limit)
    return [_run(row) for row in connection.execute(query)]


def runs_until(connection: Connection, last: StoredRun) -> list[StoredRun]:
    """The conversation's runs up to this one, in order."""
    until = runs.c.created_at <= last.created_at
    return _runs(connection, (runs.c.conversation_id == last.conversation_id) & until)


def _runs(connection: Connection, condition: ColumnElement[bool]) -> list[StoredRun]:
    return [
        _run(row)
        for row in connection.execute(select(runs).where(condition).order_by(runs.c.created_at))
    ]


def _run(row: Any) -> StoredRun:
    request, progress = (
        formats.load(Request, row.request, row.id),
        formats.load(Progress, row.progress, row.id),
    )
    times = (row.created_at, row.updated_at, row.started_at, row.completed_at)
    return StoredRun(row.conversation_id, row.workflow_id, request, progress, *times)

"""Rows of conversations and of their runs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func, insert, select, update

from relay.base.errors import NotFound
from relay.contracts.conversation import ConversationSpec, Request
from relay.reviews.machine import ConversationState, Progress, RunStatus
from relay.store import formats, owners
from relay.store.tables import conversations, runs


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


def add(connection: Connection, spec: ConversationSpec) -> None:
    if owners.add(connection, spec.id):
        values = {
            "terms": formats.dump(spec),
            "state": formats.dump(ConversationState()),
        }
        connection.execute(insert(conversations).values(id=spec.id, **values))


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


def save(connection: Connection, conversation_id: str, state: ConversationState) -> None:
    values = {"state": formats.dump(state), "updated_at": func.now()}
    if state.closed:
        values["closed_at"] = func.coalesce(conversations.c.closed_at, func.now())
    connection.execute(
        update(conversations).where(conversations.c.id == conversation_id).values(values)
    )


def add_run(
    connection: Connection,
    conversation_id: str,
    run_id: str,
    request: Request,
    key: str | None,
    workflow_id: str | None,
) -> None:
    connection.execute(
        insert(runs).values(
            id=run_id,
            created_at=func.clock_timestamp(),  # under the lock, so it is the order of the queue
            conversation_id=conversation_id,
            workflow_id=workflow_id,
            idempotency_key=key,
            request=formats.dump(request),
            progress=formats.dump(Progress(id=run_id)),
        )
    )


def save_run(connection: Connection, progress: Progress) -> None:
    values = {"progress": formats.dump(progress), "updated_at": func.now()}
    if progress.status is RunStatus.RUNNING:
        values["started_at"] = func.coalesce(runs.c.started_at, func.now())
    if progress.status.final:
        values["completed_at"] = func.now()
    connection.execute(update(runs).where(runs.c.id == progress.id).values(values))


def load_run(connection: Connection, run_id: str) -> StoredRun:
    for run in _runs(connection, runs.c.id == run_id):
        return run
    raise NotFound(f"There is no run {run_id}. `relay status` lists the latest.")


def run_with_key(connection: Connection, key: str) -> StoredRun | None:
    """Until the transaction ends, no other can submit under the same key."""
    connection.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(key, 0))))
    return next(iter(_runs(connection, runs.c.idempotency_key == key)), None)


def runs_for(connection: Connection, workflow_id: str) -> list[StoredRun]:
    return _runs(connection, runs.c.workflow_id == workflow_id)


def runs_until(connection: Connection, last: StoredRun) -> list[StoredRun]:
    """The conversation's runs up to this one, in order."""
    until = runs.c.created_at <= last.created_at
    return _runs(connection, (runs.c.conversation_id == last.conversation_id) & until)


def _runs(connection: Connection, condition: ColumnElement[bool]) -> list[StoredRun]:
    return [
        _run(row)
        for row in connection.execute(select(runs).where(condition).order_by(runs.c.created_at))
    ]


def _run(row: Row[Any]) -> StoredRun:
    request, progress = (
        formats.load(Request, row.request, row.id),
        formats.load(Progress, row.progress, row.id),
    )
    times = (row.created_at, row.updated_at, row.started_at, row.completed_at)
    return StoredRun(row.conversation_id, row.workflow_id, request, progress, *times)

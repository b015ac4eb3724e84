"""Reads a subject's event log. Cursors commit in order, so a reader that pages misses none."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, select

from relay.contracts.events import CONTROL
from relay.store import artifacts
from relay.store.tables import events


@dataclass
class Entry:
    """An event as it is stored. The payload must have been redacted."""

    type: str
    lane: str
    source: str
    idempotency_key: str
    payload: dict[str, Any]
    attempt_id: str | None = None
    session_id: str | None = None
    generation: int | None = None


def after(connection: Connection, owner: str, cursor: int, limit: int) -> Sequence[Row[Any]]:
    query = select(events).where(events.c.owner == owner, events.c.cursor > cursor)
    return connection.execute(query.order_by(events.c.cursor).limit(limit)).all()


def newest(
    connection: Connection, owner: str, limit: int, *, control_only: bool = False
) -> Sequence[Row[Any]]:
    """The last `limit` events, oldest first."""
    query = select(events).where(events.c.owner == owner)
    if control_only:
        query = query.where(events.c.lane == CONTROL)
    return connection.execute(query.order_by(events.c.cursor.desc()).limit(limit)).all()[::-1]


def whole_payload(connection: Connection, payload: dict[str, Any]) -> dict[str, Any]:
    """The full payload of an event, read from its artifact if it was truncated."""
    if not payload.get("truncated"):
        return payload
    return dict(json.loads(artifacts.get(connection, payload["artifact_ref"])))

"""A workflow's event log. Writers hold the workflow's row lock, so cursors commit in order."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from relay import limits
from relay.machines.events import CONTROL
from relay.store import artifacts
from relay.store.tables import events, workflows


@dataclass(frozen=True)
class Entry:
    """An event as it is stored. The payload has been redacted."""

    type: str
    lane: str
    source: str
    idempotency_key: str
    payload: dict[str, Any]
    attempt_id: str | None = None
    session_id: str | None = None
    generation: int | None = None


def seen(connection: Connection, run_id: str, key: str) -> bool:
    query = select(1).where(events.c.run_id == run_id, events.c.idempotency_key == key)
    return connection.scalar(query) is not None


def append(connection: Connection, run_id: str, entries: Sequence[Entry]) -> None:
    last = connection.execute(
        update(workflows)
        .where(workflows.c.run_id == run_id)
        .values(cursor=workflows.c.cursor + len(entries))
        .returning(workflows.c.cursor)
    ).scalar_one()
    rows = [
        {
            **vars(entry),
            "run_id": run_id,
            "cursor": cursor,
            "payload": _spilled(connection, run_id, entry.payload),
        }
        for cursor, entry in enumerate(entries, start=last - len(entries) + 1)
    ]
    connection.execute(insert(events), rows)


def after(connection: Connection, run_id: str, cursor: int, limit: int) -> Sequence[Row[Any]]:
    query = select(events).where(events.c.run_id == run_id, events.c.cursor > cursor)
    return connection.execute(query.order_by(events.c.cursor).limit(limit)).all()


def newest(
    connection: Connection, run_id: str, limit: int, *, control_only: bool = False
) -> Sequence[Row[Any]]:
    """The last `limit` events, oldest first."""
    query = select(events).where(events.c.run_id == run_id)
    if control_only:
        query = query.where(events.c.lane == CONTROL)
    return connection.execute(query.order_by(events.c.cursor.desc()).limit(limit)).all()[::-1]


def whole_payload(connection: Connection, payload: dict[str, Any]) -> dict[str, Any]:
    if not payload.get("truncated"):
        return payload
    return dict(json.loads(artifacts.get(connection, payload["artifact_ref"])))


def _spilled(connection: Connection, run_id: str, payload: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(payload, ensure_ascii=False)
    if len(data := text.encode()) <= limits.EVENT_PAYLOAD:
        return payload
    reference = artifacts.put(connection, run_id, "event_payload", data)
    return {"truncated": True, "artifact_ref": reference, "preview": text[:1000]}

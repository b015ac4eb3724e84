"""An owner's event log. Writers hold the owner's row lock, so cursors commit in order."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, Row, select, text

from relay.base import limits
from relay.contracts.events import CONTROL
from relay.store import artifacts, totals
from relay.store.tables import events

APPEND = text("""
    WITH counted AS (
        UPDATE owners SET cursor = cursor + :count
        WHERE id = :owner
            AND NOT EXISTS (SELECT FROM events WHERE owner = :owner AND idempotency_key = :key)
        RETURNING id, cursor - :count AS before
    )
    INSERT INTO events (
        owner, cursor, type, lane, source, idempotency_key, payload, attempt_id, session_id,
        generation
    )
    SELECT id, before + ordinality, type, lane, source, idempotency_key, payload, attempt_id,
        session_id, generation
    FROM counted, ROWS FROM (
        jsonb_to_recordset(CAST(:rows AS jsonb)) AS (
            type text, lane text, source text, idempotency_key text, payload jsonb,
            attempt_id text, session_id text, generation int
        )
    ) WITH ORDINALITY AS entry
""")


@dataclass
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


def seen(connection: Connection, owner: str, key: str) -> bool:
    query = select(1).where(events.c.owner == owner, events.c.idempotency_key == key)
    return connection.scalar(query) is not None


def append(connection: Connection, owner: str, entries: Sequence[Entry]) -> bool:
    """False, with nothing stored, if the key of the first has been seen."""
    rows = [vars(_spilled(connection, owner, entry)) for entry in entries]
    values = {"owner": owner, "key": entries[0].idempotency_key, "count": len(rows)}
    if not connection.execute(APPEND, {**values, "rows": to_json(rows).decode()}).rowcount:
        return False
    for entry in entries:
        totals.count(connection, entry.type, entry.payload)
    return True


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
    if not payload.get("truncated"):
        return payload
    return dict(json.loads(artifacts.get(connection, payload["artifact_ref"])))


def _spilled(connection: Connection, owner: str, entry: Entry) -> Entry:
    if len(data := to_json(entry.payload)) <= limits.EVENT_PAYLOAD:
        return entry
    reference = artifacts.put(connection, owner, "event_payload", data)
    stub = {"truncated": True, "artifact_ref": reference, "preview": data.decode()[:1000]}
    return replace(entry, payload=stub)

"""The timeline on a workflow's page: each attempt, with the decisions and replies that followed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from relay.contracts.events import CONTROL
from relay.contracts.values import timestamp
from relay.engine.views import Document
from relay.store import events
from relay.store.tables import events as table
from relay.workflows import store as workflow_store
from relay.workflows.state import Attempt

MOST_EVENTS, ACTIVITY_LINES = 500, 12
# The other events add nothing to what the attempts hold.
SHOWN_TYPES = (
    *("decision.made", "decision.rejected", "review.requested", "delivery.completed"),
    *("job.lost", "job.deferred", "human.input_required", "human.replied"),
    *("approval.requested", "approval.granted", "approval.denied"),
    *("workflow.paused", "workflow.cancelled", "task.resumed", "workflow.reloaded"),
    *("landing.queued", "landing.merged", "executor.continued"),
)
STARTED = "executor.started"


def document(connection: Connection, found: workflow_store.Workflow) -> Document:
    spec, state = found.spec, found.state
    rows: dict[str | None, list[Row[Any]]] = defaultdict(list)
    for row in _control_events(connection, spec.run_id):
        rows[row.attempt_id].append(row)
    shown = {
        attempt_id: [_event(connection, row) for row in own if row.type in SHOWN_TYPES]
        for attempt_id, own in rows.items()
    }
    attempts = [
        _attempt(attempt, rows[attempt.attempt_id], shown.get(attempt.attempt_id, []))
        for attempt in state.attempts
    ]
    rulings = {r.criterion: r.model_dump() for r in (state.ending.rulings if state.ending else ())}
    return {
        "before": shown.get(None, []),
        "attempts": attempts,
        "activity": _activity(connection, spec.run_id, state.last),
        "criteria": [
            {"text": text, "ruling": rulings.get(number)}
            for number, text in enumerate(spec.criteria, start=1)
        ],
        "seconds": (found.updated_at - found.created_at).total_seconds(),
    }


def _control_events(connection: Connection, run_id: str) -> Sequence[Row[Any]]:
    query = select(table).where(
        table.c.owner == run_id, table.c.lane == CONTROL, table.c.type.in_([*SHOWN_TYPES, STARTED])
    )
    return connection.execute(query.order_by(table.c.cursor.desc()).limit(MOST_EVENTS)).all()[::-1]


def _event(connection: Connection, row: Row[Any]) -> Document:
    payload = events.whole_payload(connection, row.payload)
    return {"type": row.type, "at": timestamp(row.created_at), "payload": payload}


def _attempt(attempt: Attempt, rows: list[Row[Any]], shown: list[Document]) -> Document:
    starts = [row.created_at for row in rows if row.type == STARTED]
    return {
        **attempt.model_dump(mode="json", exclude={"session", "resumes", "checkpoint"}),
        "cost": attempt.cost.document(attempt.tokens),
        "continues": attempt.resumes is not None,
        "verified": attempt.verification.status if attempt.verification else None,
        "started_at": timestamp(starts[0]) if starts else None,
        "events": shown,
    }


def _activity(connection: Connection, run_id: str, last: Attempt | None) -> list[Document]:
    """What the agent is doing now."""
    if last is None or last.status != "RUNNING":
        return []
    rows = events.newest(connection, run_id, 4 * ACTIVITY_LINES)
    own = [r for r in rows if r.type == "executor.progress" and r.attempt_id == last.attempt_id]
    return [events.whole_payload(connection, row.payload) for row in own[-ACTIVITY_LINES:]]

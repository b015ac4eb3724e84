"""The timeline on a workflow's page: each attempt, with the decisions and replies that followed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from relay.contracts.events import CONTROL
from relay.contracts.review import Review, tally
from relay.contracts.values import timestamp
from relay.engine.views import Document
from relay.proof.display import is_check
from relay.store import events
from relay.store.tables import events as table
from relay.workflows import clearing
from relay.workflows import store as workflow_store
from relay.workflows.state import Attempt

MOST_EVENTS, ACTIVITY_LINES, FAILING_TESTS = 500, 12, 3
# The other events add nothing to what the attempts hold.
SHOWN_TYPES = (
    *("decision.made", "decision.rejected", "review.requested", "delivery.completed"),
    *("job.lost", "job.deferred", "human.input_required", "human.replied"),
    *("approval.requested", "approval.granted", "approval.denied"),
    *("workflow.paused", "workflow.cancelled", "task.resumed", "workflow.reloaded"),
    *("landing.queued", "landing.merged", "executor.continued", "session.lost"),
    *("workflow.steered", "steer.delivered", "executor.interrupted"),
    *("graph.rerun", "graph.continued"),
    *("amendment.started", "workflow.amended", "delivery.applied_by_hand"),
    *("github.ci_failed", "github.pr_updated", clearing.REOPENED, *clearing.EVENT_TYPES.values()),
)
DELEGATED, STARTED = "task.delegated", "executor.started"


def document(connection: Connection, found: workflow_store.Workflow) -> Document:
    spec, state = found.spec, found.state
    rows: dict[str | None, list[Row[Any]]] = defaultdict(list)
    newest, current = _control_events(connection, spec.run_id), None
    for row in newest[-MOST_EVENTS:]:
        current = row.attempt_id or current  # what a person does afterwards names no attempt
        rows[current].append(row)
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
        "is_cut": len(newest) > MOST_EVENTS,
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
        table.c.owner == run_id,
        table.c.lane == CONTROL,
        table.c.type.in_([*SHOWN_TYPES, DELEGATED, STARTED]),
    )
    return connection.execute(query.order_by(table.c.cursor.desc()).limit(MOST_EVENTS + 1)).all()[
        ::-1
    ]


def _event(connection: Connection, row: Row[Any]) -> Document:
    payload = events.whole_payload(connection, row.payload)
    return {"type": row.type, "at": timestamp(row.created_at), "payload": payload}


def _attempt(attempt: Attempt, rows: list[Row[Any]], shown: list[Document]) -> Document:
    starts = [row.created_at for row in rows if row.type == STARTED]
    checks = attempt.verification.checks if attempt.verification else ()
    return {
        **attempt.model_dump(mode="json", exclude={"session", "resumes", "checkpoint"}),
        "cost": attempt.cost.document(attempt.tokens),
        "continues": attempt.resumes is not None,
        "verified": attempt.verification.status if attempt.verification else None,
        "started_at": timestamp(starts[0]) if starts else None,
        "events": shown,
        "failing_parts": [check.failing_part for check in checks],
        "failing_tests": _failing_tests(attempt),
        "reviewed": attempt.review and _reviewed(attempt.review),
    }


def _failing_tests(attempt: Attempt) -> Document:
    """A check that reports no single tests is listed as one, and its output says as much."""
    proof = attempt.verification.proof if attempt.verification else None
    if not (attempt.verification and proof):
        return {"first": [], "rest": 0}
    tests = [
        f for f in proof.failures if not any(is_check(c, f) for c in attempt.verification.checks)
    ]
    rest = len(tests[FAILING_TESTS:]) + proof.totals.failures - len(proof.failures)
    return {"first": [test.model_dump() for test in tests[:FAILING_TESTS]], "rest": rest}


def _reviewed(review: Review) -> Document:
    if not review.was_given:
        return {"title": "No review", "tally": ""}
    title = "Reviewed, but not approved" if review.doubt or review.blocking else "Reviewed"
    return {"title": title, "tally": tally(review.findings)}


def _activity(connection: Connection, run_id: str, last: Attempt | None) -> list[Document]:
    """What the agent is doing now."""
    if last is None or last.status != "RUNNING":
        return []
    rows = events.newest(connection, run_id, 4 * ACTIVITY_LINES)
    own = [r for r in rows if r.type == "executor.progress" and r.attempt_id == last.attempt_id]
    return [events.whole_payload(connection, row.payload) for row in own[-ACTIVITY_LINES:]]

"""Turns free text into a workflow event.

It may wake, resume or deny; only an operator's plain yes grants.
"""

import hashlib
import uuid

from sqlalchemy import Connection

from relay.base import limits
from relay.base.errors import LimitExceeded, Refused
from relay.contracts.events import Event
from relay.contracts.wording import Meaning, meaning
from relay.engine.batch import Batch
from relay.engine.steps import Engine
from relay.workflows import events
from relay.workflows import store as workflow_store
from relay.workflows.state import State

NEWS = {Meaning.CI_FAILED: events.CiFailed, Meaning.PR_UPDATED: events.PullRequestUpdated}


def send(
    engine: Engine, run_id: str, text: str, *, by: str, trusted: bool, key: str | None = None
) -> Meaning:
    if len(text) > limits.SIGNAL_CHARACTERS:
        raise LimitExceeded(
            f"The text is over {limits.SIGNAL_CHARACTERS:,} characters. Shorten it."
        )
    meant = meaning(text)
    identity = f"signal:{hashlib.sha256(key.encode()).hexdigest() if key else uuid.uuid4().hex}"

    def plan(batch: Batch) -> None:
        update = batch.load(run_id)
        update.change.key = identity  # first, so that a repeat is not refused as out of date
        _check_not_for_a_node(batch.connection, meant, run_id, update.subject.state)
        event = _event(meant, run_id, update.subject.state, text, by, trusted=trusted)
        batch.apply(update, event, "person" if trusted else "signal", identity)

    if meant is not Meaning.IGNORE:
        engine.commit(plan)
    return meant


def _check_not_for_a_node(
    connection: Connection, meant: Meaning, run_id: str, state: State
) -> None:
    """Refuse an answer sent to a graph whose node is asking: several nodes may be."""
    node, node_state = workflow_store.waiting_on(connection, run_id, state)
    if node != run_id and node_state.attention and meant not in (*NEWS, Meaning.RESUME):
        steps = "".join(f"\n  {step}" for step in node_state.attention.next_steps)
        raise Refused(f"{run_id} waits for its node {node}, so nothing was done. Use:{steps}")


def _event(
    meant: Meaning, run_id: str, state: State, text: str, by: str, *, trusted: bool
) -> Event:
    attention = state.attention
    instead = "".join(f"\n  {step}" for step in attention.next_steps) if attention else ""
    if meant in NEWS:
        return NEWS[meant](text=text, by=by)
    if meant is Meaning.UNKNOWN:
        hint = instead or f"\n  relay watch {run_id}"
        raise Refused(f"The text has no one plain meaning, so nothing was done. Use:{hint}")
    if meant is Meaning.RESUME:
        if not (trusted or state.awaits_news):
            raise Refused(
                f"{run_id} is {state.status}. Untrusted text resumes only a pause of the "
                f"decider's. An operator can use:\n  relay workflow resume {run_id}"
            )
        return events.Resumed(by=by, text=text)
    if not (attention and attention.is_approval):
        raise Refused(f"{run_id} waits for no approval, so nothing was done.{instead}")
    if meant is Meaning.GRANT and not trusted:
        raise Refused(f"Untrusted text grants nothing. An operator can use:{instead}")
    answer = events.ApprovalGranted if meant is Meaning.GRANT else events.ApprovalDenied
    return answer(by=by, attention_id=attention.attention_id, text=text)

"""Stores a person's message to a workflow's agent. The attempt's job passes it on."""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from relay.base import documents, limits
from relay.base.errors import LimitExceeded, Refused
from relay.contracts.attention import AttentionType
from relay.contracts.authorization import Flag
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import Text, Value
from relay.engine.batch import Batch
from relay.engine.steps import Engine, request_key
from relay.reviews import store as review_store
from relay.workflows import events
from relay.workflows import store as workflow_store
from relay.workflows.rules import steering
from relay.workflows.state import Stage, State


class Written(Value):
    text: Text


@dataclass(frozen=True)
class Sent:
    """A message that is stored. `outlook` says when the agent will get it."""

    run_id: str
    steer_id: str
    outlook: str


def send(
    engine: Engine,
    run_id: str,
    event: events.Steered,
    *,
    trusted: bool,
    cancel_review: Callable[[str], object],
) -> Sent:
    """Store the message, and cancel a review of work that now goes back to its agent."""
    identity = request_key(event, event.steer_id)

    def plan(batch: Batch) -> list[str]:
        update = batch.load(run_id)
        update.change.key = identity  # first, so that a repeat is not refused as out of date
        spec, state = update.subject.spec, update.subject.state
        if spec.is_racer:
            raise Refused(f"{run_id} is a racer, and all get the same task. Steer {spec.graph_id}.")
        if not trusted:
            check_untrusted(batch, run_id)
        batch.apply(update, event, "person" if trusted else "signal", identity)
        runs = (
            review_store.runs_for(batch.connection, run_id) if state.stage is Stage.REVIEW else []
        )
        return [run.progress.id for run in runs]

    for review_id in engine.commit(plan) or ():
        cancel_review(review_id)
    with engine.database.autocommit() as connection:
        found = workflow_store.load(connection, run_id)
    is_delivered = any(s.id == event.steer_id and s.delivered for s in found.state.steers)
    outlook = "Its agent has it." if is_delivered else steering.outlook(found.spec, found.state)
    return Sent(run_id, event.steer_id, outlook)


def message(run_id: str, text: str, by: str, key: str | None) -> events.Steered:
    """The request to store `text`. With a `key`, the same text gets the same id again."""
    text = checked(text)
    steer_id = (
        uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([run_id, key, text])) if key else uuid.uuid4()
    )
    return events.Steered(by=by, text=text, steer_id=str(steer_id))


def checked(text: str) -> str:
    """The text as an agent gets it. Raises if it is blank, too long, or cannot be stored."""
    if len(text.encode(errors="replace")) > limits.REPLY:
        raise LimitExceeded(f"The text is over {limits.spell(limits.REPLY)}. Shorten it.")
    plain = text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    return documents.validate(Written, {"text": plain}, "the message").text


def author(person: str, *, trusted: bool) -> str:
    return person if trusted else f"an agent of {person}"


def check_untrusted(batch: Batch, run_id: str) -> None:
    """An agent may direct only what it could have delegated, and answers nothing for a person."""
    subject = batch.load(run_id).subject
    check_privileges(subject.spec, subject.state)
    attention = subject.state.attention
    if attention and attention.type is not AttentionType.CAPABILITY:
        raise Refused(f"{run_id} waits for a person, who must answer {attention.attention_id}.")
    for node in subject.state.open_nodes:
        check_untrusted(batch, node)


def check_privileges(spec: WorkflowSpec, state: State) -> None:
    flags = state.flags(spec).union(*(node.policy.flags for node in spec.nodes))
    if more := sorted(flags - {Flag.SHELL}):
        raise Refused(f"{spec.run_id} has `{more[0]}`, so only a person may direct its agent.")
    if not spec.sandbox:
        raise Refused(f"{spec.run_id} has no sandbox, so only a person may direct its agent.")

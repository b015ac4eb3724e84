"""The columns that repeat parts of a spec or a state, so that a list need not read either."""

import unicodedata
from enum import StrEnum
from typing import Any

from relay.contracts.events import Event, Request
from relay.contracts.spec import WorkflowSpec
from relay.engine.commits import Row
from relay.store.redaction import Redactor
from relay.store.tables import workflows
from relay.workflows import outcome
from relay.workflows.state import State, Status


class Finish(StrEnum):
    """Why a workflow that has ended is in the inbox."""

    READY = "ready"
    """Its change is a patch or a branch, which someone has yet to take."""
    LANDED = "landed"
    FAILED = "failed"
    DONE = "done"
    """It completed without a change."""


def folded(text: str) -> str:
    """The form in which text is searched, which does not depend on the database's locale."""
    return unicodedata.normalize("NFKC", text).casefold()


def at_creation(spec: WorkflowSpec, redactor: Redactor) -> Row:
    """Only redacted text can be searched, or a search would confirm guesses at a secret."""
    objectives = dict.fromkeys(
        (spec.title, spec.objective, *(node.policy.objective for node in spec.nodes))
    )
    texts = [spec.run_id, *map(redactor.text, (spec.task_id, *objectives))]
    values = {"parent": spec.graph_id, "search_text": folded("\n".join(texts))}
    return Row(workflows, spec.run_id, values)


def after_step(
    spec: WorkflowSpec, before: State, after: State, event: Event, redactor: Redactor
) -> Row:
    values: dict[str, Any] = {"grade": outcome.proof(spec, after).grade}
    if (work := after.work) != before.work:
        names = (work.redacted or work.changed) if work else ()
        values["search_files"] = folded(redactor.known("\n".join(names)))
    if after.status.final and not before.status.final:
        values["inbox"] = _finish(spec, after, event)
    return Row(workflows, spec.run_id, values)


def is_ready(state: State) -> bool:
    """Whether a completed workflow's change was delivered as a patch or a branch."""
    work, delivered = state.work, state.delivered
    return bool(work and work.changed and delivered and delivered.mode != "apply")


def _finish(spec: WorkflowSpec, state: State, event: Event) -> Finish | None:
    """None if the ending is no news, as when a person's own request brought it about."""
    if spec.graph_id or state.status is Status.CANCELLED:
        return None
    if state.status is Status.FAILED:
        return None if isinstance(event, Request) else Finish.FAILED
    if is_ready(state):
        return Finish.READY
    if state.ending and state.ending.accepted_by not in (None, spec.decider):
        return None
    if state.work and state.work.changed:
        return Finish.LANDED
    return None if spec.trigger else Finish.DONE

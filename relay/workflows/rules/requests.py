"""Which requests and replies a person may make in a given state, and what a reply means."""

from relay.base.errors import Refused
from relay.contracts.events import Answer, HumanReplied, Request
from relay.contracts.spec import WorkflowSpec
from relay.contracts.wording import ACCEPT, PLAIN_VERDICTS, REJECT
from relay.workflows import events
from relay.workflows.state import State


def check(spec: WorkflowSpec, state: State, request: Request) -> None:
    """Raise Refused unless the workflow can take this request now."""
    if state.status.final:
        raise Refused(f"{spec.run_id} is already {state.status}.")
    if state.delivering:
        raise Refused(
            f"{spec.run_id} is being delivered, which cannot stop halfway. If its machine has "
            "died, try again once Relay has noticed, within half a minute by default."
        )
    match request:
        case events.Resumed() if state.status.working:
            raise Refused(f"{spec.run_id} is {state.status}, so there is nothing to resume.")
        case events.Reloaded():
            pass  # the new settings may answer an open approval
        case events.Resumed() if state.attention and state.attention.is_approval:
            raise Refused(f"{spec.run_id} waits for an approval. Use `relay approval grant`.")
        case Answer():
            _check_answer(state, request)


def keyword(state: State, reply: HumanReplied) -> str:
    """Return the reply's keyword; empty for a "yes" or "no" that answers a model's question."""
    answers_question = state.open_question and reply.word in (ACCEPT | REJECT) - PLAIN_VERDICTS
    return "" if answers_question else reply.word


def _check_answer(state: State, answer: Answer) -> None:
    attention, attention_id = state.attention, answer.attention_id
    if attention is None or attention.attention_id != attention_id:
        raise Refused(f"{attention_id} is no longer open.")
    if not attention.is_approval:
        if not isinstance(answer, HumanReplied):
            raise Refused(f"{attention_id} is no approval. Use `relay human reply`.")
    elif not isinstance(answer, events.ApprovalGranted | events.ApprovalDenied):
        raise Refused(f"{attention_id} is an approval. Use `relay approval grant` or `deny`.")

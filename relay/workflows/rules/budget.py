"""Why a workflow may not spend more. Only a person's reply adds to a budget."""

from relay.contracts.spec import WorkflowSpec
from relay.workflows.state import Stage, State

RULES = "rules"


def against_attempt(spec: WorkflowSpec, state: State) -> str | None:
    """Why no new attempt may start."""
    spent = _spent(len(state.attempts), "attempt") if state.attempts_left(spec) <= 0 else None
    return _against_tokens(spec, state) or _against_time(spec, state) or spent


def against_job(spec: WorkflowSpec, state: State) -> str | None:
    """Why the job of the present stage may not start, or start again."""
    match state.stage:
        case Stage.ATTEMPT:
            return _against_tokens(spec, state) or _against_time(spec, state)
        case Stage.REVIEW:
            return _against_tokens(spec, state)
        case Stage.DECIDE if spec.decider != RULES:
            spent = _spent(state.decisions, "decision") if state.decisions_left(spec) <= 0 else None
            return _against_tokens(spec, state) or spent
    return None


def _against_tokens(spec: WorkflowSpec, state: State) -> str | None:
    return _spent(spec.max_tokens, "token") if state.tokens_left(spec) <= 0 else None


def _against_time(spec: WorkflowSpec, state: State) -> str | None:
    return _spent(spec.max_seconds, "second") if state.seconds_left(spec) <= 0 else None


def _spent(amount: float | None, unit: str) -> str:
    return f"The budget of {amount:,.15g} {unit}{'' if amount == 1 else 's'} is spent."

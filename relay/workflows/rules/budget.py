"""Budget checks, each returning a message if a budget is spent.

Only a person's reply adds to one.
"""

from relay.contracts.spec import WorkflowSpec
from relay.workflows.state import Stage, State

RULES = "rules"


def extended(spec: WorkflowSpec, state: State) -> State:
    """Add what it takes to act on a person's reply: an attempt, and the decisions around it."""
    return state.but(
        extra_attempts=state.extra_attempts + max(0, 1 - state.attempts_left(spec)),
        extra_decisions=state.extra_decisions + max(0, 2 - state.decisions_left(spec)),
    )


def attempt_problem(spec: WorkflowSpec, state: State) -> str | None:
    """Why no new attempt may start."""
    spent = _spent(len(state.attempts), "attempt") if state.attempts_left(spec) <= 0 else None
    return _tokens_problem(spec, state) or _time_problem(spec, state) or spent


def job_problem(spec: WorkflowSpec, state: State) -> str | None:
    """Why the job of the present stage may not start, or start again."""
    match state.stage:
        case Stage.ATTEMPT if not state.is_racing:  # racers keep to their own shares
            return _tokens_problem(spec, state) or _time_problem(spec, state)
        case Stage.REVIEW:
            return _tokens_problem(spec, state)
        case Stage.DECIDE if spec.decider != RULES:
            spent = _spent(state.decisions, "decision") if state.decisions_left(spec) <= 0 else None
            return _tokens_problem(spec, state) or spent
    return None


def _tokens_problem(spec: WorkflowSpec, state: State) -> str | None:
    return _spent(spec.max_tokens, "token") if state.tokens_left(spec) <= 0 else None


def _time_problem(spec: WorkflowSpec, state: State) -> str | None:
    return _spent(spec.max_seconds, "second") if state.seconds_left(spec) <= 0 else None


def _spent(amount: float | None, unit: str) -> str:
    return f"The budget of {amount:,.15g} {unit}{'' if amount == 1 else 's'} is spent."

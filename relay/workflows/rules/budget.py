"""Budget checks, each returning a message if a budget is spent.

Only a person's reply or message adds to one.
"""

from relay.contracts.cost import Cost, dollars
from relay.contracts.spec import WorkflowSpec, is_agent
from relay.contracts.values import listing
from relay.workflows.state import Stage, State

RULES = "rules"


def extended(spec: WorkflowSpec, state: State) -> State:
    """Add what it takes to act on a person's reply: an attempt, and the decisions around it."""
    return state.but(
        extra_attempts=state.extra_attempts + max(0, 1 - state.attempts_left(spec)),
        extra_decisions=state.extra_decisions + max(0, 2 - state.decisions_left(spec)),
    )


def with_free_attempt(spec: WorkflowSpec, state: State) -> State:
    """Add an attempt for a person's message, which leaves as many as there were."""
    return extended(spec, state.but(extra_attempts=state.extra_attempts + 1))


def accounted(spec: WorkflowSpec, state: State) -> State:
    """Mark a completed attempt's cost as unknown if its agent reported no usage.

    A budget that could not be enforced becomes a warning, since the task may end without a check.
    """
    last = state.attempts[-1]
    if is_agent(last.executor) and not last.tokens:
        state = state.with_usage(0, Cost.unreported(last.executor), 0)
    warning = _unenforceable(spec, state)
    return state.with_last(warnings=(*last.warnings, warning)) if warning else state


def attempt_problem(spec: WorkflowSpec, state: State) -> str | None:
    """Why no new attempt may start."""
    spent = _spent(len(state.attempts), "attempt") if state.attempts_left(spec) <= 0 else None
    return _usage_problem(spec, state) or _time_problem(spec, state) or spent


def job_problem(spec: WorkflowSpec, state: State) -> str | None:
    """Why the job of the present stage may not start, or start again."""
    match state.stage:
        case Stage.ATTEMPT if not state.is_racing:  # racers keep to their own shares
            return _usage_problem(spec, state) or _time_problem(spec, state)
        case Stage.REVIEW:
            return _usage_problem(spec, state)
        case Stage.DECIDE if spec.decider != RULES:
            spent = _spent(state.decisions, "decision") if state.decisions_left(spec) <= 0 else None
            return _usage_problem(spec, state) or spent
    return None


def _usage_problem(spec: WorkflowSpec, state: State) -> str | None:
    if state.tokens_left(spec) <= 0:
        return _spent(spec.max_tokens, "token")
    if spec.max_cost and state.cost_left(spec) <= 0:
        return _unenforceable(spec, state) or f"The budget of {dollars(spec.max_cost)} is spent."
    return None


def _unenforceable(spec: WorkflowSpec, state: State) -> str | None:
    if not (spec.max_cost and state.cost.unpriced):
        return None
    return (
        f"The budget of {dollars(spec.max_cost)} cannot be enforced, as no price is known for "
        f"{listing(state.cost.unpriced)}. Limit tokens or time instead, or choose another model."
    )


def _time_problem(spec: WorkflowSpec, state: State) -> str | None:
    return _spent(spec.max_seconds, "second") if state.seconds_left(spec) <= 0 else None


def _spent(amount: float | None, unit: str) -> str:
    return f"The budget of {amount:,.15g} {unit}{'' if amount == 1 else 's'} is spent."

"""Why a workflow may not spend more. Only a person's reply adds to a budget."""

from relay.contracts.terms import Terms
from relay.workflows.state import Stage, State

RULES = "rules"


def against_attempt(terms: Terms, state: State) -> str | None:
    """Why no new attempt may start."""
    spent = _spent(len(state.attempts), "attempt") if state.attempts_left(terms) <= 0 else None
    return _against_tokens(terms, state) or _against_time(terms, state) or spent


def against_job(terms: Terms, state: State) -> str | None:
    """Why the job of the present stage may not start, or start again."""
    match state.stage:
        case Stage.ATTEMPT:
            return _against_tokens(terms, state) or _against_time(terms, state)
        case Stage.REVIEW:
            return _against_tokens(terms, state)
        case Stage.DECIDE if terms.decider != RULES:
            spent = (
                _spent(state.decisions, "decision") if state.decisions_left(terms) <= 0 else None
            )
            return _against_tokens(terms, state) or spent
    return None


def _against_tokens(terms: Terms, state: State) -> str | None:
    return _spent(terms.max_tokens, "token") if state.tokens_left(terms) <= 0 else None


def _against_time(terms: Terms, state: State) -> str | None:
    return _spent(terms.max_seconds, "second") if state.seconds_left(terms) <= 0 else None


def _spent(amount: float | None, unit: str) -> str:
    return f"The budget of {amount:,.15g} {unit}{'' if amount == 1 else 's'} is spent."

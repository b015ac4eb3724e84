"""Checks that reject a decision, whichever decider made it."""

from relay.contracts.decision import Action, Decision
from relay.contracts.spec import WorkflowSpec
from relay.workflows.rules import evidence
from relay.workflows.state import State

DISPATCHING = (Action.DISPATCH, Action.FOLLOW_UP, Action.RETRY)


def amended(spec: WorkflowSpec, state: State, decision: Decision) -> Decision:
    """Send the agent back for a test, in place of completing what must be proven and is not.

    A model may shorten or reword a person's reply, so the agent gets that as it was written too.
    """
    if decision.decision is Action.COMPLETE and evidence.lacks_a_test(spec, state):
        return Decision(decision=Action.FOLLOW_UP, reason=evidence.ADD_A_TEST)
    if decision.decision in DISPATCHING and state.reply and state.reply != decision.reason:
        asked = f"was asked:\n{state.question}\n\nThey " if state.question else ""
        reason = f"{decision.reason}\n\nA person {asked}replied:\n{state.reply}"
        return decision.but(reason=reason)
    return decision


def objection(spec: WorkflowSpec, state: State, decision: Decision) -> str | None:
    """Why the decision must be rejected, if it must."""
    if decision.decision in DISPATCHING:
        same = decision.executor == state.executor(spec)
        return _dispatch_problem(spec, decision.but(executor=None) if same else decision)
    if decision.decision is Action.COMPLETE:
        return _result_problem(spec, state) or _rulings_problem(spec, decision)
    if decision.decision is Action.REQUEST_APPROVAL:
        flag = decision.required_authorization
        if flag is None:
            return "REQUEST_APPROVAL must name a required_authorization"
        if flag in spec.denied_flags:
            return f"the workspace forbids `{flag}`"
        if flag in state.flags(spec):
            return f"`{flag}` is already on"
    return None


def unacceptable(state: State) -> str | None:
    """Why not even a person can accept the work: it is unverified, or has a new failure."""
    verification = evidence.verification_of(state)
    if verification is None:
        return "no attempt has left work that Relay verified"
    if state.work and state.work.unresolved:
        return f"{state.work.unresolved[0]} holds conflict markers"
    only_known = verification.proof and verification.proof.only_known_failures
    if verification.failures and not only_known:
        return f"the check `{verification.failures[0].command}` fails"
    return None


def needs_review(spec: WorkflowSpec, state: State) -> bool:
    return bool(spec.reviewers and state.work and state.work.changed)


def review_problem(spec: WorkflowSpec, state: State) -> str | None:
    review = state.last.review if state.last else None
    if not needs_review(spec, state) or (review and not review.blocking and not review.doubt):
        return None
    return "the change has not passed its review"


def _dispatch_problem(spec: WorkflowSpec, decision: Decision) -> str | None:
    if not spec.gap:
        return "the task has no capability gap, so there is nothing to delegate"
    if decision.executor and decision.decision is Action.FOLLOW_UP:
        return "a FOLLOW_UP stays with its session's executor; RETRY can switch"
    if decision.executor not in (None, spec.executor, *spec.agents):
        return f"the executor must be one of {list(spec.agents or [spec.executor])}"
    if (narrowing := decision.delegated_scope) is None:
        return None
    if set(narrowing.required_capabilities) != set(spec.gap):
        return f"the delegated capabilities must be exactly {list(spec.gap)}"
    for scope in narrowing.allowed_changes:
        if not spec.boundary.admits(scope):
            return f"{scope!r} is beyond the task's allowed changes"
    return None


def _result_problem(spec: WorkflowSpec, state: State) -> str | None:
    if state.has_unheard:
        return "the work takes no account of a message, so only a person can accept it"
    if not spec.gap:
        return None
    verification = evidence.verification_of(state)
    if verification is None or not evidence.checks_suffice(verification):
        found = verification.status if verification else "nothing"
        return f"COMPLETE needs a PASS that Relay verified, and Relay found {found}"
    if state.work and state.work.unresolved:
        return unacceptable(state)
    if evidence.question(spec, state):
        return "the change is `altered`, which only a person can accept"
    return review_problem(spec, state)


def _rulings_problem(spec: WorkflowSpec, decision: Decision) -> str | None:
    met = {ruling.criterion for ruling in decision.rulings if ruling.satisfied}
    met -= {ruling.criterion for ruling in decision.rulings if not ruling.satisfied}
    if unmet := sorted(set(range(1, len(spec.criteria) + 1)) - met):
        return f"COMPLETE needs every acceptance criterion ruled satisfied, but not {unmet}"
    return None

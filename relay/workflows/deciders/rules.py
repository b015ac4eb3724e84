"""The decider that needs no model. It completes only what is beyond doubt, and otherwise asks."""

from relay.contracts.authorization import UNREPEATABLE_FLAGS
from relay.contracts.decision import Action, Decision, Ruling
from relay.contracts.result import Cause, Claim, Verdict, Verification, Work
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import clip, listing
from relay.workflows.rules import evidence, guards
from relay.workflows.state import State

NEW_FAILURES = "Mend the new failures. Tests that failed before you began may go on failing."
WITHIN_THE_CAP = "Go on within that cap. If the task cannot be done within it, end with BLOCKED."
KNOWN_FAILURES = (
    "Every test that fails also failed before you began. Make those pass that the objective "
    "covers. If it covers none of them, change nothing."
)


def decide(spec: WorkflowSpec, state: State) -> Decision:
    attempt = state.attempts[-1]
    if state.reply:
        return Decision(decision=Action.FOLLOW_UP, reason=state.reply)
    if attempt.failure and attempt.failure.cause is Cause.CAP_EXCEEDED and attempt.session:
        return Decision(decision=Action.FOLLOW_UP, reason=WITHIN_THE_CAP)
    if attempt.failure:
        # A lost session never saw its instructions.
        reason = attempt.instructions or "Start again."
        others = [agent for agent in spec.agents if agent != attempt.executor]
        switches = others and attempt.failure.cause is not Cause.SESSION_LOST
        return Decision(
            decision=Action.RETRY, reason=reason, executor=others[0] if switches else None
        )
    if attempt.review and guards.review_problem(spec, state):
        return _ask("The change has not passed its review.")
    assert attempt.claim
    assert attempt.work
    assert attempt.verification
    if missing := _missing_program(state):
        return _ask(f"Twice now, `{missing}` has named a program that the sandbox does not have.")
    decision = _judge(spec, state, attempt.claim, attempt.work, attempt.verification)
    risky = state.flags(spec) & UNREPEATABLE_FLAGS
    if decision.decision is Action.FOLLOW_UP and spec.command and risky:
        return _ask(
            f"{decision.reason} The command has `{min(risky)}`, so it is not rerun unasked."
        )
    return decision


def _missing_program(state: State) -> str | None:
    """Return a check that exited 127 (not found) in both of the last two attempts.

    Once is not enough: the agent may have yet to write the program.
    """
    not_found = [
        {check.command for check in attempt.verification.checks if check.exit_code == 127}
        for attempt in state.attempts[-2:]
        if attempt.verification
    ]
    return min(not_found[0] & not_found[1], default=None) if len(not_found) == 2 else None


def _judge(
    spec: WorkflowSpec, state: State, claim: Claim, work: Work, verification: Verification
) -> Decision:
    if claim.status is Verdict.BLOCKED:
        return _ask(f"The agent is blocked: {clip(listing(claim.blockers) or claim.summary, 1000)}")
    if work.dropped and not work.changed:
        return _ask(f"Every change was dropped: {listing([entry.path for entry in work.dropped])}.")
    if verification.failures and not (verification.proof and verification.proof.grade):
        return _on_failure(spec, state, claim, verification)
    if question := evidence.question(spec, state):
        return _ask(question)
    if claim.status is not Verdict.PASS:
        reason = f"The last attempt ended with {claim.status}. Finish the work."
        return Decision(decision=Action.FOLLOW_UP, reason=reason)
    if evidence.lacks_a_test(spec, state) and not verification.doubt:
        return Decision(decision=Action.FOLLOW_UP, reason=evidence.ADD_A_TEST)
    if doubt := _doubt(spec, work, verification):
        return _ask(doubt)
    rulings = [
        Ruling(
            criterion=number, satisfied=True, evidence="Taken from the checks (accept_on_checks)."
        )
        for number in range(1, len(spec.criteria) + 1)
    ]
    changes = (
        f"{len(work.files)} changed file{'s' * (len(work.files) > 1)}"
        if work.changed
        else "no changes"
    )
    found = "Only known failures remain" if verification.failures else "Every check passed"
    reason = f"{found} on a clean copy, with {changes}."
    return Decision(decision=Action.COMPLETE, reason=reason, rulings=tuple(rulings))


def _on_failure(
    spec: WorkflowSpec, state: State, claim: Claim, verification: Verification
) -> Decision:
    failing = listing([f"`{clip(check.command, 200)}`" for check in verification.failures])
    if spec.only_checks or (spec.handoff and spec.handoff.read_only):
        return Decision(
            decision=Action.FAIL, reason=f"Failed: {failing}.{evidence.capped(verification)}"
        )
    if not ((proof := verification.proof) and proof.only_known_failures):
        may_stay = spec.allow_known_failures and proof and proof.known_failures
        reason = NEW_FAILURES if may_stay else f"Make {failing} pass."
        return Decision(decision=Action.FOLLOW_UP, reason=reason)
    # The known failures may be the task. They are not if the agent has brought a test of its own
    # for something else, or was told of them and changed nothing.
    earlier = state.attempts[-2].verification if len(state.attempts) > 1 else None
    unchanged = earlier is not None and earlier.tree == verification.tree
    if claim.status is Verdict.PASS and (unchanged or {*proof.fixed} & {*proof.added}):
        return _ask(f"Nothing fails that did not fail before. {evidence.describe(proof)}")
    return Decision(decision=Action.FOLLOW_UP, reason=KNOWN_FAILURES)


def _doubt(spec: WorkflowSpec, work: Work, verification: Verification) -> str | None:
    """Return why passing checks are not enough to complete the task, if they are not."""
    if not verification.checks:
        return "The task has no check, so Relay cannot tell whether the work is right."
    if verification.doubt:
        return f"The checks pass, but that proves too little. {verification.doubt}"
    unnamed = [entry.path for entry in work.flagged if not entry.named_in_scope]
    if unnamed and verification.proof is None:  # an earlier release ran the checks
        return f"The checks pass, but tests or their configuration changed: {listing(unnamed)}."
    if spec.criteria and not spec.config.accept_on_checks:
        return f"The checks pass. Are the acceptance criteria met? {' | '.join(spec.criteria)}"
    return None


def _ask(reason: str) -> Decision:
    return Decision(decision=Action.ASK_HUMAN, reason=reason)

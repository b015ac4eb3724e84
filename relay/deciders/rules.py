"""The decider that needs no model. It completes only what is beyond doubt, and otherwise asks."""

from relay.contracts.decision import Action, Decision, Ruling
from relay.contracts.result import Claim, Verdict, Verification, Work
from relay.contracts.terms import Terms
from relay.contracts.values import clip, listing
from relay.jobs.routing import COMMAND
from relay.machines.state import State


def decide(terms: Terms, state: State) -> Decision:
    attempt = state.attempts[-1]
    if state.reply:
        return Decision(decision=Action.FOLLOW_UP, reason=state.reply)
    if attempt.failure:
        # A lost session never saw its instructions.
        reason = attempt.instructions or "Start again."
        return Decision(decision=Action.RETRY, reason=reason)
    assert attempt.claim
    assert attempt.work
    assert attempt.verification
    return _judge(terms, attempt.claim, attempt.work, attempt.verification)


def _judge(terms: Terms, claim: Claim, work: Work, verification: Verification) -> Decision:
    if claim.status is Verdict.BLOCKED:
        return _ask(f"The agent is blocked: {clip(listing(claim.blockers) or claim.summary, 1000)}")
    if work.dropped and not work.changed:
        return _ask(f"Every change was dropped: {listing([entry.path for entry in work.dropped])}.")
    if verification.failures:
        failing = listing([f"`{clip(check.command, 200)}`" for check in verification.failures])
        if terms.executor == COMMAND and terms.command is None:
            return Decision(decision=Action.FAIL, reason=f"Failed: {failing}.")
        return Decision(decision=Action.FOLLOW_UP, reason=f"Make {failing} pass.")
    if claim.status is not Verdict.PASS:
        reason = f"The last attempt ended with {claim.status}. Finish the work."
        return Decision(decision=Action.FOLLOW_UP, reason=reason)
    if doubt := _doubt(terms, work, verification):
        return _ask(doubt)
    rulings = [
        Ruling(
            criterion=number, satisfied=True, evidence="Taken from the checks (accept_on_checks)."
        )
        for number in range(1, len(terms.criteria) + 1)
    ]
    changes = (
        f"{len(work.changed)} changed file{'s' * (len(work.changed) > 1)}"
        if work.changed
        else "no changes"
    )
    reason = f"Every check passed on a clean copy, with {changes}."
    return Decision(decision=Action.COMPLETE, reason=reason, rulings=tuple(rulings))


def _doubt(terms: Terms, work: Work, verification: Verification) -> str | None:
    if not verification.checks:
        return "The task has no check, so Relay cannot tell whether the work is right."
    if verification.old_dependencies:
        return (
            f"The checks pass, but on dependencies from before {listing(work.manifests)} changed. "
            "With `setup` in relay.toml, Relay installs them afresh."
        )
    if unnamed := [entry.path for entry in work.flagged if not entry.named_in_scope]:
        return f"The checks pass, but tests or their configuration changed: {listing(unnamed)}."
    if terms.criteria and not terms.config.accept_on_checks:
        return f"The checks pass. Are the acceptance criteria met? {' | '.join(terms.criteria)}"
    return None


def _ask(reason: str) -> Decision:
    return Decision(decision=Action.ASK_HUMAN, reason=reason)

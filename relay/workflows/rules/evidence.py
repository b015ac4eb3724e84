"""What the proof of the last attempt demands, whichever decider is in use."""

from relay.contracts.proof import Grade, Proof
from relay.contracts.result import Cause, Verdict, Verification
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import clip
from relay.proof import wording
from relay.workflows.state import Attempt, State

FAILURE_LENGTH = 500
ADD_A_TEST = (
    "The checks pass, but no test was seen to fail without your change. Make sure that the "
    "objective is met, and add a test that fails on the old code and passes on yours. A doctest, "
    "or a test inside a new source file, cannot be run on the old code. If no test can tell the "
    "two apart, say so and end with BLOCKED."
)


def verification_of(state: State) -> Verification | None:
    return state.last.verification if state.last else None


def proof_of(state: State) -> Proof | None:
    return found.proof if (found := verification_of(state)) else None


def checks_suffice(verification: Verification) -> bool:
    """Whether the checks pass, or the task allows the only failures that they have."""
    is_graded = bool(verification.proof and verification.proof.grade)
    return verification.status is Verdict.PASS or (is_graded and not verification.doubt)


def question(spec: WorkflowSpec, state: State) -> str | None:
    """What to ask a person about an `altered` change, unless the task allows exactly that."""
    proof = proof_of(state)
    if not (proof and proof.grade is Grade.ALTERED and (proof.unallowed or spec.prove)):
        return None
    return f"{proof.summary}\n{wording.alterations(proof)}"


def requires_proof(spec: WorkflowSpec) -> bool:
    """`prove` binds only a task that may change something."""
    read_only = spec.only_checks or (spec.handoff and spec.handoff.read_only)
    return spec.prove and not read_only and all(each.scopes for each in spec.boundary.allowances)


def lacks_a_test(spec: WorkflowSpec, state: State) -> bool:
    """Whether the task requires a `proven` change, and this one is `unproven`."""
    proof = proof_of(state)
    return bool(requires_proof(spec) and proof and proof.grade is Grade.UNPROVEN)


def shortfall(spec: WorkflowSpec, state: State) -> str:
    """Why the last attempt was not enough, as a sentence to append; empty if it is unclear."""
    verification, proof = verification_of(state), proof_of(state)
    if state.last and state.last.failure and state.last.failure.cause is Cause.CAP_EXCEEDED:
        return f" {state.last.failure.message}"
    if proof and lacks_a_test(spec, state):
        return f" The task requires proof. {proof.summary}"
    if proof and proof.only_known_failures:
        return f" {describe(proof)}"
    failures = verification.failures if verification else []
    if verification and (cap := capped(verification)):
        return cap
    if failures:
        return f" `{failures[0].command}` still fails."
    return _own_failure(state.last) if state.last and state.attempts_left(spec) <= 0 else ""


def _own_failure(attempt: Attempt) -> str:
    """Checks can pass although the agent or the command did not do the work."""
    if attempt.failure:
        return f" The last attempt failed: {clip(attempt.failure.message, FAILURE_LENGTH)}"
    if (claim := attempt.claim) and claim.status is not Verdict.PASS:
        return f" The last attempt ended with {claim.status}: {clip(claim.summary, FAILURE_LENGTH)}"
    return ""


def capped(verification: Verification) -> str:
    """The first check that was stopped at a cap, as a sentence to append; empty if none was."""
    found = (
        f" `{check.command}` was {check.capped}." for check in verification.checks if check.capped
    )
    return next(found, "")


def describe(proof: Proof) -> str:
    """The summary, and all that a person should see before they accept."""
    return f"{proof.summary}\n{wording.alterations(proof)}".strip()

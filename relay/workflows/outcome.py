"""Derives a workflow's result, Result Contract and receipt from its state."""

import hashlib

from relay.contracts.proof import Proof
from relay.contracts.receipt import (
    NOT_GRADED,
    AmendsEntry,
    CheckEntry,
    CostEntry,
    Grant,
    NodeEntry,
    ProofEntry,
    Receipt,
    ReviewEntry,
    SteerEntry,
    WaivedEntry,
    digest_of,
)
from relay.contracts.result import (
    ArtifactEntry,
    Claim,
    Dropped,
    Evidence,
    Flagged,
    Outcome,
    ResultContract,
    Timeline,
    Verdict,
    Verification,
    Work,
)
from relay.contracts.review import Review
from relay.contracts.spec import GRAPH, WorkflowSpec
from relay.contracts.values import Value, listing, tail
from relay.workflows.state import Delivered, NodeRun, State, Status

NO_WORK = Work(tree="", patch="")
UNCHECKED = (
    "No check has seen the tree that was written, as these kept changing: {}. "
    "If one is a log, have Git ignore it."
)


class Result(Value):
    status: Verdict
    summary: str
    proof: Proof
    claim: Claim | None
    changed_files: tuple[str, ...]
    dropped_files: tuple[str, ...]
    dropped: tuple[Dropped, ...]
    flagged_files: tuple[Flagged, ...]
    tests: tuple[Outcome, ...]
    review: Review | None


def result(spec: WorkflowSpec, state: State) -> Result:
    work = state.work or NO_WORK
    return Result(
        status=_verdict(spec, state),
        summary=_summary(state),
        proof=proof(spec, state),
        claim=state.last.claim if state.last else None,
        changed_files=work.changed,
        dropped_files=tuple(entry.path for entry in work.dropped),
        dropped=work.dropped,
        flagged_files=work.flagged,
        tests=_tests(spec, state),
        review=_review(state),
    )


def proof(spec: WorkflowSpec, state: State) -> Proof:
    """The proof of the newest work. Without one, its grade is None and its summary says why."""
    if (verification := _verification(state)) and verification.proof:
        return verification.proof
    if not spec.checks:
        return Proof(summary="Not graded: there are no checks.")
    why = "an earlier Relay ran the checks" if verification else "the checks have not run"
    return Proof(summary=f"Not graded: {why}.")


def result_contract(spec: WorkflowSpec, state: State, timeline: Timeline) -> ResultContract:
    assert spec.result_path
    assert state.ending
    found = result(spec, state)
    completed = state.ending.status is Status.COMPLETED
    work = state.work or NO_WORK
    files = [ArtifactEntry(path=path, kind="change") for path in work.changed if completed]
    stored = [(work.patch, "patch")] if work.changed else []
    verification = _verification(state)
    stored += [
        (check.output, "check_output") for check in (verification.checks if verification else ())
    ]
    evidence = [Evidence(kind="workflow", summary="`relay verify` checks it", ref=spec.run_id)]
    if found.proof.grade:
        evidence.append(Evidence(kind="proof", summary=found.proof.summary))
    if found.claim:
        evidence.append(
            Evidence(kind="claim", summary=f"{found.claim.status}: {found.claim.summary}")
        )
    evidence += [Evidence(kind="dropped", summary=e.reason, ref=e.path) for e in work.dropped]
    evidence += [Evidence(kind="flagged", summary=e.reason, ref=e.path) for e in work.flagged]
    evidence += [
        Evidence(
            kind="acceptance", summary=f"{spec.criteria[r.criterion - 1]} {r.evidence}".strip()
        )
        for r in state.ending.rulings
        if 1 <= r.criterion <= len(spec.criteria)
    ]
    blockers = found.claim.blockers if found.claim else ()
    return ResultContract(
        task_id=spec.task_id,
        status=found.status,
        summary=found.summary,
        result_path=spec.result_path,
        timeline=timeline,
        tests=found.tests,
        blockers=() if completed else blockers or (state.ending.reason,),
        artifacts=(
            *files,
            *(ArtifactEntry(artifact_ref=r, kind=kind, sha256=digest_of(r)) for r, kind in stored),
        ),
        evidence=tuple(evidence),
    )


def receipt(spec: WorkflowSpec, state: State) -> Receipt:
    """`relay verify` compares this with the stored receipt, so it holds stored facts only."""
    work, verification, review = state.work, _verification(state), _review(state)
    ran = next((attempt for attempt in reversed(state.attempts) if attempt.runner), None)
    return Receipt(
        proof=ProofEntry.of((verification and verification.proof) or NOT_GRADED),
        prove=spec.prove,
        allow_known_failures=spec.allow_known_failures,
        hidden_tree=spec.origin.hidden_tree,
        race=spec.race,
        run_id=spec.run_id,
        task_id=spec.task_id,
        person=spec.person,
        project=spec.project,
        grants=grants(spec, state),
        state=state.status,
        status=_verdict(spec, state),
        contract_sha256=digest_of(spec.contract),
        base_tree=spec.origin.tree,
        verified_tree=verification.tree if verification else None,
        delivered_tree=(state.delivered.tree or work.tree) if work and state.delivered else None,
        patch_sha256=digest_of(work.patch) if work else None,
        changed_files=(work.redacted or work.changed) if work else (),
        checks=tuple(
            CheckEntry(
                command=check.command,
                status=check.status,
                exit_code=check.exit_code,
                output_sha256=digest_of(check.output),
            )
            for check in (verification.checks if verification else ())
        ),
        flagged_files=work.flagged if work else (),
        executor=ran.executor if ran else None,
        executor_version=ran.executor_version if ran else None,
        model=ran.model if ran else None,
        runner=ran.runner if ran else None,
        sandbox=ran.sandbox if ran else None,
        access=ran.access if ran else None,
        checks_sandbox=verification.sandbox if verification else None,
        review=ReviewEntry(
            run_id=review.run_id,
            transport=review.transport,
            passed=not (review.blocking or review.doubt),
            waived=tuple(WaivedEntry(**dict(file)) for file in review.unread if file.waived_by),
        )
        if review
        else None,
        nodes=tuple(NodeEntry(**dict(run)) for run in _nodes(state)),
        steers=tuple(
            SteerEntry(**dict(steer), text_sha256=hashlib.sha256(steer.text.encode()).hexdigest())
            for steer in state.steers
        ),
        decider=spec.decider,
        accepted_by=state.ending.accepted_by if state.ending else None,
        delivery=state.delivered.mode if state.delivered else None,
        commit=state.delivered.commit if state.delivered else None,
        committed_tree=state.delivered.committed_tree if state.delivered else None,
        attempts=len(state.attempts),
        tokens=state.tokens,
        cost=CostEntry.of(state.cost.summary(state.tokens)),
        amends=_amends(spec),
        fixes=spec.fix,
    )


def grants(spec: WorkflowSpec, state: State) -> tuple[Grant, ...]:
    """What was granted with `--grant`, and then in answer to an Attention."""
    given = spec.flags.intersection(spec.submitted.options.grant if spec.submitted else ())
    unnamed = state.granted.difference(grant.flag for grant in state.grants)
    return (
        *(Grant(flag=flag, by=spec.person) for flag in sorted(given)),
        *(Grant(flag=flag, by=None) for flag in sorted(unnamed)),
        *state.grants,
    )


def _amends(spec: WorkflowSpec) -> AmendsEntry | None:
    if not (spec.amends and (amendment := spec.amendment)):
        return None
    sha256, included = amendment.receipt_sha256, amendment.includes_earlier
    return AmendsEntry(run_id=spec.amends, receipt_sha256=sha256, included=included)


def _verification(state: State) -> Verification | None:
    """Relay's findings on the newest work, if it was checked."""
    return next((a.verification for a in reversed(state.attempts) if a.work), None)


def _nodes(state: State) -> tuple[NodeRun, ...]:
    """The nodes of a graph's newest run, or the racers of a race."""
    return next((a.nodes for a in reversed(state.attempts) if a.executor == GRAPH or a.nodes), ())


def _review(state: State) -> Review | None:
    return next((attempt.review for attempt in reversed(state.attempts) if attempt.work), None)


def _verdict(spec: WorkflowSpec, state: State) -> Verdict:
    verification, last = _verification(state), state.last
    found = verification.status if verification else Verdict.NOT_RUN
    ended = state.ending.status if state.ending else None
    if ended is Status.COMPLETED and found is Verdict.FAIL:  # only known failures remain
        return Verdict.PARTIAL
    if ended is Status.COMPLETED:
        return found if spec.gap or spec.checks else Verdict.PASS
    if state.is_blocked:
        return Verdict.BLOCKED
    claimed_failure = last and last.claim and last.claim.status is Verdict.FAIL
    if ended is Status.FAILED or claimed_failure or (last and last.failure):
        return Verdict.FAIL
    return Verdict.PARTIAL if found is Verdict.PASS else found  # checked, but not accepted


def _summary(state: State) -> str:
    if state.attention:
        return state.attention.message
    if state.ending is None:
        return f"The workflow is {state.status}."
    delivered = state.delivered or Delivered(mode="")
    unchecked = delivered.tree and UNCHECKED.format(listing(delivered.unchecked))
    return " ".join(filter(None, (state.ending.reason, unchecked, delivered.sync)))


def _tests(spec: WorkflowSpec, state: State) -> tuple[Outcome, ...]:
    if (verification := _verification(state)) is None:
        return tuple(Outcome(name=command, status=Verdict.NOT_RUN) for command in spec.checks)
    return tuple(
        Outcome(
            name=check.command,
            status=check.status,
            evidence=f"{check.ending}\n{tail(check.tail, 1000)}".strip(),
        )
        for check in verification.checks
    )

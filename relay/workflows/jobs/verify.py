"""Verification: Relay runs the checks itself on the tree that it would deliver, and grades it."""

from contextlib import closing

from relay.base import limits
from relay.contracts.result import Check, Verification
from relay.environment.commands import CommandResult
from relay.proof import prover
from relay.proof.checker import Checker
from relay.proof.report import Outcome
from relay.proof.runs import CheckRun
from relay.workflows import events
from relay.workflows.jobs import outputs
from relay.workflows.jobs.context import Job


def run(job: Job) -> None:
    work = job.state.attempts[-1].work
    assert work
    found = Verification(
        tree=work.tree, checks=(), runner=job.runner, sandbox=job.environment.sandbox.name
    )
    job.report(events.VerificationStarted())
    if job.spec.checks:
        job.fetch(*job.spec.origin.trees, work.tree)
        with closing(checker_for(job)) as checker, outputs.of_failed_setup(job):
            found = _proved(job, checker, found)
    job.report((events.Refuted if found.failures else events.Verified)(verification=found))


def checker_for(job: Job) -> Checker:
    spec, state = job.spec, job.state
    return Checker(job.environment, spec.checks, state.runs_owner(spec), state.seconds_left(spec))


def _proved(job: Job, checker: Checker, verification: Verification) -> Verification:
    spec = job.spec
    proved = prover.prove(
        checker,
        spec.origin.tree,
        verification.tree,
        named=spec.named,
        allow_known_failures=spec.allow_known_failures and not spec.only_checks,
    )
    outputs.store_other_runs(job, proved.runs)
    pairs = zip(proved.after.checks, proved.shown.checks, strict=True)
    return verification.but(
        checks=tuple(_stored(job, check, shown) for check, shown in pairs),
        doubt=proved.after.doubt or proved.proof.problem,
        proof=proved.proof,
        seconds=round(checker.spent, 3),
    )


def _stored(job: Job, check: CheckRun, shown: CheckRun) -> Check:
    """The whole output is an artifact, for people. Only parts of it reach agents and models."""
    result = CommandResult(command=check.command, **shown.last.model_dump(exclude={"report"}))
    failing = [test.id for test in shown.last.report.tests if test.outcome is Outcome.FAILED]
    output = job.put("check_output", check.last.output.encode())
    return result.as_check(output, failing[: limits.NAMED_TEST_COUNT])

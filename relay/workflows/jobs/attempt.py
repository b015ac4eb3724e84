"""An attempt: an executor works on a copy, and Relay keeps what is in scope."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from relay.base.errors import LimitExceeded, Unavailable
from relay.contracts.authorization import Flag
from relay.contracts.operations import Permission
from relay.contracts.result import Cause, Claim, Failure, Work
from relay.contracts.spec import ANY_AGENT
from relay.contracts.values import clip
from relay.environment import dependencies
from relay.environment.dependencies import Dependencies
from relay.executors.base import Executor, Report
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.registry import Registry
from relay.workflows import events, needs
from relay.workflows.jobs import baseline, guidance, outputs
from relay.workflows.jobs.capture import AttemptFiles, store_session
from relay.workflows.jobs.context import Job
from relay.workflows.jobs.execution import cause_of, execute
from relay.workspace.copies import Copy

SUMMARY_LENGTH = 8000
MOST_BLOCKERS = 20


def run(job: Job, executors: Registry) -> None:
    spec, attempt = job.spec, job.state.attempts[-1]
    environment, chosen = job.environment, _choose(job, executors)
    if (offer := chosen.offer(job.settings)).problem:
        raise Unavailable(offer.problem)
    executor = chosen.create(job.settings)
    job.report(
        events.ExecutorStarted(
            executor=offer.name,
            version=offer.version,
            runner=job.runner,
            sandbox=environment.sandbox.name,
            access=offer.access,
        )
    )
    job.fetch(*spec.origin.trees, attempt.start_tree)
    with outputs.of_failed_setup(job), ExitStack() as until_reported:
        with environment.copy_of(
            environment.hidden.taken_from(attempt.start_tree), "attempt"
        ) as copy:
            provided = dependencies.provide(environment, copy)
            until_reported.enter_context(baseline.overlapping(job))
            check_suspended = until_reported.enter_context(job.suspendable())
            report, work, seconds = _work_in(job, executor, copy, provided, check_suspended)
        _report_ending(job, report, work, seconds)


def _work_in(
    job: Job,
    executor: Executor,
    copy: Copy,
    provided: Dependencies,
    check_suspended: Callable[[], None],
) -> tuple[Report, Work | None, float]:
    spec = job.spec
    secrets = spec.config.secrets.agent if Flag.CREDENTIALS in job.state.flags(spec) else ()
    files = AttemptFiles(job, copy, provided.paths)
    with provided.sandbox_spec(job.environment, copy, secrets) as sandbox_spec:
        project = guidance.project_files(job, copy)
        report, seconds = execute(job, executor, sandbox_spec, project, files, check_suspended)
    capped = cause_of(report) is Cause.CAP_EXCEEDED
    try:
        return report, files.collect(), seconds
    except LimitExceeded as error:
        failure = Failure(cause=Cause.TOO_LARGE, message=f"{error} Nothing of it was kept.")
        if capped and isinstance(first := report.ending, Failure):
            failure = first.but(message=f"{first.message} {failure.message}")
        return replace(report, ending=failure), None, seconds
    finally:
        if capped:
            copy.discard()


def _choose(job: Job, executors: Registry) -> ExecutorDescriptor:
    if (name := job.state.executor(job.spec)) == ANY_AGENT:
        offers = [executor.offer(job.settings) for executor in executors.values()]
        able = needs.ranked(job.spec.gap, offers) or needs.ranked((), offers)
        name = able[0].name if able else job.spec.executor
    return executors[name]


def _report_ending(job: Job, report: Report, work: Work | None, seconds: float) -> None:
    ending, session = report.ending, store_session(job, report.transcript)
    if isinstance(ending, Permission):
        assert work
        job.report(events.Used(seconds=seconds))
        return job.report(events.ExecutorSuspended(work=work, session=session, asked=ending))
    ended = events.ExecutorEnded(
        work=work, session=session, model=report.model, warnings=report.warnings, seconds=seconds
    )
    if isinstance(ending, Failure):
        return job.report(events.ExecutorFailed(**dict(ended), failure=ending))
    return job.report(events.ExecutorCompleted(**dict(ended), claim=_redact_and_clip(job, ending)))


def _redact_and_clip(job: Job, claim: Claim) -> Claim:
    redact = job.engine.redactor.text
    blockers = tuple(clip(redact(blocker), 1000) for blocker in claim.blockers[:MOST_BLOCKERS])
    return claim.but(summary=clip(redact(claim.summary), SUMMARY_LENGTH), blockers=blockers)

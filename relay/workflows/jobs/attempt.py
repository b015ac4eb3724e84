"""An attempt: an executor works on a copy, and Relay keeps what is in scope."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

from relay.base.errors import LimitExceeded, Unavailable
from relay.contracts.authorization import Flag
from relay.contracts.operations import Permission
from relay.contracts.result import Cause, Claim, Failure, Work
from relay.contracts.spec import ANY_AGENT
from relay.contracts.values import clip
from relay.engine import outbox
from relay.environment import dependencies
from relay.environment.dependencies import Dependencies
from relay.executors.base import Executor
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.registry import Registry
from relay.proof.pinned import PinnedTests
from relay.workflows import events, needs
from relay.workflows.jobs import baseline, guidance, outputs
from relay.workflows.jobs.capture import AttemptFiles, store_session
from relay.workflows.jobs.context import Job
from relay.workflows.jobs.execution import Run, cause_of, execute
from relay.workflows.jobs.steers import MessageWaiting
from relay.workflows.state import Stage
from relay.workspace.copies import Copy

SUMMARY_LENGTH = 8000
MOST_BLOCKERS = 20


def run(job: Job, executors: Registry) -> None:
    chosen = _choose(job, executors)
    if (offer := chosen.offer(job.settings)).problem:
        raise Unavailable(offer.problem)
    started = events.ExecutorStarted(
        executor=offer.name,
        version=offer.version,
        runner=job.runner,
        sandbox=job.environment.sandbox.name,
        access=offer.access,
    )
    with outputs.of_failed_setup(job), ExitStack() as until_ended:
        start_baseline = cache(lambda: until_ended.enter_context(baseline.overlapping(job)))
        while True:
            executor = chosen.create(job.settings)
            job.report(started)
            try:
                _run_once(job, executor, start_baseline)
            except MessageWaiting:
                job.report(events.ExecutorInterrupted())
            if not _goes_on(job):
                return


def _run_once(job: Job, executor: Executor, on_ready: Callable[[], None]) -> None:
    environment, start_tree = job.environment, job.state.attempts[-1].start_tree
    job.fetch(*job.spec.origin.trees, start_tree)
    start_tree = PinnedTests.of(environment).added_to(start_tree)
    if not environment.config.setup:  # which the attempt runs first, so that its log shows it
        on_ready()
    with ExitStack() as until_reported:
        with environment.copy_of(environment.hidden.taken_from(start_tree), "attempt") as copy:
            provided = dependencies.provide(environment, copy)
            on_ready()
            check_suspended = until_reported.enter_context(job.suspendable())
            ended, work = _work_in(job, executor, copy, provided, check_suspended)
        _report_ending(job, ended, work)


def _goes_on(job: Job) -> bool:
    """Whether the attempt continues in this job, as it does for a message that came too late."""
    if job.state.stage is not Stage.ATTEMPT or not job.state.status.working:
        return False
    return job.query(lambda connection: outbox.holder(connection, job.claim.owner)) == job.claim


def _work_in(
    job: Job,
    executor: Executor,
    copy: Copy,
    provided: Dependencies,
    check_suspended: Callable[[], None],
) -> tuple[Run, Work | None]:
    spec = job.spec
    secrets = spec.config.secrets.agent if Flag.CREDENTIALS in job.state.flags(spec) else ()
    files = AttemptFiles(job, copy, provided.paths)
    with provided.sandbox_spec(job.environment, copy, secrets) as sandbox_spec:
        project = guidance.project_files(job, copy)
        ended = execute(job, executor, sandbox_spec, project, files, check_suspended)
    report = ended.report
    capped = cause_of(report) is Cause.CAP_EXCEEDED
    try:
        return ended, files.collect()
    except LimitExceeded as error:
        failure = Failure(cause=Cause.TOO_LARGE, message=f"{error} Nothing of it was kept.")
        if capped and isinstance(first := report.ending, Failure):
            failure = first.but(message=f"{first.message} {failure.message}")
        return replace(ended, report=replace(report, ending=failure)), None
    finally:
        if capped:
            copy.discard()


def _choose(job: Job, executors: Registry) -> ExecutorDescriptor:
    if (name := job.state.executor(job.spec)) == ANY_AGENT:
        offers = [executor.offer(job.settings) for executor in executors.values()]
        able = needs.ranked(job.spec.gap, offers) or needs.ranked((), offers)
        name = able[0].name if able else job.spec.executor
    return executors[name]


def _report_ending(job: Job, run: Run, work: Work | None) -> None:
    report, seconds = run.report, run.seconds
    ending, session = report.ending, store_session(job, report.transcript, run.steers)
    if isinstance(ending, Permission):
        assert work
        job.report(events.Used(seconds=seconds))
        return job.report(events.ExecutorSuspended(work=work, session=session, asked=ending))
    ended = events.ExecutorEnded(
        work=work,
        session=session,
        heard=run.steers.heard,
        model=report.model,
        warnings=report.warnings,
        seconds=seconds,
    )
    if isinstance(ending, Failure):
        return job.report(events.ExecutorFailed(**dict(ended), failure=ending))
    return job.report(events.ExecutorCompleted(**dict(ended), claim=_redact_and_clip(job, ending)))


def _redact_and_clip(job: Job, claim: Claim) -> Claim:
    redact = job.engine.redactor.text
    blockers = tuple(clip(redact(blocker), 1000) for blocker in claim.blockers[:MOST_BLOCKERS])
    return claim.but(summary=clip(redact(claim.summary), SUMMARY_LENGTH), blockers=blockers)

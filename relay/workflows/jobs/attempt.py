"""An attempt: an executor works on a copy, and Relay keeps what is in scope."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from relay.base import clock
from relay.base.errors import LimitExceeded, TryLater, Unavailable
from relay.contracts.authorization import Flag
from relay.contracts.operations import Operation, Permission
from relay.contracts.result import Cause, Claim, Failure, Work
from relay.contracts.spec import ANY_AGENT
from relay.contracts.values import clip
from relay.engine.context import Suspended
from relay.environment import dependencies
from relay.environment.dependencies import Dependencies
from relay.executors.base import Assignment, Executor, Report, Transcript, timeout_failure
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.project_files import ProjectFiles
from relay.executors.registry import Registry
from relay.sandbox.process import CutOff, Output, Watchdog
from relay.sandbox.spec import SandboxSpec
from relay.workflows import events, logs, needs
from relay.workflows.jobs import baseline, guidance, outputs, prompt
from relay.workflows.jobs.capture import AttemptFiles, store_session
from relay.workflows.jobs.checkpoints import Checkpoints
from relay.workflows.jobs.context import Job
from relay.workflows.jobs.meter import Meter
from relay.workflows.rules import permissions
from relay.workflows.state import Attempt
from relay.workspace.copies import Copy

SUMMARY_LENGTH = 8000
MOST_BLOCKERS = 20
SHORTEST_SLEEP = 5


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
        report, seconds = _execute(job, executor, sandbox_spec, project, files, check_suspended)
    capped = _cause(report) is Cause.CAP_EXCEEDED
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


def _execute(
    job: Job,
    executor: Executor,
    sandbox_spec: SandboxSpec,
    project: ProjectFiles,
    files: AttemptFiles,
    check_suspended: Callable[[], None],
) -> tuple[Report, float]:
    """Run the executor. Return its report, and the seconds not yet recorded as usage."""
    spec, state, trace, meter = job.spec, job.state, job.trace, Meter(job)
    attempt, began = state.attempts[-1], clock.Moment()
    checkpoints = Checkpoints(job, files, was_answered=lambda: meter.budget.tokens > 0)

    def tick() -> None:
        check_suspended()
        trace.tick()
        meter.tick()
        checkpoints.tick()

    def permit(operation: Operation) -> bool | Permission:
        answer = permissions.judge(spec, state, operation)
        if answer is False:
            trace.add("warning", f"Declined, as no one can grant it: {operation.text}")
        return answer

    def store_output() -> None:
        outputs.store(job, {logs.AGENT: (None, job.engine.redactor.text(output.text()))})

    chosen, output = job.executors[state.executor(spec)], Output()
    timeouts, choice = spec.config.timeouts, spec.choice_for(chosen.name)
    session, spent = attempt.resumes, attempt.seconds if attempt.suspended else 0
    seconds = max(0, min(timeouts.attempt - spent, state.seconds_left(spec)))
    assignment = Assignment(
        prompt=prompt.compose(spec, state, guidance.gather(project, chosen)),
        sandbox=job.environment.sandbox,
        sandbox_spec=sandbox_spec,
        watchdog=Watchdog(seconds, timeouts.stall, job.stopped, tick),
        progress=trace.add,
        budget=meter.budget,
        command=spec.command,
        model=choice.model,
        effort=choice.effort,
        resume=Transcript(session.id, job.get(session.file)) if session else None,
        permit=permit,
        on_login_tokens=job.engine.redactor.learn_login,
        expose_session=checkpoints.enable,
        save_session=lambda transcript: checkpoints.enable(lambda: transcript),
        command_seconds=timeouts.check,
        project=project,
        record=output.add,
    )
    try:
        report = executor.run(assignment)
        if checkpoints.enabled:
            _raise_if_failed_after_sleep(report, began)
    except CutOff as error:  # a plugin may know only of timeouts
        report = Report(timeout_failure(error))
    except (TryLater, Unavailable, Suspended):
        checkpoints.save_last()
        store_output()
        job.report(events.Used(seconds=meter.take_seconds()))
        raise
    finally:
        checkpoints.close()
        trace.flush()
    store_output()
    if attempt.suspended:
        report = _of_continued_run(report, attempt, was_answered=meter.budget.tokens > 0)
    return report, meter.take_seconds()


def _raise_if_failed_after_sleep(report: Report, began: clock.Moment) -> None:
    """A sleep breaks the agent's connections, and trips its own timeouts. That is not its fault."""
    broke = _cause(report) in (Cause.ERROR, Cause.NO_RESULT, Cause.STALLED)
    if broke and began.seconds_asleep_since() > SHORTEST_SLEEP:
        raise TryLater("The agent failed after this machine had been asleep.")


def _of_continued_run(report: Report, attempt: Attempt, *, was_answered: bool) -> Report:
    """Explain a failure that has to do with the attempt's earlier runs."""
    if not isinstance(failure := report.ending, Failure):
        return report
    if failure.cause is Cause.TIMED_OUT:
        earlier = f"It had run for {attempt.seconds:.0f} s before it was interrupted."
        return replace(report, ending=failure.but(message=f"{failure.message} {earlier}"))
    if attempt.resumes and not was_answered and failure.cause in (Cause.ERROR, Cause.NO_RESULT):
        # The program, or the model's server, may refuse a session that was cut off mid-turn.
        return replace(report, ending=failure.but(cause=Cause.SESSION_LOST), transcript=None)
    return report


def _cause(report: Report) -> Cause | None:
    return report.ending.cause if isinstance(report.ending, Failure) else None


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

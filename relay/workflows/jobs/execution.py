"""One run of an attempt's executor, with its limits, its timeline and its checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from relay.base import clock
from relay.base.errors import TryLater, Unavailable
from relay.contracts.operations import Operation, Permission
from relay.contracts.result import Cause, Failure
from relay.engine.context import Suspended
from relay.executors.base import Assignment, Executor, Report, Transcript, timeout_failure
from relay.executors.project_files import ProjectFiles
from relay.sandbox.process import CutOff, Output, Watchdog
from relay.sandbox.spec import SandboxSpec
from relay.workflows import events, logs
from relay.workflows.jobs import guidance, outputs, prompt
from relay.workflows.jobs.capture import AttemptFiles
from relay.workflows.jobs.checkpoints import Checkpoints
from relay.workflows.jobs.context import Job
from relay.workflows.jobs.meter import Meter
from relay.workflows.jobs.steers import MessageWaiting, Steers
from relay.workflows.rules import permissions
from relay.workflows.state import Attempt

SHORTEST_SLEEP = 5


@dataclass(frozen=True)
class Run:
    report: Report
    seconds: float
    """Those not yet recorded as usage."""
    steers: Steers


def execute(
    job: Job,
    executor: Executor,
    sandbox_spec: SandboxSpec,
    project: ProjectFiles,
    files: AttemptFiles,
    check_suspended: Callable[[], None],
) -> Run:
    """Run the executor. Raises MessageWaiting, after a checkpoint, if it must be run again."""
    spec, state, trace, meter = job.spec, job.state, job.trace, Meter(job)
    attempt, began = state.attempts[-1], clock.Moment()

    def was_answered() -> bool:
        return meter.budget.tokens > 0

    steers = Steers(job, state, was_answered)
    checkpoints = Checkpoints(job, files, steers, was_answered)

    def tick() -> None:
        check_suspended()
        trace.tick()
        meter.tick()
        steers.tick(can_continue=checkpoints.enabled)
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
        command_seconds=timeouts.check,
        project=project,
        record=output.add,
        accept_messages=steers.send_through,
        on_message_read=steers.confirm,
    )
    try:
        report = executor.run(assignment)
        if checkpoints.enabled:
            _raise_if_failed_after_sleep(report, began)
    except CutOff as error:  # a plugin may know only of timeouts
        report = Report(timeout_failure(error))
    except (TryLater, Unavailable, Suspended, MessageWaiting):
        checkpoints.save_last()
        store_output()
        job.report(events.Used(seconds=meter.take_seconds()))
        raise
    finally:
        checkpoints.close()
        trace.flush()
    store_output()
    if was_answered() or not cause_of(report):
        steers.confirm_prompt()
    steers.record(lambda event, _: job.report(event))
    if attempt.suspended:
        report = _of_continued_run(report, attempt, was_answered=was_answered())
    return Run(report, meter.take_seconds(), steers)


def _raise_if_failed_after_sleep(report: Report, began: clock.Moment) -> None:
    """A sleep breaks the agent's connections, and trips its own timeouts. That is not its fault."""
    broke = cause_of(report) in (Cause.ERROR, Cause.NO_RESULT, Cause.STALLED)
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


def cause_of(report: Report) -> Cause | None:
    return report.ending.cause if isinstance(report.ending, Failure) else None

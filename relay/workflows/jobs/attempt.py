"""An attempt: an executor works on a copy, and Relay keeps what is in scope."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from relay.base.errors import LimitExceeded, TryLater, Unavailable
from relay.base.files import printable
from relay.contracts.authorization import Flag
from relay.contracts.operations import Operation, Permission
from relay.contracts.result import Cause, Claim, Dropped, Failure, Work
from relay.contracts.spec import ANY_AGENT
from relay.contracts.values import clip
from relay.environment import dependencies
from relay.environment.dependencies import Dependencies
from relay.executors.base import Assignment, Executor, Report, Transcript
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.project_files import ProjectFiles
from relay.executors.registry import Registry
from relay.sandbox.process import Output, Watchdog
from relay.sandbox.spec import SandboxSpec
from relay.workflows import events, logs, needs
from relay.workflows.jobs import baseline, guidance, outputs, prompt
from relay.workflows.jobs.context import Job
from relay.workflows.jobs.meter import Meter
from relay.workflows.rules import permissions
from relay.workflows.state import Session
from relay.workflows.work import in_scope
from relay.workspace import changes, merge
from relay.workspace.copies import Copy

SUMMARY_LENGTH = 8000
MOST_BLOCKERS = 20
TAKEN = "has the name of a hidden test"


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
    with outputs.of_failed_setup(job), ExitStack() as overlap:
        with environment.copy_of(
            environment.hidden.taken_from(attempt.start_tree), "attempt"
        ) as copy:
            provided = dependencies.provide(environment, copy)
            overlap.enter_context(baseline.overlapping(job))
            report, work, seconds = _work_in(job, executor, copy, provided)
        _report_ending(job, report, work, seconds)


def _work_in(
    job: Job, executor: Executor, copy: Copy, provided: Dependencies
) -> tuple[Report, Work | None, float]:
    spec = job.spec
    secrets = spec.config.secrets.agent if Flag.CREDENTIALS in job.state.flags(spec) else ()

    def collect() -> Work:
        base = spec.origin.tree
        captured = copy.capture(base, spec.origin.ignore_rules, provided.paths)
        tree, lost = job.environment.hidden.put_back(captured, base)
        return keep_in_scope(job, tree, [Dropped(path=printable(p), reason=TAKEN) for p in lost])

    with provided.sandbox_spec(job.environment, copy, secrets) as sandbox_spec:
        project = guidance.project_files(job, copy)
        report, seconds = _execute(job, executor, sandbox_spec, project, collect)
    try:
        return report, collect(), seconds
    except LimitExceeded as error:
        failure = Failure(cause=Cause.TOO_LARGE, message=f"{error} Nothing of it was kept.")
        return replace(report, ending=failure), None, seconds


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
    collect: Callable[[], Work],
) -> tuple[Report, float]:
    """Run the executor. Return its report, and the seconds not yet recorded as usage."""
    spec, state, trace, meter = job.spec, job.state, job.trace, Meter(job)
    session, salvaged = state.attempts[-1].resumes, list[Transcript | None]()

    def tick() -> None:
        trace.tick()
        meter.tick()

    def permit(operation: Operation) -> bool | Permission:
        answer = permissions.judge(spec, state, operation)
        if answer is False:
            trace.add("warning", f"Declined, as no one can grant it: {operation.text}")
        return answer

    def store_output() -> None:
        outputs.store(job, {logs.AGENT: (None, job.engine.redactor.text(output.text()))})

    chosen, output = job.executors[state.executor(spec)], Output()
    timeouts, choice = spec.config.timeouts, spec.choice_for(chosen.name)
    seconds = min(timeouts.attempt, state.seconds_left(spec))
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
        save_session=salvaged.append,
        command_seconds=timeouts.check,
        project=project,
        record=output.add,
    )
    try:
        report = executor.run(assignment)
    except (TryLater, Unavailable):
        store_output()
        job.report(events.Used(seconds=meter.take_seconds()))
        if meter.budget.tokens and any(salvaged):  # what was paid for is not done twice
            with suppress(LimitExceeded):
                job.report(
                    events.ExecutorSuspended(
                        work=collect(), session=_store_session(job, salvaged[0])
                    )
                )
        raise
    finally:
        trace.flush()
    store_output()
    return report, meter.take_seconds()


def _report_ending(job: Job, report: Report, work: Work | None, seconds: float) -> None:
    ending, session = report.ending, _store_session(job, report.transcript)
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


def keep_in_scope(job: Job, captured: str, lost: Sequence[Dropped] = ()) -> Work:
    """Drop the changes in the `captured` tree that are out of scope, and store the rest."""
    spec, attempt, narrowed_out = job.spec, job.state.attempts[-1], list[Dropped]()
    if attempt.narrowing:  # it binds this attempt alone, and takes nothing from earlier ones
        boundary = attempt.boundary(spec)
        captured, _, narrowed_out = changes.confine(
            job.store, attempt.start_tree, captured, boundary
        )
    earlier = attempt.work.dropped if attempt.work else ()  # before it was suspended
    dropped = (*earlier, *lost, *narrowed_out)
    work = in_scope(job.store, spec, captured, job.engine.redactor, job.put, dropped)
    job.upload(work.tree)
    if job.state.landing:
        return work.but(unresolved=merge.with_markers(job.store, spec.origin.tree, work.tree))
    return work


def _store_session(job: Job, transcript: Transcript | None) -> Session | None:
    if transcript is None:
        return None
    return Session(id=transcript.session_id, file=job.put("session", transcript.data))


def _redact_and_clip(job: Job, claim: Claim) -> Claim:
    redact = job.engine.redactor.text
    blockers = tuple(clip(redact(blocker), 1000) for blocker in claim.blockers[:MOST_BLOCKERS])
    return claim.but(summary=clip(redact(claim.summary), SUMMARY_LENGTH), blockers=blockers)

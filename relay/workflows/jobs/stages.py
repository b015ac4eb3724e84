"""Picks the handler for a workflow's job."""

from collections.abc import Callable

from relay.contracts.spec import GRAPH, RACE
from relay.engine.context import JobContext
from relay.workflows.jobs import attempt, decide, deliver, graph, race, review, verify
from relay.workflows.jobs.context import Job
from relay.workflows.state import Stage
from relay.workflows.subject import WorkflowSubject


def _attempt(job: Job) -> None:
    if job.state.executor(job.spec) == GRAPH:
        return graph.run(job)
    if job.state.executor(job.spec) == RACE:
        return race.run(job)
    return attempt.run(job, job.executors)


def _verify(job: Job) -> None:
    return race.break_tie(job) if job.state.executor(job.spec) == RACE else verify.run(job)


HANDLERS: dict[str, Callable[[Job], None]] = {
    Stage.ATTEMPT: _attempt,
    Stage.VERIFY: _verify,
    Stage.REVIEW: review.run,
    Stage.DECIDE: decide.run,
    Stage.DELIVER: deliver.run,
}


def run(context: JobContext[WorkflowSubject]) -> None:
    HANDLERS[context.claim.kind](Job.of(context))

"""The life of a conversation: a queue of runs, of which only the first has a job.

queued -> running -> completed | failed | needs_user | cancelled

A running run has a `turn` job, and then a `reproduce` job if its answer has tests to run.
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from relay.base.errors import Refused
from relay.contracts import events
from relay.contracts.conversation import ConversationSpec, Mark, Thread
from relay.contracts.cost import Cost
from relay.contracts.reproduction import Reproduction, ReviewersTest
from relay.contracts.review import Report
from relay.contracts.values import Prose, Stored, Value
from relay.engine.retries import FULL_DISK_DELAY, CountsLosses
from relay.reviews.reproduction import results

TURN, REPRODUCE = "turn", "reproduce"
RETRY_DELAYS = (1, 4, 15)
LONGEST_DELAY = 300  # someone is waiting for the answer
MOST_QUEUED = 100


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    NEEDS_USER = "needs_user"

    @property
    def final(self) -> bool:
        return self not in (RunStatus.QUEUED, RunStatus.RUNNING)


class CitedFile(Value):
    """A file of the snapshot that a finding cites, kept like those that were sent."""

    path: str
    artifact: str


class Outcome(Value):
    """What came back from a transport. `answer` names an artifact."""

    answer: str | None = None
    report: Report | None = None
    cited: tuple[CitedFile, ...] = ()
    caveats: tuple[Prose, ...] = ()
    provider_conversation_id: str | None = None
    provider_run_id: str | None = None
    model: str | None = None
    image_urls: tuple[Prose, ...] = ()
    image_paths: tuple[str, ...] = ()


class RunError(Value):
    message: Prose
    code: str
    retryable: bool = False


class Unfinished(Value):
    """An agent's session in the middle of a run. It joins the conversation only with an answer."""

    thread: Thread
    session_file: str


class Progress(CountsLosses):
    id: str
    status: RunStatus = RunStatus.QUEUED
    version: str | None = None
    mark: Mark | None = None
    unfinished: Unfinished | None = None
    outcome: Outcome = Outcome()
    unparsable: str | None = None
    """The first answer, once it has proved unparsable and a repair is under way."""
    problem: str | None = None
    trouble: RunError | None = None
    tokens: int = 0
    cost: Cost = Cost()
    deferrals: int = 0

    @property
    def pending_tests(self) -> dict[str, ReviewersTest]:
        return results.pending(self.outcome.report)

    def untried(self, reason: str) -> Outcome:
        """Its outcome, if it ends now, whether or not its tests have run."""
        report = self.outcome.report
        return self.outcome.but(report=report and results.given_up(report, reason))


class ConversationState(Stored):
    queue: tuple[Progress, ...] = ()
    submitted: int = 0
    thread: Thread | None = None
    session_file: str | None = None
    contested: bool = False
    """A turn was taken from a worker that may still be running it."""
    closed: bool = False

    @property
    def is_reproducing(self) -> bool:
        return bool(self.queue and self.queue[0].pending_tests)


class RunSubmitted(events.Event):
    type = "run.submitted"
    run_id: str
    api_confirmed: bool


class RunStarted(events.Event):
    type = "run.started"
    version: str


class RunMarked(events.Event):
    type = "run.marked"
    thread: Thread | None
    mark: Mark | None


class RunInterrupted(events.Event):
    """The model's server failed after part of the work was paid for."""

    type = "run.interrupted"
    unfinished: Unfinished | None
    tokens: int
    cost: Cost


class RunAnswered(events.Event):
    """The transport answered. `problem` says why the answer is not a valid review."""

    type = "run.answered"
    outcome: Outcome
    problem: Prose | None = None
    thread: Thread | None = None
    session_file: str | None = None
    tokens: int = 0
    cost: Cost = Cost()


class RunReproduced(events.Event):
    """The test of the finding `id` was tried."""

    type = "run.reproduced"
    id: str
    reproduction: Reproduction


class RunFailed(events.Event):
    type = "run.failed"
    trouble: RunError
    answer: str | None = None
    tokens: int = 0
    cost: Cost = Cost()


class RunCancelled(events.Request):
    type = "run.cancelled"
    run_id: str


class Closed(events.Request):
    type = "conversation.closed"


@dataclass(frozen=True)
class Step:
    """The next state and the `runs` that changed.

    `job` starts a job; `halt` ends the current one.
    """

    state: ConversationState
    runs: tuple[Progress, ...] = ()
    job: bool = False
    delay: float = 0
    halt: bool = False


def step(spec: ConversationSpec, state: ConversationState, event: events.Event) -> Step:
    taken = _step(spec, state, event)
    if spec.single_run and taken.state.submitted and not taken.state.queue:
        return replace(taken, state=taken.state.but(closed=True))
    return taken


def _step(spec: ConversationSpec, state: ConversationState, event: events.Event) -> Step:
    match event:
        case RunSubmitted(run_id=run_id, api_confirmed=confirmed):
            admit(spec, state, api_confirmed=confirmed)
            queue = (*state.queue, Progress(id=run_id))
            return Step(state.but(queue=queue, submitted=state.submitted + 1), job=len(queue) == 1)
        case RunCancelled(run_id=run_id):
            return _cancel(state, {run_id})
        case Closed():
            return _cancel(state.but(closed=True), {run.id for run in state.queue})
        case RunStarted(version=version):
            return _update_run(
                state.but(contested=False), status=RunStatus.RUNNING, version=version
            )
        case RunMarked(thread=thread, mark=mark):
            return _update_run(
                state.but(thread=thread or state.thread), mark=mark or state.queue[0].mark
            )
        case RunInterrupted(unfinished=unfinished, tokens=tokens, cost=cost):
            run = state.queue[0]
            charged = _charged(run, tokens, cost)
            return _update_run(state, unfinished=unfinished or run.unfinished, **charged)
        case RunAnswered():
            return _answered(spec, state, event)
        case RunReproduced():
            return _reproduced(state, event)
        case RunFailed(trouble=trouble, answer=answer):
            run = state.queue[0]
            outcome = run.outcome.but(answer=answer or run.outcome.answer)
            return _fail(state, trouble, outcome=outcome, **_charged(run, event.tokens, event.cost))
        case events.JobBlocked(reason=reason):
            return _fail(state, RunError(message=reason, code="error"))
        case events.CapabilityMissing(reason=reason, lasting=True) if not (
            state.queue[0].mark or state.is_reproducing
        ):
            return _fail(state, RunError(message=reason, code="unavailable", retryable=True))
        case events.JobDeferred(disk_full=True):
            return Step(state, job=True, delay=FULL_DISK_DELAY)
        case events.JobDeferred(reason=reason, seconds=seconds):
            return _deferred(state, reason, seconds or 0)
        case events.JobLost():
            return _lost(state.but(contested=True), event)
    return Step(state)


def admit(spec: ConversationSpec, state: ConversationState, *, api_confirmed: bool) -> None:
    """Raise Refused unless the conversation can take one more run."""
    if state.closed:
        raise Refused(f"The conversation {spec.id} is closed. Leave it out to open a new one.")
    if state.submitted and not spec.transport.continues:
        raise Refused(f"An `{spec.transport}` conversation cannot be continued. Open a new one.")
    if spec.transport.paid and not api_confirmed:
        raise Refused(
            f"`{spec.transport}` is billed for each request. Confirm this one with "
            "--api-confirmed (api_confirmed)."
        )
    if len(state.queue) >= MOST_QUEUED:
        raise Refused(f"{spec.id} has {MOST_QUEUED} runs waiting. Wait for some, or cancel them.")


def _charged(run: Progress, tokens: int, cost: Cost) -> dict[str, object]:
    return {"tokens": run.tokens + tokens, "cost": run.cost + cost}


def _answered(spec: ConversationSpec, state: ConversationState, event: RunAnswered) -> Step:
    run = state.queue[0]
    state = state.but(thread=event.thread or state.thread, session_file=event.session_file)
    is_unreported = spec.transport.paid and not event.tokens
    cost = Cost.unreported(spec.transport) if is_unreported else event.cost
    changes = {"outcome": event.outcome, "unfinished": None, **_charged(run, event.tokens, cost)}
    if results.pending(event.outcome.report):
        return replace(_update_run(state, losses=0, deferrals=0, **changes), job=True)
    if event.problem is None:
        return _end(state, status=RunStatus.COMPLETED, **changes)
    if run.unparsable is None and spec.transport.continues:  # one repair, free or confirmed
        repairing = _update_run(
            state, unparsable=event.outcome.answer, problem=event.problem, mark=None, **changes
        )
        return Step(repairing.state, repairing.runs, job=True)
    message = f"The answer is no review. It is kept as it came. ({event.problem})"
    return _fail(state, RunError(message=message, code="unparsable"), **changes)


def _reproduced(state: ConversationState, event: RunReproduced) -> Step:
    outcome = state.queue[0].outcome
    assert outcome.report
    report = results.recorded(outcome.report, event.id, event.reproduction)
    if results.pending(report):
        return _update_run(state, outcome=outcome.but(report=report), losses=0)
    return _end(state, status=RunStatus.COMPLETED, outcome=outcome.but(report=report))


def _deferred(state: ConversationState, reason: str, seconds: float) -> Step:
    """Retry later, or fail.

    The provider took nothing, so a mark that it never accepted is dropped.
    """
    run = state.queue[0]
    if run.deferrals >= len(RETRY_DELAYS) or seconds > LONGEST_DELAY:
        return _fail(state, RunError(message=reason, code="try_later", retryable=True))
    mark = run.mark if run.mark and run.mark.accepted else None
    waiting = _update_run(state, deferrals=run.deferrals + 1, mark=mark)
    delay = max(RETRY_DELAYS[run.deferrals], seconds)
    return Step(waiting.state, waiting.runs, job=True, delay=delay)


def _lost(state: ConversationState, loss: events.JobLost) -> Step:
    run = state.queue[0].after_loss(loss)
    if problem := run.loss_problem:
        message = f"The run {problem}"
        if run.mark and not state.is_reproducing:
            message += " Its request was sent, so look for the answer at the provider."
            return _fail(state, RunError(message=message, code="needs_user"))
        return _fail(state, RunError(message=message, code="lost", retryable=True))
    counted = _update_run(state, losses=run.losses, crashes=run.crashes)
    return replace(counted, job=bool(run.loss_delay), delay=run.loss_delay)


def _cancel(state: ConversationState, run_ids: set[str]) -> Step:
    """Cancel these runs. Cancelling a run that has ended changes nothing."""
    cancelled = tuple(
        run.but(status=RunStatus.CANCELLED, outcome=run.untried("The review was cancelled."))
        for run in state.queue
        if run.id in run_ids
    )
    queue = tuple(run for run in state.queue if run.id not in run_ids)
    if not state.queue or state.queue[0].id not in run_ids:
        return Step(state.but(queue=queue), cancelled)
    contested = state.contested or state.queue[0].status is RunStatus.RUNNING
    return Step(state.but(queue=queue, contested=contested), cancelled, job=bool(queue), halt=True)


def _update_run(state: ConversationState, **changes: Any) -> Step:
    run = state.queue[0].but(**changes)
    return Step(state.but(queue=(run, *state.queue[1:])), (run,))


def _fail(state: ConversationState, trouble: RunError, **changes: Any) -> Step:
    if state.is_reproducing:  # the review is paid for, and holds without its tests
        outcome = state.queue[0].untried(trouble.message)
        return _end(state, status=RunStatus.COMPLETED, outcome=outcome)
    status = RunStatus.NEEDS_USER if trouble.code == "needs_user" else RunStatus.FAILED
    return _end(state, status=status, trouble=trouble, **changes)


def _end(state: ConversationState, **changes: Any) -> Step:
    run, *rest = state.queue
    return Step(state.but(queue=tuple(rest)), (run.but(**changes),), job=bool(rest), halt=True)

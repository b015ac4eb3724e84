"""The life of a system job: work that is neither a task nor a review, such as a poll or a notice.

A system job has one job, which is safe to repeat. What it must remember, it keeps in its notes.
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from pydantic import Field

from relay.base.errors import Refused
from relay.contracts import events
from relay.contracts.attention import Attention, AttentionType
from relay.contracts.values import Prose, Stored
from relay.contracts.wording import REJECT
from relay.engine.retries import FULL_DISK_DELAY, LONGEST_DELAY, RETRY_DELAYS, CountsLosses

SYSTEM_JOB = "errand"
BLOCKED_DELAY = 60


def system_job_id(kind: str, name: str) -> str:
    """Return `kind:name`. The colon marks a system job: no workflow or conversation id has one."""
    return f"{kind}:{name}"


def is_system_job(owner: str) -> bool:
    return ":" in owner


class SystemJobSpec(Stored):
    id: str
    title: str
    queue: str
    needs: tuple[str, ...] = ()
    """With the queue `runner`: what else the runner must offer."""
    person: str | None = None
    project: str | None = None
    order: dict[str, Any] = Field(default_factory=dict)
    """The handler's input."""
    patience: int = 4
    """How many times the job may be deferred before an Attention opens."""
    standing: bool = False
    """The job runs until it is stopped, and is retried however often it fails."""

    @property
    def kind(self) -> str:
        return self.id.partition(":")[0]

    @property
    def name(self) -> str:
        return self.id.partition(":")[2]


class SystemJobStatus(StrEnum):
    ACTIVE = "ACTIVE"
    STOPPED = "STOPPED"
    """The system job may be started again, so it is never pruned."""
    DONE = "DONE"


class SystemJobState(CountsLosses):
    status: SystemJobStatus = SystemJobStatus.STOPPED
    notes: dict[str, Any] = Field(default_factory=dict)
    outcome: str = ""
    setbacks: int = 0
    attention: Attention | None = None
    attention_count: int = 0
    woken: int = 0
    """Counts `Woken`, so that a job knows of one that came while it ran."""

    @property
    def has_failed(self) -> bool:
        """Whether a run that succeeds must report `Recovered`, to start the counts anew."""
        return bool(self.setbacks or self.losses)


class Started(events.Event):
    """Start or restart the job, fencing any worker that holds it.

    `notes` replace the stored ones.
    """

    type = "errand.started"
    notes: dict[str, Any] | None = None


class NotesSaved(events.Event):
    type = "errand.noted"
    notes: dict[str, Any]


class ProblemReported(events.Event):
    """Open an Attention, or update the one that is open. The job goes on."""

    type = "errand.complained"
    reason: Prose


class Recovered(events.Event):
    type = "errand.recovered"


class Woken(events.Event):
    """Make the job due, if it waits for itself. A retry keeps its delay, as for a rate limit."""

    type = "errand.woken"


class Stopped(events.Event):
    type = "errand.stopped"


class Finished(events.Event):
    type = "errand.finished"
    outcome: Prose


@dataclass(frozen=True)
class Step:
    state: SystemJobState
    job: bool = False
    delay: float = 0
    halt: bool = False


def step(spec: SystemJobSpec, state: SystemJobState, event: events.Event) -> Step:
    cleared = state.but(setbacks=0, losses=0, attention=None)
    match event:
        case Started(notes=notes):
            kept = state.notes if notes is None else notes
            return Step(
                cleared.but(status=SystemJobStatus.ACTIVE, notes=kept, outcome=""), job=True
            )
        case NotesSaved(notes=notes):
            return Step(state.but(notes=notes))
        case ProblemReported(reason=reason):
            return Step(_ask(spec, state, reason))
        case Recovered():
            return Step(cleared)
        case Woken():
            return Step(state.but(woken=state.woken + 1))
        case Stopped():
            return Step(cleared.but(status=SystemJobStatus.STOPPED), halt=True)
        case Finished(outcome=outcome):
            return Step(cleared.but(status=SystemJobStatus.DONE, outcome=outcome), halt=True)
        case events.JobDeferred(disk_full=True):
            return Step(state, job=True, delay=FULL_DISK_DELAY)
        case events.JobDeferred(reason=reason, seconds=seconds):
            asks = state.setbacks >= spec.patience
            return _retry_later(spec, _ask(spec, state, reason) if asks else state, seconds or 0)
        case events.JobBlocked(reason=reason):
            return _retry_later(spec, _ask(spec, state, reason), BLOCKED_DELAY)
        case events.JobLost():
            return _lost(spec, state.after_loss(event))
        case events.Request():
            return _answered(spec, state, event)
    return Step(state)


def _lost(spec: SystemJobSpec, state: SystemJobState) -> Step:
    if not (problem := state.loss_problem):
        return Step(state, job=bool(state.loss_delay), delay=state.loss_delay)
    asked = _ask(spec, state, f"Its job {problem}").but(setbacks=state.setbacks + 1)
    if spec.standing:
        return Step(asked, job=True, delay=RETRY_DELAYS[-1])
    return Step(asked, halt=True)


def _retry_later(spec: SystemJobSpec, state: SystemJobState, seconds: float) -> Step:
    later = Step(state.but(setbacks=state.setbacks + 1))
    if state.setbacks >= len(RETRY_DELAYS) and not spec.standing:
        return replace(later, halt=True)
    delay = RETRY_DELAYS[min(state.setbacks, len(RETRY_DELAYS) - 1)]
    return replace(later, job=True, delay=max(delay, min(seconds, LONGEST_DELAY)))


def _ask(spec: SystemJobSpec, state: SystemJobState, reason: str) -> SystemJobState:
    message = f"{spec.title}: {reason}"
    if state.attention:
        return state.but(attention=state.attention.but(message=message))
    count = state.attention_count + 1
    attention_id = f"ATT-{spec.id}-{count}"
    reply = f"relay human reply {attention_id} --text"
    give_up = [] if spec.standing else [f"{reply} reject  # give it up"]
    attention = Attention(
        attention_id=attention_id,
        type=AttentionType.FAILURE,
        message=message,
        next_steps=(f"{reply} retry  # once that is seen to", *give_up),
    )
    return state.but(attention=attention, attention_count=count)


def _answered(spec: SystemJobSpec, state: SystemJobState, answer: events.Request) -> Step:
    if not isinstance(answer, events.HumanReplied):
        raise Refused(f"{spec.id} is no workflow and no approval. Use `relay human reply`.")
    if state.attention is None or state.attention.attention_id != answer.attention_id:
        raise Refused(f"{answer.attention_id} is no longer open.")
    if answer.word == "retry":
        active = state.status is SystemJobStatus.ACTIVE
        return step(spec, state, Started() if active else Recovered())
    if answer.word in REJECT and not spec.standing:
        return step(spec, state, Finished(outcome=f"Given up by {answer.by}."))
    raise Refused(f"{spec.title} takes no such reply. Use `{state.attention.next_steps[0]}`.")

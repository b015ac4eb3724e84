"""The events that all state machines share. Control events change state; trace events do not."""

from typing import Any, ClassVar

from pydantic import Field

from relay.contracts.values import Prose, Value

CONTROL, TRACE = "control", "trace"


class Event(Value):
    type: ClassVar[str]
    lane: ClassVar[str] = CONTROL
    unlogged: ClassVar[frozenset[str]] = frozenset()
    """Fields that only replace parts of a spec or state, and are left out of the event log."""


class Note(Value):
    """A control event that the state machine emits itself.

    It is stored, and has no other effect.
    """

    type: str
    payload: dict[str, Any] = Field(default_factory=dict)


class Progress(Event):
    type = "executor.progress"
    lane = TRACE
    kind: str
    text: str


class JobBlocked(Event):
    """The job cannot continue until a person fixes something."""

    type = "job.blocked"
    reason: Prose


class JobDeferred(Event):
    type = "job.deferred"
    reason: Prose
    seconds: float | None = None
    disk_full: bool = False
    """The worker's disk was still full after the job had stopped, so the try does not count."""


class JobLost(Event):
    type = "job.lost"
    worker: str
    died: bool = False
    """Its connection to Postgres had closed. A worker that is only frozen keeps that open."""


class JobReleased(Event):
    """The job's worker was stopped on purpose, so the job does not count as lost."""

    type = "job.released"
    worker: str


class CapabilityMissing(Event):
    type = "capability.missing"
    reason: Prose
    lasting: bool = False
    """No runner has fitted for longer than a restart or an upgrade takes."""


class Request(Event):
    """A person's request, which the state machine may refuse."""

    by: str
    text: Prose = ""


class Answer(Request):
    attention_id: str


class HumanReplied(Answer):
    type = "human.replied"

    @property
    def word(self) -> str:
        return self.text.strip().rstrip(".!").lower()

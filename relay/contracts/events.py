"""The events that every state machine shares. Control events move one; trace events do not."""

from typing import Any, ClassVar

from pydantic import Field

from relay.contracts.values import Prose, Value

CONTROL, TRACE = "control", "trace"


class Event(Value):
    type: ClassVar[str]
    lane: ClassVar[str] = CONTROL


class Note(Value):
    """A control event that the machine itself announces. It is stored, and causes nothing more."""

    type: str
    payload: dict[str, Any] = Field(default_factory=dict)


class Progress(Event):
    type = "executor.progress"
    lane = TRACE
    kind: str
    text: str


class JobBlocked(Event):
    """The job cannot go on until a person mends something."""

    type = "job.blocked"
    reason: Prose


class JobDeferred(Event):
    type = "job.deferred"
    reason: Prose
    seconds: float | None = None


class JobLost(Event):
    type = "job.lost"
    worker: str


class JobReleased(Event):
    """Its worker was stopped on purpose, which counts as no loss."""

    type = "job.released"
    worker: str


class CapabilityMissing(Event):
    type = "capability.missing"
    reason: Prose


class Request(Event):
    """A person's request, which the machine may refuse."""

    by: str
    text: Prose = ""


class Answer(Request):
    attention_id: str


class HumanReplied(Answer):
    type = "human.replied"

    @property
    def word(self) -> str:
        return self.text.strip().rstrip(".!").lower()

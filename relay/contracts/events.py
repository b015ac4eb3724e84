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


class JobLost(Event):
    type = "job.lost"
    worker: str


class JobReleased(Event):
    """The job's worker was stopped on purpose, so the job does not count as lost."""

    type = "job.released"
    worker: str


class CapabilityMissing(Event):
    type = "capability.missing"
    reason: Prose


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

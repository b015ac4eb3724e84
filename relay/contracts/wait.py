"""What a workflow, a review or a system job is waiting for, and how that is put into words."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any

from pydantic import PlainSerializer, computed_field

from relay.contracts.values import Value, listing, timestamp

Moment = Annotated[datetime, PlainSerializer(timestamp, when_used="json")]


class Reason(StrEnum):
    SLOT = "slot"
    RUNNER = "runner"
    """No runner that can do the job is known."""
    DRAINING = "draining"
    DISK = "disk"
    MACHINE = "machine"
    CONTROL_WORKER = "control_worker"
    STALLED = "stalled"
    """A worker that can do the job is up, but does not take it."""
    RETRY = "retry"
    LANDING = "landing"
    NODES = "nodes"
    RACERS = "racers"
    REVIEW = "review"
    EARLIER_RUN = "earlier_run"


class Wait(Value):
    reason: Reason
    place: int | None = None
    """In the line for a slot, from 1."""
    machine: str | None = None
    since: Moment | None = None
    """When the machine, or any control worker, was last heard from."""
    until: Moment | None = None
    others: tuple[str, ...] = ()
    """The ids of what it waits for."""
    cause: "Wait | None" = None
    """If none of those is running either, what the first of them waits for."""
    detail: str = ""
    """What went wrong, or the fix, in sentences."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def label(self) -> str:
        """What follows "waiting for", short enough for a row of a list."""
        others, since = listing(self.others, 3), self.since and _clock(self.since)
        plural = "s" * (len(self.others) > 1)
        return {
            Reason.SLOT: f"a slot ({_ordinal(self.place or 1)} in line)",
            Reason.RUNNER: "a runner that can do it",
            Reason.DRAINING: f"a runner ({self.machine} is draining)",
            Reason.DISK: f"disk space on {self.machine}",
            Reason.MACHINE: f"{self.machine} (away{f' since {since}' if since else ''})",
            Reason.CONTROL_WORKER: f"a control worker (none {f'since {since}' if since else 'up'})",
            Reason.STALLED: f"{self.machine} to take it",
            Reason.RETRY: f"a retry at {self.until and _clock(self.until, '%H:%M:%S')}",
            Reason.LANDING: f"{others} to land",
            Reason.NODES: f"its node{plural} {others}",
            Reason.RACERS: f"its racer{plural} {others}",
            Reason.REVIEW: "its review",
            Reason.EARLIER_RUN: f"{others}, an earlier run of its conversation",
        }[self.reason]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def text(self) -> str:
        """The whole of it, in sentences."""
        return f"Waiting for {self._phrase()}. {self._details()}".strip()

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def _phrase(self) -> str:
        if self.cause is None:
            return self.label
        verb = "waits" if len(self.others) == 1 else "wait"
        return f"{self.label}, which {verb} for {self.cause._phrase()}"

    def _details(self) -> str:
        return self.cause._details() if self.cause else self.detail


def _ordinal(number: int) -> str:
    suffix = None if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10)
    return f"{number:,}{suffix or 'th'}"


def _clock(moment: datetime, time: str = "%H:%M") -> str:
    return moment.astimezone(UTC).strftime(f"%Y-%m-%d {time}Z")

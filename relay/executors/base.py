"""The protocol that every executor follows, and that the conformance suite holds them to."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from relay.contracts.result import Claim
from relay.jobs.routing import Offer
from relay.machines.state import Cause, Failure
from relay.sandbox.process import Stalled, TimedOut, Watchdog
from relay.sandbox.room import Room, Sandbox

LOCAL_CAPABILITIES = (
    *("local.shell", "local.test", "local.build", f"platform.{sys.platform}", "cancel"),
    *("network", "credentials", "git.commit", "git.push"),
)


@dataclass(frozen=True)
class Transcript:
    """A session as the agent program keeps it."""

    session_id: str
    data: bytes


@dataclass(frozen=True)
class Assignment:
    prompt: str
    sandbox: Sandbox
    room: Room
    watchdog: Watchdog
    progress: Callable[[str, str], None]
    """Takes a kind and a text."""
    on_tokens: Callable[[int], None]
    tokens_left: float = float("inf")
    command: str | None = None
    model: str | None = None
    resume: Transcript | None = None


@dataclass(frozen=True)
class Report:
    ending: Claim | Failure
    transcript: Transcript | None = None
    model: str | None = None
    warnings: tuple[str, ...] = ()


class Executor(Protocol):
    def offer(self) -> Offer:
        """What it can do on this machine, or why it can do nothing."""

    def run(self, assignment: Assignment) -> Report:
        """Do the work, and leave nothing running.

        What is the environment's fault raises Unavailable or TryLater, and spends no attempt.
        """


def cut_short(error: Stalled | TimedOut) -> Failure:
    cause = Cause.STALLED if isinstance(error, Stalled) else Cause.TIMED_OUT
    return Failure(cause=cause, message=str(error))

"""The protocol that every executor follows, and that the conformance suite holds them to."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import ValidationError

from relay.base import limits
from relay.contracts.operations import Operation, Permission
from relay.contracts.result import Cause, Claim, Failure
from relay.engine.routing import Offer
from relay.sandbox.process import Stalled, TimedOut, Watchdog
from relay.sandbox.spec import Sandbox, SandboxSpec

LOCAL_CAPABILITIES = (
    *("local.shell", "local.test", "local.build", f"platform.{sys.platform}", "cancel"),
    *("network", "credentials", "git.commit", "git.push"),
)
AGENT_CAPABILITIES = (*LOCAL_CAPABILITIES, "session.resume", "structured_output")
TEXT = 8 * limits.KIB


@dataclass(frozen=True)
class Transcript:
    """A session as the agent program keeps it."""

    session_id: str
    data: bytes


@dataclass(frozen=True)
class Assignment:
    prompt: str
    sandbox: Sandbox
    sandbox_spec: SandboxSpec
    watchdog: Watchdog
    progress: Callable[[str, str], None]
    """Takes a kind and a text."""
    on_tokens: Callable[[int], None]
    tokens_left: float = float("inf")
    command: str | None = None
    model: str | None = None
    resume: Transcript | None = None
    read_only: bool = False
    permit: Callable[[Operation], bool | Permission] = lambda operation: False
    """Allows or declines. A Permission is for a person to give, and ends the turn."""
    salvage: Callable[[Transcript | None], None] = lambda transcript: None
    """Takes the session before the executor raises for a fault of the model's server."""


@dataclass(frozen=True)
class Report:
    ending: Claim | Failure | Permission
    transcript: Transcript | None = None
    model: str | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Exchange:
    """One turn of an agent program. It ends with the agent's last message, or without one."""

    ending: str | Failure | Permission
    transcript: Transcript | None
    model: str | None
    message_id: str | None
    warnings: tuple[str, ...]
    sandbox_error: str | None = None
    """Set when every command that the agent ran failed on its own sandbox."""

    def report(self) -> Report:
        ending = _claim(self.ending) if isinstance(self.ending, str) else self.ending
        return Report(ending, self.transcript, self.model, self.warnings)


class Agent(Protocol):
    def offer(self) -> Offer: ...

    def converse(self, assignment: Assignment, schema: dict[str, Any] | None) -> Exchange: ...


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


def _claim(answer: str) -> Claim | Failure:
    try:
        return Claim.model_validate_json(answer.encode(errors="replace"))
    except ValidationError:
        message = f"The last message is no {{status, summary, blockers}}: {answer}"
        return Failure(cause=Cause.NO_RESULT, message=message[:TEXT])

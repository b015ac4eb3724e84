"""The protocol that every executor follows: it is given an `Assignment`, and returns a `Report`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from pydantic import ValidationError

from relay.base import limits
from relay.contracts.operations import Operation, Permission
from relay.contracts.result import Cause, Claim, Failure
from relay.executors.project_files import ProjectFiles
from relay.gateway.usage import TurnBudget
from relay.sandbox.process import CapExceeded, CutOff, Stalled, Watchdog
from relay.sandbox.spec import Sandbox, SandboxSpec

MAX_TEXT = 8 * limits.KIB
MAX_WARNINGS = 10
PREFIXES = {"command": "$ ", "edit": "edited ", "warning": "warning: "}
"""How each kind of progress begins as a line of text."""


@dataclass(frozen=True)
class Transcript:
    """The agent program's own session file, from which a later attempt resumes."""

    session_id: str
    data: bytes


SessionReader = Callable[[], Transcript | None]
"""Reads the session so far, if there is one. It is called from any thread, also after the run."""


@dataclass(frozen=True)
class Message:
    """What a person tells the agent during its turn. `text` holds `id`, which is a UUID."""

    id: str
    text: str


MessageSender = Callable[[Message], bool]
"""Passes a message to the program, or returns False if it is too early. The watchdog calls it."""


@dataclass(frozen=True)
class Assignment:
    """The work to do, where to do it, and the callbacks through which to report on it."""

    prompt: str
    sandbox: Sandbox
    sandbox_spec: SandboxSpec
    watchdog: Watchdog
    """Pass it to `Process.chunks`, which then raises on a timeout, a stall or a cancellation."""
    progress: Callable[[str, str], None]
    """Adds a line to the timeline. The kind is message, command, edit, output or warning."""
    budget: TurnBudget = field(default_factory=TurnBudget)
    """Charge it for each model call that no gateway counts, and stop once it has a `problem`."""
    command: str | None = None
    model: str | None = None
    resume: Transcript | None = None
    read_only: bool = False
    permit: Callable[[Operation], bool | Permission] = lambda operation: False
    """Whether the agent may do this. A Permission means a person must say: end the turn with it."""
    expose_session: Callable[[SessionReader], None] = lambda read: None
    """Call before the program starts, so that an interrupted attempt can continue its session."""
    on_login_tokens: Callable[[Collection[str]], None] = lambda tokens: None
    """Names tokens that the program holds, so that they are neither logged nor delivered."""
    effort: str | None = None
    """How hard the model reasons. Like `model`, None leaves it to the program's own settings."""
    command_seconds: float = 1800
    """How long one command may take, which is as long as a check may."""
    project: ProjectFiles | None = None
    record: Callable[[bytes], None] = lambda data: None
    """Adds to the whole output, which `relay logs` prints. If unused, that prints the timeline."""
    accept_messages: Callable[[MessageSender], None] = lambda send: None
    """Call before the program starts, if it takes messages in a turn. Else it is restarted for one.

    Its session must then hold a message's text only if a resumed agent would know of it.
    """
    on_message_read: Callable[[str], None] = lambda message_id: None
    """Call once the model is given a message, and not when the program has only stored it."""

    def note(self, kind: str, text: str) -> None:
        """Add to both the timeline and the whole output."""
        self.progress(kind, text[:MAX_TEXT])
        self.record_text(PREFIXES.get(kind, "") + text)

    def record_text(self, text: str) -> None:
        """Add lines to the whole output alone, such as those that an agent's command printed."""
        if text:
            self.record(text.removesuffix("\n").encode(errors="replace") + b"\n")


@dataclass(frozen=True)
class Report:
    """How an attempt ended. The work itself is the files that it left in the copy."""

    ending: Claim | Failure | Permission
    """What the agent says of its work, why it said nothing, or what a person must first allow."""
    transcript: Transcript | None = None
    model: str | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class TurnResult:
    """How one turn of an agent program ended. A string `ending` is the agent's last message."""

    ending: str | Failure | Permission
    transcript: Transcript | None
    model: str | None
    message_id: str | None
    warnings: tuple[str, ...]
    sandbox_error: str | None = None
    """Set when every command that the agent ran failed on its own sandbox."""

    def report(self) -> Report:
        ending = _parse_claim(self.ending) if isinstance(self.ending, str) else self.ending
        return Report(ending, self.transcript, self.model, self.warnings)


class Executor(Protocol):
    def version(self) -> str:
        """The program's version. Raises Unavailable, with the fix, if it cannot run here."""

    def run(self, assignment: Assignment) -> Report:
        """Do the work, and leave nothing running.

        For a fault of the environment, raise Unavailable or TryLater: neither uses up an attempt.
        """


@runtime_checkable
class Agent(Executor, Protocol):
    """An executor that can also answer questions, as a reviewer or a decider."""

    def run_turn(self, assignment: Assignment, schema: dict[str, Any] | None) -> TurnResult:
        """Send the prompt and wait for the last message, which follows `schema` if there is one."""


def timeout_failure(error: CutOff) -> Failure:
    if isinstance(error, CapExceeded):
        return Failure(cause=Cause.CAP_EXCEEDED, message=f"The run was {error}.")
    cause = Cause.STALLED if isinstance(error, Stalled) else Cause.TIMED_OUT
    return Failure(cause=cause, message=str(error))


def other_model_warning(asked: str | None, used: str) -> str:
    return f"{used} was used in place of {asked or 'the model that was asked for'}."


def _parse_claim(answer: str) -> Claim | Failure:
    try:
        return Claim.model_validate_json(answer.encode(errors="replace"))
    except ValidationError:
        message = f"The last message is no {{status, summary, blockers}}: {answer}"
        return Failure(cause=Cause.NO_RESULT, message=message[:MAX_TEXT])

"""The protocol that every transport follows: it is given a `Turn`, and returns a `Reply`."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from relay.contracts.conversation import Kind, Mark, Thread
from relay.contracts.cost import Cost


@dataclass(frozen=True)
class Attachment:
    """UTF-8 text, exactly as it was hashed. `name` is relative, or absolute for an outside file."""

    name: str
    data: bytes
    essential: bool = True
    """False for a file that only gives context to a diff."""


@dataclass(frozen=True)
class Turn:
    """One prompt to send, with its files and what is known of the conversation so far."""

    run_id: str
    conversation_id: str
    kind: Kind
    prompt: str
    """Complete: for a review it has the instructions, the schema and the list of files."""
    attachments: Sequence[Attachment]
    stopped: Callable[[], bool]
    """Once this is true, raise Fenced within moments, leaving no process behind."""
    record: Callable[[Thread | None, Mark | None], None]
    """Saves whichever is not None. Save `Mark()` before sending what must not be sent twice."""
    schema: dict[str, Any] | None = None
    model: str | None = None
    timeout: float | None = None
    thread: Thread | None = None
    transcript: bytes | None = None
    mark: Mark | None = None
    """Set if the prompt was accepted before a crash: fetch that answer, and send nothing."""
    output_dir: Path | None = None
    save_unfinished: Callable[["Reply"], None] = lambda reply: None
    """Before raising for a fault of the model's server, saves the session and usage so far."""
    unfinished: bool = False
    """Whether `thread` and `transcript` were saved so, and hold this prompt already."""
    write_snapshot: Callable[[Path], None] | None = None
    """Writes the rest of the repository to a folder, for a transport that `reads_snapshots`."""

    @classmethod
    def alone(
        cls,
        prompt: str,
        schema: dict[str, Any],
        stopped: Callable[[], bool] = lambda: False,
        model: str | None = None,
    ) -> "Turn":
        """A single question outside any conversation, as a decider asks. Nothing is saved."""
        return cls("", "", "chat", prompt, (), stopped, lambda *_: None, schema, model)


@dataclass(frozen=True)
class Reply:
    text: str
    thread: Thread | None = None
    transcript: bytes | None = None
    provider_run_id: str | None = None
    model: str | None = None
    tokens: int = 0
    cost: Cost = field(default_factory=Cost)
    caveats: tuple[str, ...] = ()
    """Reasons to think that the model did not see everything."""
    image_urls: tuple[str, ...] = ()
    image_paths: tuple[str, ...] = ()


class TransportClient(Protocol):
    """What a transport's descriptor creates."""

    def version(self) -> str:
        """Raises Unavailable with the fix, or TryLater if it is installed but not ready."""

    def ask(self, turn: Turn) -> Reply:
        """Raises TryLater only when nothing would be paid twice, and else NoAnswer or NeedsUser."""

    def abandon(self, thread: Thread | None, mark: Mark) -> None:
        """The run was cancelled: stop the model's answer, if that can be done."""


def write_attachments(attachments: Sequence[Attachment], folder: Path) -> list[Path]:
    """Write the attachments beneath `folder`, so that no program reads the user's own files."""
    paths = [folder / attachment.name.lstrip("/") for attachment in attachments]
    for path, attachment in zip(paths, attachments, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(attachment.data)
    return paths


def numbered_listing(attachment: Attachment) -> str:
    """A file with numbered lines, between markers that its own text cannot forge."""
    digest = hashlib.sha256(attachment.data).hexdigest()
    lines = attachment.data.decode().removesuffix("\n").split("\n")
    body = "\n".join(f"{number}| {line}" for number, line in enumerate(lines, start=1))
    head = f"<<< {attachment.name} ({len(attachment.data)} bytes, sha256 {digest})"
    return f"{head}\n{body}\n>>> {digest}"

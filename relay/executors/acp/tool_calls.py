"""What an agent's tool call does, as far as its reports say."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from acp import schema

from relay.contracts.operations import Operation, unwrapped

EDITS = ("edit", "delete", "move")
Report = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate


@dataclass
class ToolCall:
    """Each report of a call holds only the fields that have changed."""

    kind: str = "other"
    title: str = ""
    status: str = "pending"
    arguments: dict[str, object] = field(default_factory=dict)
    paths: tuple[str, ...] = ()
    output: str = ""
    shown: bool = False
    """It is in the timeline."""

    def update(self, report: Report) -> None:
        self.kind, self.title = report.kind or self.kind, report.title or self.title
        self.status = report.status or self.status
        paths, texts = [place.path for place in report.locations or ()], []
        for part in report.content or ():
            match part:
                case schema.FileEditToolCallContent(path=path):
                    paths.append(path)
                case schema.ContentToolCallContent(content=schema.TextContentBlock(text=text)):
                    texts.append(text)
        self.paths = tuple(dict.fromkeys(paths)) or self.paths
        self.output = "\n".join(texts) or self.output
        arguments = report.raw_input
        if arguments is None and self.status == "pending" and self.output.endswith("}"):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(self.output)  # Kimi Code's only word of them before it asks
        if isinstance(arguments, dict):
            self.arguments |= arguments

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def stated_command(self) -> str | None:
        """The protocol leaves a tool's arguments open. Agents agree on this name, or nearly."""
        match self.arguments.get("command") or self.arguments.get("cmd"):
            case str(text) if self.kind in ("execute", "other"):
                return unwrapped(text)
            case list(words) if self.kind in ("execute", "other"):
                return unwrapped(shlex.join(map(str, words)))
        return None

    @property
    def command(self) -> str | None:
        return self.stated_command or (self.title if self.kind == "execute" else None)

    def operation(self, workdir: str) -> Operation:
        """The sandbox makes it routine, unless it is a command of which only a title is known."""
        reason = str(self.arguments.get("description") or "")
        operation = Operation(text=self.title, reason=reason, workdir=workdir, routine=True)
        if command := self.command:
            return operation.but(text=command, is_command=True, routine=bool(self.stated_command))
        if self.kind == "fetch":
            return operation.but(text=f"connect to {self._host}", host=self._host)
        if self.paths:
            return operation.but(text=f"{self.kind} {', '.join(self.paths)}", paths=self.paths)
        return operation

    @property
    def _host(self) -> str:
        with suppress(ValueError):
            if host := urlsplit(str(self.arguments.get("url") or self.title)).hostname:
                return host
        return "the web"

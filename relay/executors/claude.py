"""Claude Code over stream-json, with tools that only read. It reviews, and takes no tasks."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from relay import limits
from relay.errors import Unavailable
from relay.executors import programs
from relay.executors.access import Access
from relay.executors.base import Assignment, Exchange, cut_short
from relay.jobs.routing import Offer
from relay.machines.state import Cause, Failure
from relay.sandbox.process import LineSplitter, Process, Stalled, TimedOut, Watchdog
from relay.sandbox.room import Room
from relay.settings import Settings

INSTALL = "Install it (`npm install -g @anthropic-ai/claude-code`), or set RELAY_CLAUDE_BIN."
SESSION_FILE = "projects/*/{}.jsonl"
OPTIONS = (
    *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    *("--tools", "Read,Grep,Glob"),
    # Otherwise it runs the hooks and MCP servers that files in its folder name.
    *("--setting-sources", "", "--strict-mcp-config"),
)
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",  # Relay retries, without holding a worker
}


@dataclass(frozen=True)
class Claude:
    name: str
    access: Access

    @classmethod
    def from_settings(cls, settings: Settings) -> "Claude":
        return cls(settings.claude_bin, Access.for_claude(settings))

    def offer(self) -> Offer:
        try:
            version = programs.version((self._program(),), INSTALL).partition(" ")[0]
        except Unavailable as error:
            return Offer(name="claude", problem=str(error))
        return Offer(name="claude", version=version, problem=self.access.problem)

    def converse(self, assignment: Assignment, schema: dict[str, Any] | None) -> Exchange:
        gateway = self.access.gateway(assignment)
        resume, seen = assignment.resume, dict[str, Any]()
        argv = [self._program(), *OPTIONS]
        argv += ["--json-schema", json.dumps(schema)] if schema else []
        argv += [f"--model={assignment.model}"] if assignment.model else []
        argv += ["--resume", resume.session_id] if resume else []
        # `client_composed` keeps it from reading a file, or running a command, that the text names.
        message = {"role": "user", "content": assignment.prompt}
        line = json.dumps({"type": "user", "message": message, "client_composed": True})
        with gateway.serving() as port:
            room = self._furnish(assignment, gateway.token, port)
            with assignment.sandbox.start(room, argv, merge_stderr=False) as process:
                process.send(line.encode() + b"\n", last=True)
                try:
                    ending = _listen(process, assignment.watchdog, seen)
                except (Stalled, TimedOut) as error:
                    ending = cut_short(error)
        session_id = seen.get("session_id")
        if isinstance(ending, Failure):
            self.access.blame_provider(gateway, ending.message)
        if resume and session_id != resume.session_id:
            ending = Failure(
                cause=Cause.SESSION_LOST, message="Claude Code does not know the session."
            )
        transcript = (
            programs.collect(room.folder("state"), SESSION_FILE, session_id) if session_id else None
        )
        return Exchange(ending, transcript, seen.get("model"), seen.get("message_id"), ())

    def _program(self) -> str:
        if (found := shutil.which(self.name)) is None:
            raise Unavailable(f"Claude Code was not found as `{self.name}`. {INSTALL}")
        return str(Path(found).resolve())

    def _furnish(self, assignment: Assignment, token: str, port: int) -> Room:
        room, view = assignment.room, assignment.sandbox.view(assignment.room)
        if resume := assignment.resume:
            folder = room.folder(
                "state/projects/" + re.sub(r"[^A-Za-z0-9]", "-", str(view.workdir))
            )
            (folder / f"{resume.session_id}.jsonl").write_bytes(resume.data)
        own = {
            "CLAUDE_CONFIG_DIR": str(view.state),
            **self.access.claude_variables(token, port),
        }
        return replace(
            room,
            readable=[*room.readable, *programs.readable_for([self._program()], room.user_home)],
            ports=[*room.ports, port],
            variables={**room.variables, **QUIET, **own},
        )


def _listen(process: Process, watchdog: Watchdog, seen: dict[str, Any]) -> str | Failure:
    """The answer. What else the stream tells of the session goes into `seen`."""
    for event in _events(process, watchdog):
        match event:
            case {"subtype": "init", "session_id": str(session_id), "model": str(model)}:
                if programs.SESSION_ID.fullmatch(session_id):
                    seen.update(session_id=session_id, model=model[:100])
            case {"type": "assistant", "message": {"id": str(message_id)}}:
                seen["message_id"] = message_id[:100]
            case {"type": "result"}:
                process.finish(watchdog)
                return _answer(event)
    message = f"Claude Code exited with {process.exit_code} and no result. {process.stderr}"
    return Failure(cause=Cause.NO_RESULT, message=message.strip())


def _answer(result: dict[str, Any]) -> str | Failure:
    """A failed model call is a `success` too, but with `is_error`."""
    match result:
        case {"stop_reason": "refusal" | "max_tokens" as reason}:
            return Failure(cause=Cause.ERROR, message=f"The model stopped for `{reason}`.")
        case {"subtype": "success", "is_error": False, "structured_output": dict(answer)}:
            return json.dumps(answer, ensure_ascii=False)
        case {"subtype": "success", "is_error": False, "result": str(text)}:
            return text
    said = result.get("result") or result.get("errors") or result.get("subtype")
    return Failure(cause=Cause.ERROR, message=f"Claude Code failed: {said}"[:2000])


def _events(process: Process, watchdog: Watchdog) -> Iterator[Any]:
    for line in LineSplitter(limits.PROTOCOL_LINE).lines(process.chunks(watchdog)):
        with suppress(ValueError, RecursionError):
            yield json.loads(line)

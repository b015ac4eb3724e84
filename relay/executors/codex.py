"""Codex, over `codex app-server`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from relay import __version__, limits
from relay.contracts.result import Claim
from relay.contracts.values import clip
from relay.errors import TryLater, Unavailable
from relay.executors import codex_program as program
from relay.executors.app_server import AppServer, Exited, Rejected
from relay.executors.base import LOCAL_CAPABILITIES, Assignment, Report, cut_short
from relay.executors.prompt import CLAIM_SCHEMA
from relay.jobs.routing import Offer
from relay.machines.state import Cause, Failure
from relay.sandbox import toolchains
from relay.sandbox.gateway import Gateway
from relay.sandbox.process import Stalled, TimedOut
from relay.sandbox.room import SHELL, Room
from relay.settings import Settings

CAPABILITIES = (*LOCAL_CAPABILITIES, "session.resume", "structured_output")
TOOLS = Path("/run/relay-tools")  # Codex passes over a bubblewrap that lies under /tmp
MOST_WARNINGS = 10
TEXT = 8 * limits.KIB


@dataclass(frozen=True)
class Codex:
    name: str
    base_url: str
    api_key: str | None = field(repr=False)
    arguments: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, settings: Settings) -> "Codex":
        return cls(settings.codex_bin, settings.openai_base_url, settings.openai_api_key)

    def offer(self) -> Offer:
        offer = Offer(name="codex", priority=100, capabilities=CAPABILITIES)
        try:
            offer = offer.but(version=program.version(self._argv()))
        except Unavailable as error:
            return offer.but(problem=str(error))
        return (
            offer if self.api_key else offer.but(problem="Codex needs a key. Set OPENAI_API_KEY.")
        )

    def run(self, assignment: Assignment) -> Report:
        assert self.api_key
        gateway = Gateway(
            self.base_url,
            self.api_key,
            assignment.tokens_left,
            assignment.on_tokens,
            assignment.watchdog.feed,
        )
        turn, state = _Turn(assignment), assignment.room.folder("state")
        if assignment.resume:
            program.restore(state, assignment.resume)
        with gateway.serving() as port:
            room = self._furnish(assignment, gateway, port)
            argv = [*self._argv(), "app-server"]
            with assignment.sandbox.start(room, argv, merge_stderr=False) as process:
                server = AppServer(process, assignment.watchdog, turn.noise)
                try:
                    ending = turn.take(server)
                    server.close()
                except (Stalled, TimedOut) as error:
                    ending = cut_short(error)
                except Exited:
                    message = (
                        f"Codex exited with {process.exit_code} and no result. {process.stderr}"
                    )
                    ending = Failure(cause=Cause.NO_RESULT, message=message.strip())
        if isinstance(ending, Failure) and ending.cause is Cause.ERROR:
            _blame_provider(gateway.last_status, ending.message)
        transcript = program.collect(state, turn.session_id) if turn.session_id else None
        return Report(ending, transcript, turn.model, tuple(turn.warnings))

    def _argv(self) -> tuple[str, ...]:
        return (str(program.locate(self.name)), *self.arguments)

    def _furnish(self, assignment: Assignment, gateway: Gateway, port: int) -> Room:
        room, sandbox = assignment.room, assignment.sandbox
        # Codex's own sandbox blocks every socket, even those that the room lets through.
        network = room.network or bool(room.ports)
        view = sandbox.view(room)
        program.configure(room.folder("state"), view.workdir, view.home, port, network=network)
        files = [path for path in map(Path, self._argv()) if path.is_absolute() and path.is_file()]
        if sandbox.confines and (bundled := program.bundled_bubblewrap(self.name)):
            # To nest, Codex must recognise an error, and knows only its own bubblewrap's wording.
            path = {"PATH": f"{TOOLS}:{room.variables['PATH']}"}
            lent = {**room.lent, TOOLS / "bwrap": bundled}
            room = replace(room, lent=lent, variables={**room.variables, **path})
        return replace(
            room,
            readable=[*room.readable, *files, *toolchains.readable_for([], files, room.user_home)],
            ports=[*room.ports, port],
            variables={
                **room.variables,
                "CODEX_HOME": str(view.state),
                program.TOKEN_VARIABLE: gateway.token,
            },
        )


@dataclass
class _Turn:
    """One prompt, from the handshake to the terminal event."""

    assignment: Assignment
    session_id: str | None = None
    model: str | None = None
    answer: str | None = None
    warnings: list[str] = field(default_factory=list)

    def take(self, server: AppServer) -> Claim | Failure:
        try:
            server.call("initialize", {"clientInfo": {"name": "relay", "version": __version__}})
            server.notify("initialized")
            policy = self._sandbox_policy(server)
            if failure := self._open_session(server):
                return failure
            prompt = [{"type": "text", "text": self.assignment.prompt}]
            turn = {"threadId": self.session_id, "input": prompt, "outputSchema": CLAIM_SCHEMA}
            server.call("turn/start", {**turn, "sandboxPolicy": policy})
        except Rejected as error:
            return Failure(cause=Cause.ERROR, message=f"Codex refused: {error}"[:TEXT])
        return next(filter(None, map(self._observe, server.notifications())))

    def noise(self, text: str) -> None:
        self.assignment.progress("output", text)

    def _sandbox_policy(self, server: AppServer) -> dict[str, str] | None:
        """Try Codex's own sandbox. If it is broken, every command fails and Codex says nothing."""
        probe = {"command": [SHELL, "-c", ":"], "sandboxPolicy": {"type": "workspaceWrite"}}
        try:
            result = server.call("command/exec", probe)
        except Rejected as error:
            result = {"exitCode": 1, "stderr": error}
        match result:
            case {"exitCode": int(code), "stderr": said} if code:
                problem = f"Codex's own sandbox does not work here ({str(said).strip()[:500]})."
            case _:
                return None
        if not self.assignment.sandbox.confines:
            raise Unavailable(f"{problem} With no sandbox at all, Relay runs no agent.")
        self._warn(f"{problem} Relay's alone confines it.")
        network = "enabled" if self.assignment.room.network else "restricted"
        return {"type": "externalSandbox", "networkAccess": network}

    def _warn(self, text: str) -> None:
        self.warnings = [*self.warnings, text[:TEXT]][-MOST_WARNINGS:]
        self.assignment.progress("warning", text[:TEXT])

    def _open_session(self, server: AppServer) -> Failure | None:
        resume = self.assignment.resume
        options = {
            "cwd": str(self.assignment.sandbox.view(self.assignment.room).workdir),
            "sandbox": "workspace-write",
            "approvalPolicy": "never",
            "approvalsReviewer": "user",
            "model": self.assignment.model,
        }
        if resume is None:
            opened = server.call("thread/start", options)
        else:
            try:
                wanted = {"threadId": resume.session_id, "excludeTurns": True}
                opened = server.call("thread/resume", options | wanted)
            except Rejected:
                return Failure(cause=Cause.SESSION_LOST, message="Codex does not know the session.")
        match opened:
            case {"thread": {"id": str(session_id)}} if program.SESSION_ID.fullmatch(session_id):
                if resume and session_id != resume.session_id:
                    return Failure(
                        cause=Cause.SESSION_LOST, message="Codex resumed another session."
                    )
                self.session_id, self.model = (
                    session_id,
                    clip(str(opened.get("model") or ""), 100) or None,
                )
                return None
        return Failure(cause=Cause.ERROR, message="Codex opened no session.")

    def _observe(self, message: dict[str, Any]) -> Claim | Failure | None:
        progress = self.assignment.progress
        match message.get("method"), message.get("params"):
            case _, {"threadId": thread} if thread != self.session_id:
                pass  # a sub-agent's
            case "item/started", {"item": {"type": "commandExecution", "command": str(command)}}:
                progress("command", command[:TEXT])
            case "item/completed", {"item": {"type": "fileChange", "changes": list(changes)}}:
                progress(
                    "edit",
                    ", ".join(str(c.get("path")) for c in changes if isinstance(c, dict))[:TEXT],
                )
            case "item/completed", {"item": {"type": "agentMessage", "text": str(text)}}:
                self.answer = text
                progress("message", text[:TEXT])
            case "error", {"error": {"message": str(text)}}:  # not final: reconnects use it too
                self._warn(text)
            case "turn/completed", {"turn": {"status": "completed"}}:
                return self._claim()
            case "turn/completed", {"turn": {"error": {"message": str(text)}}}:
                return Failure(cause=Cause.ERROR, message=text[:TEXT])
            case "turn/completed", _:
                return Failure(cause=Cause.ERROR, message="The turn was interrupted.")
        return None

    def _claim(self) -> Claim | Failure:
        try:
            return Claim.model_validate_json((self.answer or "").encode(errors="replace"))
        except ValidationError:
            message = f"The last message is no {{status, summary, blockers}}: {self.answer or ''}"
            return Failure(cause=Cause.NO_RESULT, message=message[:TEXT])


def _blame_provider(status: int | None, message: str) -> None:
    if status in (401, 403):
        raise Unavailable(
            f"The model's server refused the key ({status}). Set a valid OPENAI_API_KEY."
        )
    if status and (status == 429 or status >= 500):
        raise TryLater(f"The model's server answered {status}: {message}")

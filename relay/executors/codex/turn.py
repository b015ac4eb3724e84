"""One turn of Codex: the requests to its app-server, and the handling of its notifications."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from relay import __version__
from relay.base.errors import Unavailable
from relay.contracts.operations import Operation, Permission, unwrapped
from relay.contracts.result import Cause, Failure
from relay.contracts.values import clip
from relay.executors import programs
from relay.executors.base import MAX_TEXT, MAX_WARNINGS, Assignment, Message, other_model_warning
from relay.executors.codex import errors, hiding, program
from relay.executors.codex.app_server import AppServer, Rejected
from relay.executors.route import NO_NESTING, LoginRoute, Route
from relay.gateway.api_errors import ApiError
from relay.gateway.model_api import MALFORMED
from relay.gateway.usage import Usage
from relay.sandbox.spec import SHELL

SANDBOX_ERROR = re.compile(r"^(bwrap:|.{0,40}\bsandbox).*", re.MULTILINE)
OWN_SANDBOX_BROKEN = "Codex's own sandbox does not work here"
CAPABILITIES = {"experimentalApi": True}  # for runtimeWorkspaceRoots
MODEL_ITEMS = ("agentMessage", "reasoning", "commandExecution", "fileChange")


@dataclass
class Turn:
    """One prompt, from the handshake to the terminal event."""

    route: Route
    settings: dict[str, Any]
    """The user's own, as keys of Codex's config.toml."""
    session_id: str | None = None
    model: str | None = None
    answer: str = ""
    message_id: str | None = None
    command_errors: list[str | None] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    edits: dict[str, tuple[str, ...]] = field(default_factory=dict)
    asked: Permission | None = None
    server_error: ApiError | None = None
    """Codex's own report of why the model's server failed the turn."""
    limit_ends: float | None = None
    """When a plan that is used up can be used again."""
    _hides_login: bool = False
    _turn_id: str | None = None
    _unread: set[str] = field(default_factory=set)
    """The ids of the messages that Codex has been sent, and has yet to take up."""
    _recorded: set[str] = field(default_factory=set)
    """Those in its history that no model call has followed. A turn can end with them there."""
    _totals: dict[str, Any] = field(default_factory=dict)

    @property
    def assignment(self) -> Assignment:
        return self.route.assignment

    def run(self, server: AppServer, schema: dict[str, Any] | None) -> str | Failure:
        self.assignment.accept_messages(lambda message: self._steer(server, message))
        try:
            client = {"name": "relay", "version": __version__}
            server.call("initialize", {"clientInfo": client, "capabilities": CAPABILITIES})
            server.notify("initialized")
            policy = self._sandbox_policy(server)
            if failure := self._open_session(server):
                return failure
            if problem := self.route.must_stop():
                return Failure(cause=Cause.ERROR, message=problem)
            prompt = [{"type": "text", "text": self.assignment.prompt}]
            turn = {"threadId": self.session_id, "input": prompt, "outputSchema": schema}
            options = {"sandboxPolicy": policy, "effort": self.assignment.effort}
            match server.call("turn/start", {**turn, **options}):
                case {"turn": {"id": str(turn_id)}}:
                    self._turn_id = turn_id
        except Rejected as error:
            return Failure(cause=Cause.ERROR, message=f"Codex refused: {error}"[:MAX_TEXT])
        return next(e for e in map(self._observe, server.notifications()) if e is not None)

    def _steer(self, server: AppServer, message: Message) -> bool:
        """Codex refuses this if the turn has just ended. The message then stays unread."""
        if self._turn_id is None:
            return False
        turn = {"threadId": self.session_id, "expectedTurnId": self._turn_id}
        server.request("turn/steer", {**turn, "input": [{"type": "text", "text": message.text}]})
        self._unread.add(message.id)
        return True

    def show_output(self, text: str) -> None:
        self.assignment.note("output", text)

    def approve(self, request: dict[str, Any]) -> str:
        """Answer Codex's request to run a command or make an edit.

        Without its own sandbox it asks before each, and gives a reason only if it wants more.
        """
        if self.asked:
            return "cancel"
        reason = str(request.get("reason") or "")
        routine = self._runs_as_checks and not reason
        operation = Operation(text="", reason=reason, workdir=self._workdir, routine=routine)
        if isinstance(command := request.get("command"), str):
            operation = operation.but(text=unwrapped(command), is_command=True)
        else:
            paths = self.edits.get(str(request.get("itemId")), ())
            operation = operation.but(text=f"edit {', '.join(paths)}", paths=paths)
        answer = self.assignment.permit(operation.but(confined=self.assignment.sandbox.confines))
        if isinstance(answer, Permission):
            self.asked = answer
            return "cancel"
        return "accept" if answer else "decline"

    @property
    def _workdir(self) -> str:
        return str(self.assignment.sandbox.view(self.assignment.sandbox_spec).workdir)

    @property
    def _runs_as_checks(self) -> bool:
        """Whether commands may do all that checks may.

        Codex's usual sandbox forbids even local sockets, which asyncio needs, and writing to .git.
        """
        return self.assignment.sandbox.confines and not self.assignment.read_only

    def _sandbox_policy(self, server: AppServer) -> dict[str, str] | None:
        """None for Codex's own sandbox, or a policy that leaves confinement to Relay's.

        Its own is tried first: when it is broken, every command fails with no report from Codex.
        """
        network = "enabled" if program.needs_sockets(self.assignment.sandbox_spec) else "restricted"
        external = {"type": "externalSandbox", "networkAccess": network}
        sandbox = self.assignment.sandbox
        if isinstance(route := self.route, LoginRoute):
            command = [SHELL, "-c", 'test ! -r "$0"', str(route.file)]
            probe: dict[str, Any] = {"command": command, "permissionProfile": hiding.PROFILE}
            if not (reason := _sandbox_problem(server, probe) if sandbox.nests else NO_NESTING):
                self._hides_login = True
                return None
            self._warn(route.login.exposure(reason))
        if self._runs_as_checks or not sandbox.nests:
            return external
        probe = {"command": [SHELL, "-c", ":"], "sandboxPolicy": {"type": "readOnly"}}
        if not (problem := _sandbox_problem(server, probe)):
            return None
        if not sandbox.confines:
            raise Unavailable(f"{problem}. With no sandbox at all, Relay runs no agent.")
        self._warn(f"{problem}. Relay's alone confines it.")
        return external

    def _warn(self, text: str) -> None:
        self.warnings = [*self.warnings, self.route.redact(text)[:MAX_TEXT]][-MAX_WARNINGS:]
        self.assignment.note("warning", text)

    def _open_session(self, server: AppServer) -> Failure | None:
        resume = self.assignment.resume
        asks = "untrusted" if self._runs_as_checks else "on-request"
        mode = "read-only" if self.assignment.read_only else "workspace-write"
        options = {
            "cwd": self._workdir,
            # Naming a `sandbox` would silently take the place of the profile.
            **({"permissions": hiding.PROFILE} if self._hides_login else {"sandbox": mode}),
            "approvalPolicy": "never" if self.assignment.read_only else asks,
            "approvalsReviewer": "user",
            "model": self.assignment.model or self.settings.get("model"),
            "config": self.settings,
        }
        if resume is None:
            opened = server.call("thread/start", options)
        else:
            # A session remembers where it may write. On this runner those folders may not exist,
            # and then Codex's sandbox fails every command.
            sandbox_spec = self.assignment.sandbox_spec
            more = programs.writable_roots(sandbox_spec, self.assignment.sandbox.view(sandbox_spec))
            roots = {"runtimeWorkspaceRoots": [self._workdir, *more]}
            try:
                wanted = {"threadId": resume.session_id, "excludeTurns": True, **roots}
                opened = server.call("thread/resume", options | wanted)
            except Rejected:
                return Failure(cause=Cause.SESSION_LOST, message="Codex does not know the session.")
        match opened:
            case {"thread": {"id": str(session_id)}} if programs.SESSION_ID.fullmatch(session_id):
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

    def _observe(self, message: dict[str, Any]) -> str | Failure | None:
        note = self.assignment.note
        if message.get("method") in ("item/started", "error") and (spent := self.route.must_stop()):
            return Failure(cause=Cause.ERROR, message=spent)
        self._follow_messages(message)
        match message.get("method"), message.get("params"):
            case "thread/tokenUsage/updated", {"tokenUsage": dict(usage), **ids}:
                self._charge(str(ids.get("threadId")), ids.get("turnId"), usage)
            case "account/rateLimits/updated", {"rateLimits": dict(windows)}:
                self.limit_ends = errors.limit_ends(windows)
            case "item/started", {"item": {"type": "commandExecution", "command": str(command)}}:
                note("command", unwrapped(command))
            case "item/completed", {"item": {"type": "commandExecution"} as item}:
                self._command_ended(str(item.get("aggregatedOutput") or ""), item.get("exitCode"))
            case "item/started", {"item": {"type": "fileChange", "changes": list(changes)} as item}:
                self.edits[str(item.get("id"))] = _paths(changes)
            case "item/completed", {
                "item": {"type": "fileChange", "changes": list(changes)} as item
            }:
                self.edits.pop(str(item.get("id")), None)
                if item.get("status") != "declined":
                    note("edit", ", ".join(_paths(changes)))
            case _, {"threadId": thread} if thread != self.session_id:
                pass  # of a subagent, only the commands and edits count
            case "item/completed", {"item": {"type": "agentMessage", "text": str(text)} as item}:
                self.answer, self.message_id = text, str(item.get("id") or "")[:100] or None
                note("message", text)
            case "model/rerouted", {"toModel": str(model)} if clip(model, 100) != self.model:
                self._warn(other_model_warning(self.model, clip(model, 100)))
                self.model = clip(model, 100)
            case "error", {"error": {"message": str(text)}}:  # not final: reconnects use it too
                self._warn(text)
            case "turn/completed", {"turn": {"status": "completed"}}:
                return self.answer
            case "turn/completed", {"turn": {"error": {"message": str(text)} as error}}:
                self.server_error = errors.server_error(error)
                return Failure(cause=Cause.ERROR, message=text[:MAX_TEXT])
            case "turn/completed", _:
                return Failure(cause=Cause.ERROR, message="The turn was interrupted.")
        return None

    def _follow_messages(self, message: dict[str, Any]) -> None:
        """A message is read once Codex has recorded it, and the model has gone on after that."""
        match message.get("method"), message.get("params"):
            case _, {"threadId": thread} if thread != self.session_id:
                pass
            case "item/completed", {"item": {"type": "userMessage", "content": content}}:
                self._recorded |= {each for each in self._unread if each in str(content)}
                self._unread -= self._recorded
            case "item/started", {"item": {"type": kind}} if kind in MODEL_ITEMS:
                while self._recorded:
                    self.assignment.on_message_read(self._recorded.pop())

    def _charge(self, thread: str, turn_id: object, usage: dict[str, Any]) -> None:
        """Codex repeats a thread's last report when it resumes, and with news of rate limits."""
        total = usage.get("total")
        is_new, self._totals[thread] = total != self._totals.get(thread), total
        is_old = thread == self.session_id and turn_id != self._turn_id
        if is_new and not is_old:
            with suppress(*MALFORMED):
                self.route.charge(_usage(usage["last"], self.model))

    def _command_ended(self, output: str, exit_code: object) -> None:
        self.assignment.record_text(output)
        if exit_code:
            self.assignment.record_text(f"Exit code {exit_code}")
        said = SANDBOX_ERROR.search(output[:MAX_TEXT])
        self.command_errors.append(said[0] if said and exit_code != 0 else None)


def _sandbox_problem(server: AppServer, probe: dict[str, Any]) -> str | None:
    """Run a command in Codex's own sandbox. Returns why it failed, if it did."""
    try:
        result = server.call("command/exec", probe)
    except Rejected as error:
        result = {"exitCode": 1, "stderr": error}
    match result:
        case {"exitCode": 0}:
            return None
        case {"stderr": said}:
            return f"{OWN_SANDBOX_BROKEN} ({str(said).strip()[:500]})"
    return OWN_SANDBOX_BROKEN


def _usage(call: dict[str, Any], model: str | None) -> Usage:
    """Codex's count of the input includes what was read from the cache and written to it."""
    read, written = int(call["cachedInputTokens"]), int(call.get("cacheWriteInputTokens", 0))
    uncached = max(0, int(call["inputTokens"]) - read - written)
    return Usage(model, uncached, read, written, int(call["outputTokens"]))


def _paths(changes: list[Any]) -> tuple[str, ...]:
    """The paths that an edit touches, with the targets of moves."""
    found = []
    for change in filter(lambda change: isinstance(change, dict), changes):
        kind = change.get("kind")
        found += [change.get("path"), kind.get("move_path") if isinstance(kind, dict) else None]
    return tuple(str(path) for path in found if path)

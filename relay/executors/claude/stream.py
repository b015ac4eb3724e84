"""One turn of Claude Code's stream, from the prompt to the result."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relay.base import limits
from relay.contracts.operations import Operation, Permission
from relay.contracts.result import Cause, Failure
from relay.executors.base import Assignment, Message, other_model_warning
from relay.executors.claude import errors
from relay.executors.claude.usage import Calls
from relay.executors.programs import SESSION_ID
from relay.executors.route import Route
from relay.gateway.api_errors import ApiError
from relay.sandbox.process import LineSplitter, Process

READING_TOOLS = ("Read", "Grep", "Glob")
FILE_TOOLS = (*READING_TOOLS, "Edit", "Write", "NotebookEdit")
# What these lead to is asked for in turn.
INDIRECT_TOOLS = ("Skill", "Agent")
DECLINED = "This project does not allow that. Find another way, or say that you are blocked."
ASKING_A_PERSON = "A person is being asked. You will be told the answer."
LOST = Failure(cause=Cause.SESSION_LOST, message="Claude Code does not know the session.")


@dataclass
class Turn:
    route: Route
    session_id: str | None = None
    model: str | None = None
    """The one that answered last or, until then, the one that was asked for."""
    warnings: list[str] = field(default_factory=list)
    message_id: str | None = None
    asked: Permission | None = None
    commands: set[str] = field(default_factory=set)
    """The ids of the commands that have yet to end."""
    server_error: ApiError | None = None
    """Claude Code's own report of why the model's server failed the turn."""
    limit_ends: float | None = None
    """When a plan that is used up can be used again."""
    _error_name: str | None = None
    _unread: set[str] = field(default_factory=set)
    """The ids of the messages that it has been sent, and has yet to take up."""
    _calls: Calls = field(default_factory=Calls)

    @property
    def assignment(self) -> Assignment:
        return self.route.assignment

    def run(self, process: Process) -> str | Failure:
        """Send the prompt, answer permission requests, and return the last message."""
        watchdog = self.assignment.watchdog
        if spent := self.route.must_stop():
            process.finish(watchdog)  # it may hold its login's lock already
            return Failure(cause=Cause.ERROR, message=spent)
        _say(process, self.assignment.prompt)
        self.assignment.accept_messages(lambda message: self._steer(process, message))
        for line in LineSplitter(limits.PROTOCOL_LINE).lines(process.chunks(watchdog)):
            try:
                event = json.loads(line)
            except (ValueError, RecursionError):
                self.assignment.note("output", line.decode(errors="replace"))
                continue
            if spent := self._calls.charge(event, self.route):
                return Failure(cause=Cause.ERROR, message=spent)
            ending = self._observe(process, event)
            # For a message that missed the last step, it begins another turn by itself.
            goes_on = self._unread and isinstance(ending, str) and not self.asked
            if ending is not None and not goes_on:
                if ending is not LOST:
                    process.finish(watchdog)
                return ending
        said = f"Claude Code exited with {process.exit_code} and no result. {process.stderr}"
        return Failure(cause=Cause.NO_RESULT, message=said.strip())

    def _steer(self, process: Process, message: Message) -> bool:
        """Until it has begun the turn, it might join the message to the prompt."""
        if self.session_id is None:
            return False
        _say(process, message.text, uuid=message.id)
        self._unread.add(message.id)
        return True

    def _observe(self, process: Process, event: Any) -> str | Failure | None:
        resume = self.assignment.resume
        match event:
            case {"subtype": "init", "session_id": str(session_id), "model": str(model)}:
                if resume and session_id != resume.session_id:
                    return LOST
                if SESSION_ID.fullmatch(session_id):
                    self.session_id, self.model = session_id, model[:100]
            case {"type": "assistant", "message": {"id": str(message_id), "content": list(blocks)}}:
                self.message_id, self._error_name = message_id[:100], str(event.get("error"))
                self._note_model(event)
                for block in blocks:
                    self._show(block)
            case {"subtype": "model_fallback", "original_model": asked, "fallback_model": used}:
                self.warnings.append(other_model_warning(str(asked)[:100], str(used)[:100]))
                self.assignment.note("warning", self.warnings[-1])
            case {"type": "user", "isReplay": True, "uuid": str(read)} if read in self._unread:
                self._unread.remove(read)
                self.assignment.on_message_read(read)
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    self._record_result(block)
            case {"type": "control_request", "request_id": number, "request": dict(request)}:
                response = {"request_id": number, **self._respond(request)}
                _send(process, type="control_response", response=response)
            case {"rate_limit_info": {"status": "rejected", "resetsAt": int(moment)}}:
                self.limit_ends = moment
            case {"type": "result"}:
                self.server_error = errors.server_error(event, self._error_name)
                return LOST if resume and self.session_id is None else _answer(event)
        return None

    def _note_model(self, event: dict[str, Any]) -> None:
        """A subagent has its own model, and `<synthetic>` marks a message that no model wrote."""
        model = event["message"].get("model")
        if (
            isinstance(model, str)
            and model != "<synthetic>"
            and not event.get("parent_tool_use_id")
        ):
            self.model = model[:100]

    def _show(self, block: Any) -> None:
        match block:
            case {"type": "text", "text": str(text)}:
                self.assignment.note("message", text)
            case {"name": "Bash", "input": {"command": str(command)}}:
                self.commands.add(str(block.get("id")))
                self.assignment.note("command", command)
            case {"name": "Edit" | "Write", "input": {"file_path": str(path)}}:
                self.assignment.note("edit", path)
            case {"name": "NotebookEdit", "input": {"notebook_path": str(path)}}:
                self.assignment.note("edit", path)
            case {"name": "StructuredOutput", "input": dict(answer)}:
                self.assignment.record_text(json.dumps(answer, ensure_ascii=False))

    def _record_result(self, block: Any) -> None:
        match block:
            case {"tool_use_id": str(call), "content": str(text)} if call in self.commands:
                self.commands.remove(call)
                self.assignment.record_text(text)

    def _respond(self, request: dict[str, Any]) -> dict[str, Any]:
        if request.get("subtype") != "can_use_tool":
            return {"subtype": "error", "error": "No one is here to answer."}
        answer = self.asked or self.assignment.permit(self._operation(request))
        if isinstance(answer, Permission):
            self.asked = answer
            verdict = {"behavior": "deny", "message": ASKING_A_PERSON, "interrupt": True}
        elif answer:
            verdict = {"behavior": "allow", "updatedInput": request.get("input")}
        else:
            verdict = {"behavior": "deny", "message": DECLINED}
        return {"subtype": "success", "response": verdict}

    def _operation(self, request: dict[str, Any]) -> Operation:
        sandbox, tool = self.assignment.sandbox, request.get("tool_name")
        view = sandbox.view(self.assignment.sandbox_spec)
        place = Operation(
            text=f"{tool} {json.dumps(request.get('input'), sort_keys=True)}",
            workdir=str(view.workdir),
            confined=sandbox.confines,
        )
        match given := request.get("input", {}):
            case {"command": str(command)} if tool == "Bash":
                reason = str(given.get("description") or "")
                return place.but(text=command, reason=reason, is_command=True, routine=True)
            case {"host": str(host)} if tool == "SandboxNetworkAccess":
                return place.but(text=f"connect to {host}", host=host, routine=True)
            case {"file_path": str(path)} | {"path": str(path)} | {"notebook_path": str(path)} if (
                tool in FILE_TOOLS
            ):
                private = Path(os.path.normpath(path)).is_relative_to(view.home)  # holds its skills
                routine = sandbox.confines or (private and tool in READING_TOOLS)
                return place.but(text=f"{tool} {path}", paths=(path,), routine=routine)
        return place.but(
            routine=tool in INDIRECT_TOOLS or (sandbox.confines and tool in FILE_TOOLS)
        )


def _say(process: Process, text: str, **more: str) -> None:
    """`client_composed` keeps it from reading a file, or running a command, that the text names."""
    message = {"role": "user", "content": text}
    _send(process, type="user", message=message, client_composed=True, **more)


def _send(process: Process, **message: Any) -> None:
    process.send(json.dumps(message).encode() + b"\n")


def _answer(result: dict[str, Any]) -> str | Failure:
    """Read the `result` event. A failed model call is a `success` too, but with `is_error`."""
    match result:
        case {"stop_reason": "refusal" | "max_tokens" as reason}:
            return Failure(cause=Cause.ERROR, message=f"The model stopped for `{reason}`.")
        case {"subtype": "success", "is_error": False, "structured_output": dict(answer)}:
            return json.dumps(answer, ensure_ascii=False)
        case {"subtype": "success", "is_error": False, "result": str(text)}:
            return text
    said = result.get("result") or result.get("errors") or result.get("subtype")
    return Failure(cause=Cause.ERROR, message=f"Claude Code failed: {said}"[:2000])

"""Relay's side of the protocol: it shows the agent's progress, and answers its requests."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from acp import schema

from relay.base import limits
from relay.contracts.operations import Permission
from relay.contracts.values import clip, tail
from relay.executors.acp.session import Session
from relay.executors.acp.tool_calls import EDITS, Report, ToolCall
from relay.executors.base import Assignment

# `allow_always` would stop the agent from asking, so it is taken only if there is no other way.
OPTION_KINDS = {True: ("allow_once", "allow_always"), False: ("reject_once", "reject_always")}
REMEMBERED = 1000
"""Characters of a command, or of its output, in the session's history."""


@dataclass
class Client:
    """It has no methods for files or terminals, which would act outside the sandbox."""

    assignment: Assignment
    session: Session
    workdir: str
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    """Set to cancel the turn."""
    prompted: bool = False
    """Until then, updates only replay a loaded session."""
    has_answered: bool = False
    """The agent has acted on a prompt, so its session holds that prompt."""
    asked: Permission | None = None
    declined: bool = False
    """The last request for permission was refused, and nothing has been said since."""
    _message: bytearray = field(default_factory=bytearray)
    _calls: dict[str, ToolCall] = field(default_factory=dict)

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        if not self.prompted:
            return
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if text:
                self.has_answered, self.declined = True, False
                self._message += text.encode(errors="replace")
                del self._message[: -limits.OUTPUT]
            case schema.ToolCallStart() | schema.ToolCallProgress():
                call = self._track(update)
                if call.has_ended:
                    self._show_result(self._calls.pop(update.tool_call_id))
                elif call.status == "in_progress" and call.stated_command:
                    self._show_command(call)

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        call = self._track(tool_call)
        self._show_command(call)
        operation = call.operation(self.workdir)
        answer = None if self.stopping.is_set() else self.assignment.permit(operation)
        if isinstance(answer, Permission):
            self.asked = answer
            self.stopping.set()
        elif answer is not None:
            self.declined = not answer
            for kind in OPTION_KINDS[answer]:
                if option := next((each for each in options if each.kind == kind), None):
                    chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                    return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def end_message(self) -> str:
        """Show and return what the agent has said since its last tool call."""
        text = self._message.decode(errors="replace").strip()
        self._message.clear()
        if text:
            self.assignment.note("message", text)
            self.session.add("You said", text)
        return text

    def _track(self, report: Report) -> ToolCall:
        self.has_answered = True
        if not isinstance(report, schema.ToolCallProgress):
            self.end_message()
        call = self._calls.setdefault(report.tool_call_id, ToolCall())
        call.update(report)
        return call

    def _show_command(self, call: ToolCall) -> None:
        if (command := call.command) and not call.shown:
            call.shown = True
            self.assignment.note("command", command)
            self.session.add("You issued", clip(command, REMEMBERED))

    def _show_result(self, call: ToolCall) -> None:
        if call.command:
            self._show_command(call)
            self.assignment.record_text(call.output)
            self.session.add(f"It {call.status}", tail(call.output, REMEMBERED))
        elif call.kind in EDITS and call.status == "completed":
            paths = ", ".join(call.paths) or call.title
            self.assignment.note("edit", paths)
            self.session.add("You edited", clip(paths, REMEMBERED))

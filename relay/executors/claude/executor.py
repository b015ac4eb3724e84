"""Claude Code, over stream-json in both directions."""

import json
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.contracts.result import Cause, Failure
from relay.engine.routing import Offer
from relay.executors import programs
from relay.executors.access import Access
from relay.executors.base import AGENT_CAPABILITIES, Assignment, Exchange, Report, cut_short
from relay.executors.claim import claim_schema
from relay.executors.claude.stream import Turn
from relay.sandbox.process import Stalled, TimedOut
from relay.sandbox.spec import SHELL, SandboxSpec

INSTALL = "Install it (`npm install -g @anthropic-ai/claude-code`), or set RELAY_CLAUDE_BIN."
SESSION_FILE = "projects/*/{}.jsonl"
OPTIONS = (
    *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    # Otherwise it runs the hooks and MCP servers that files in its folder name.
    *("--setting-sources", "", "--strict-mcp-config"),
)
READING = ("--tools", "Read,Grep,Glob")
WORKING = (
    *("--tools", "Read,Grep,Glob,Bash,Edit,Write"),
    *("--permission-mode", "manual", "--permission-prompt-tool", "stdio"),
)
OWN_SANDBOX = {
    "enabled": True,
    "autoAllowBashIfSandboxed": False,
    "allowUnsandboxedCommands": False,
}
SANDBOX_DISABLED = re.compile(r"Sandbox disabled: ([^·\n]{1,300})")
VARIABLES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",  # Relay retries, without holding a worker
    "SHELL": SHELL,
}


@dataclass(frozen=True)
class Claude:
    name: str
    access: Access

    @classmethod
    def from_settings(cls, settings: Settings) -> "Claude":
        return cls(settings.claude_bin, Access.for_claude(settings))

    def offer(self) -> Offer:
        offer = Offer(
            name="claude", priority=90, capabilities=AGENT_CAPABILITIES, access=self.access.kind
        )
        try:
            version = programs.version((self._program(),), INSTALL).partition(" ")[0]
        except Unavailable as error:
            return offer.but(problem=str(error))
        return offer.but(version=version, problem=self.access.problem)

    def run(self, assignment: Assignment) -> Report:
        return self.converse(assignment, claim_schema()).report()

    def converse(self, assignment: Assignment, schema: dict[str, Any] | None) -> Exchange:
        gateway, turn = self.access.gateway(assignment), Turn(assignment)
        argv = [self._program(), *_arguments(assignment, schema)]
        with gateway.serving() as port:
            sandbox_spec = self._furnish(assignment, gateway.token, port)
            with assignment.sandbox.start(sandbox_spec, argv, merge_stderr=False) as process:
                try:
                    ending = turn.take(process)
                except (Stalled, TimedOut) as error:
                    ending = cut_short(error)
        state, session_id = sandbox_spec.folder("state"), turn.session_id
        transcript = programs.collect(state, SESSION_FILE, session_id) if session_id else None
        if isinstance(ending, Failure) and ending.cause is Cause.ERROR and not turn.asked:
            assignment.salvage(transcript)
            gateway.blame_provider(ending.message)
        warnings = tuple(
            f"Claude Code ran its commands with no sandbox at all ({cause.strip()})."
            for cause in SANDBOX_DISABLED.findall(process.stderr)[:1]
        )
        for warning in warnings:
            assignment.progress("warning", warning)
        return Exchange(turn.asked or ending, transcript, turn.model, turn.message_id, warnings)

    def _program(self) -> str:
        if (found := shutil.which(self.name)) is None:
            raise Unavailable(f"Claude Code was not found as `{self.name}`. {INSTALL}")
        return str(Path(found).resolve())

    def _furnish(self, assignment: Assignment, token: str, port: int) -> SandboxSpec:
        sandbox_spec, view = (
            assignment.sandbox_spec,
            assignment.sandbox.view(assignment.sandbox_spec),
        )
        if resume := assignment.resume:
            slug = re.sub(r"[^A-Za-z0-9]", "-", str(view.workdir))[:200]
            file = sandbox_spec.folder(f"state/projects/{slug}") / f"{resume.session_id}.jsonl"
            file.write_bytes(resume.data)
        own = {"CLAUDE_CONFIG_DIR": str(view.state), **self.access.claude_variables(token, port)}
        return replace(
            sandbox_spec,
            readable=[
                *sandbox_spec.readable,
                *programs.readable_for([self._program()], sandbox_spec.user_home),
            ],
            ports=[*sandbox_spec.ports, port],
            variables={**sandbox_spec.variables, **VARIABLES, **own},
        )


def _arguments(assignment: Assignment, schema: dict[str, Any] | None) -> list[str]:
    # Left to itself, it runs commands that it finds harmless without asking.
    settings: dict[str, Any] = {"permissions": {"ask": ["Bash"]}}
    if not assignment.sandbox.confines:
        home = str(assignment.sandbox.view(assignment.sandbox_spec).home)
        settings["sandbox"] = {**OWN_SANDBOX, "filesystem": {"allowWrite": [home]}}
    return [
        *OPTIONS,
        *(READING if assignment.read_only else (*WORKING, "--settings", json.dumps(settings))),
        *(["--json-schema", json.dumps(schema)] if schema else []),
        *([f"--model={assignment.model}"] if assignment.model else []),
        *(["--resume", assignment.resume.session_id] if assignment.resume else []),
    ]

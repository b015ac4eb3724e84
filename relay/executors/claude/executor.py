"""Runs Claude Code, with stream-json on its stdin and stdout."""

import json
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from relay.base.errors import Unavailable
from relay.contracts.result import Cause, Failure
from relay.executors import programs
from relay.executors.access import Access
from relay.executors.base import Assignment, Report, TurnResult, timeout_failure
from relay.executors.claim import claim_schema
from relay.executors.claude import TOKEN_VARIABLE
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
READ_ONLY_OPTIONS = ("--tools", "Read,Grep,Glob")
READ_WRITE_OPTIONS = (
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
    binary: str
    """The program's name or path."""
    access: Access

    def version(self) -> str:
        return programs.version((self._program(),), INSTALL).partition(" ")[0]

    def run(self, assignment: Assignment) -> Report:
        return self.run_turn(assignment, claim_schema()).report()

    def run_turn(self, assignment: Assignment, schema: dict[str, Any] | None) -> TurnResult:
        gateway, turn = self.access.gateway(assignment), Turn(assignment)
        argv = [self._program(), *_arguments(assignment, schema)]
        with gateway.serving() as port:
            sandbox_spec = self._prepare_sandbox(assignment, gateway.token, port)
            with assignment.sandbox.start(sandbox_spec, argv, merge_stderr=False) as process:
                try:
                    ending = turn.run(process)
                except (Stalled, TimedOut) as error:
                    ending = timeout_failure(error)
        state, session_id = sandbox_spec.folder("state"), turn.session_id
        transcript = (
            programs.read_transcript(state, SESSION_FILE, session_id) if session_id else None
        )
        if isinstance(ending, Failure) and ending.cause is Cause.ERROR and not turn.asked:
            assignment.save_session(transcript)
            gateway.raise_if_server_failed(ending.message)
        warnings = tuple(
            f"Claude Code ran its commands with no sandbox at all ({cause.strip()})."
            for cause in SANDBOX_DISABLED.findall(process.stderr)[:1]
        )
        for warning in warnings:
            assignment.progress("warning", warning)
        return TurnResult(turn.asked or ending, transcript, turn.model, turn.message_id, warnings)

    def _program(self) -> str:
        if (found := shutil.which(self.binary)) is None:
            raise Unavailable(f"Claude Code was not found as `{self.binary}`. {INSTALL}")
        return str(Path(found).resolve())

    def _prepare_sandbox(self, assignment: Assignment, token: str, port: int) -> SandboxSpec:
        """Restore the session, and add the program and the gateway to the sandbox."""
        sandbox_spec = assignment.sandbox_spec
        view = assignment.sandbox.view(sandbox_spec)
        if resume := assignment.resume:
            slug = re.sub(r"[^A-Za-z0-9]", "-", str(view.workdir))[:200]
            file = sandbox_spec.folder(f"state/projects/{slug}") / f"{resume.session_id}.jsonl"
            file.write_bytes(resume.data)
        own = {"CLAUDE_CONFIG_DIR": str(view.state), **self._gateway_variables(token, port)}
        return replace(
            programs.with_program(sandbox_spec, [self._program()]),
            ports=[*sandbox_spec.ports, port],
            variables={**sandbox_spec.variables, **VARIABLES, **own},
        )

    def _gateway_variables(self, token: str, port: int) -> dict[str, str]:
        """For a login, the gateway's token is passed as one: a subscriber's calls differ."""
        variables = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}"}
        if self.access.login is None:
            return {**variables, "ANTHROPIC_API_KEY": token}
        if (tokens := self.access.login.tokens()) and tokens.plan:
            variables["CLAUDE_CODE_SUBSCRIPTION_TYPE"] = tokens.plan  # decides the default model
        return {**variables, TOKEN_VARIABLE: token}


def _arguments(assignment: Assignment, schema: dict[str, Any] | None) -> list[str]:
    # Left to itself, it runs commands that it finds harmless without asking.
    settings: dict[str, Any] = {"permissions": {"ask": ["Bash"]}}
    if not assignment.sandbox.confines:
        home = str(assignment.sandbox.view(assignment.sandbox_spec).home)
        settings["sandbox"] = {**OWN_SANDBOX, "filesystem": {"allowWrite": [home]}}
    return [
        *OPTIONS,
        *(
            READ_ONLY_OPTIONS
            if assignment.read_only
            else (*READ_WRITE_OPTIONS, "--settings", json.dumps(settings))
        ),
        *(["--json-schema", json.dumps(schema)] if schema else []),
        *([f"--model={assignment.model}"] if assignment.model else []),
        *([f"--effort={assignment.effort}"] if assignment.effort else []),
        *(["--resume", assignment.resume.session_id] if assignment.resume else []),
    ]

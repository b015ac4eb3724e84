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
from relay.executors.base import MAX_WARNINGS, Assignment, Report, TurnResult, timeout_failure
from relay.executors.claim import claim_schema
from relay.executors.claude import TOKEN_VARIABLE, user_setup
from relay.executors.claude.stream import Turn
from relay.executors.user_setup import Carrier, UserSetup
from relay.sandbox.process import Stalled, TimedOut
from relay.sandbox.spec import SHELL, SandboxSpec

INSTALL = "Install it (`npm install -g @anthropic-ai/claude-code`), or set RELAY_CLAUDE_BIN."
OLDEST = (2, 1, 286)  # that is known to have --project-config-root
SESSION_FILE = "projects/*/{}.jsonl"
OPTIONS = (
    *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    "--strict-mcp-config",
)
READ_ONLY_OPTIONS = ("--tools", "Read,Grep,Glob", "--setting-sources", "user")
READ_WRITE_OPTIONS = (
    *("--tools", "Read,Grep,Glob,Bash,Edit,Write,NotebookEdit,Skill,Agent"),
    *("--permission-mode", "manual", "--permission-prompt-tool", "stdio"),
    *("--setting-sources", "user,project,local"),
)
SETTINGS = {
    # Otherwise it runs commands that it finds harmless, or that a skill allows, without asking.
    "permissions": {"ask": ["Bash", "Edit", "Write", "NotebookEdit"]},
    # Skills and subagents can have hooks, and commands that run when they are loaded.
    "disableAllHooks": True,
    "disableSkillShellExecution": True,
    "autoMemoryEnabled": False,  # what it noted would be thrown away
}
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
    "CLAUDE_CODE_MAX_RETRIES": "2",  # after these Relay retries, without holding a worker
    # Otherwise a slow command or a subagent goes on behind a result that looks final.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "SHELL": SHELL,
}


@dataclass(frozen=True)
class Claude:
    binary: str
    """The program's name or path."""
    access: Access
    user: UserSetup

    def version(self) -> str:
        found = programs.version((self._program(),), INSTALL).partition(" ")[0]
        if (numbers := tuple(map(int, re.findall(r"\d+", found)))) and numbers < OLDEST:
            needed = ".".join(map(str, OLDEST))
            raise Unavailable(f"Claude Code {found} is older than {needed}. Run `claude update`.")
        return found

    def run(self, assignment: Assignment) -> Report:
        return self.run_turn(assignment, claim_schema()).report()

    def run_turn(self, assignment: Assignment, schema: dict[str, Any] | None) -> TurnResult:
        gateway, turn = self.access.gateway(assignment), Turn(assignment)
        argv = [self._program(), *_arguments(assignment, schema)]
        carrier = Carrier(assignment)
        with gateway.serving() as port:
            sandbox_spec = self._prepare_sandbox(carrier, gateway.token, port)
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
        for cause in SANDBOX_DISABLED.findall(process.stderr)[:1]:
            carrier.warn(f"Claude Code ran its commands with no sandbox at all ({cause.strip()}).")
        warnings = (*carrier.warnings, *turn.warnings)[-MAX_WARNINGS:]
        return TurnResult(turn.asked or ending, transcript, turn.model, turn.message_id, warnings)

    def _program(self) -> str:
        if (found := shutil.which(self.binary)) is None:
            raise Unavailable(f"Claude Code was not found as `{self.binary}`. {INSTALL}")
        return str(Path(found).resolve())

    def _prepare_sandbox(self, carrier: Carrier, token: str, port: int) -> SandboxSpec:
        """Restore the session, and add the program, its setup and the gateway to the sandbox."""
        of_user = user_setup.carry(self.user, self.access, carrier)
        assignment, sandbox_spec, view = carrier.assignment, carrier.sandbox_spec, carrier.view
        if resume := assignment.resume:
            slug = re.sub(r"[^A-Za-z0-9]", "-", str(view.workdir))[:200]
            file = sandbox_spec.folder(f"state/projects/{slug}") / f"{resume.session_id}.jsonl"
            file.write_bytes(resume.data)
        own = {"CLAUDE_CONFIG_DIR": str(view.state), **self._gateway_variables(token, port)}
        # A project's tests would take the gateway for Anthropic, which its checks cannot do.
        carrier.write(view.state / "commands.sh", f"unset {' '.join(own)}\n")
        milliseconds = str(round(assignment.command_seconds * 1000))
        own |= {
            "CLAUDE_ENV_FILE": str(view.state / "commands.sh"),
            **dict.fromkeys(("BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_TIMEOUT_MS"), milliseconds),
        }
        return replace(
            programs.with_program(sandbox_spec, [self._program()]),
            ports=[*sandbox_spec.ports, port],
            variables={**sandbox_spec.variables, **of_user, **VARIABLES, **own},
        )

    def _gateway_variables(self, token: str, port: int) -> dict[str, str]:
        """For a login, the gateway's token is passed as one: a subscriber's calls differ."""
        variables = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}"}
        if self.access.login is None:
            return {**variables, "ANTHROPIC_API_KEY": token}
        if (tokens := self.access.login.tokens()) and tokens.plan:
            variables["CLAUDE_CODE_SUBSCRIPTION_TYPE"] = tokens.plan  # decides the default model
        return {**variables, TOKEN_VARIABLE: token}


def _read_write_options(assignment: Assignment) -> list[str]:
    view, settings = assignment.sandbox.view(assignment.sandbox_spec), dict[str, Any](SETTINGS)
    if not assignment.sandbox.confines:
        writable = programs.writable_roots(assignment.sandbox_spec, view)
        settings["sandbox"] = {**OWN_SANDBOX, "filesystem": {"allowWrite": writable}}
        # The copy lies below the real home, whose files it would load a second time.
        settings["claudeMdExcludes"] = [f"{Path.home()}/.claude/**"]
    return [
        *READ_WRITE_OPTIONS,
        *("--settings", json.dumps(settings)),
        # It takes CLAUDE.md and rules from the copy, but the rest of `.claude` from here.
        *("--project-config-root", str(view.state / user_setup.PROJECT)),
    ]


def _arguments(assignment: Assignment, schema: dict[str, Any] | None) -> list[str]:
    return [
        *OPTIONS,
        *(READ_ONLY_OPTIONS if assignment.read_only else _read_write_options(assignment)),
        *(["--json-schema", json.dumps(schema)] if schema else []),
        *([f"--model={assignment.model}"] if assignment.model else []),
        *([f"--effort={assignment.effort}"] if assignment.effort else []),
        *(["--resume", assignment.resume.session_id] if assignment.resume else []),
    ]

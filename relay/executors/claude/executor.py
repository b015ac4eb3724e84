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
from relay.executors.base import (
    MAX_WARNINGS,
    Assignment,
    Report,
    Transcript,
    TurnResult,
    timeout_failure,
)
from relay.executors.claim import claim_schema
from relay.executors.claude import hiding, user_setup
from relay.executors.claude.stream import Turn
from relay.executors.route import KeyRoute, LoginRoute, Route, route_for
from relay.executors.user_setup import Carrier, UserSetup
from relay.sandbox.process import CutOff
from relay.sandbox.spec import SHELL, SandboxSpec

INSTALL = "Install it (`npm install -g @anthropic-ai/claude-code`), or set RELAY_CLAUDE_BIN."
OLDEST = (2, 1, 286)  # that is known to have --project-config-root
SESSION_FILE = "projects/*/{}.jsonl"
QUEUE_LINE = re.compile(rb'^\{"type":"queue-operation".*\n', re.MULTILINE)
OPTIONS = (
    *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    "--strict-mcp-config",
)
READ_ONLY_OPTIONS = ("--tools", "Read,Grep,Glob", "--setting-sources", "user")
READ_WRITE_OPTIONS = (
    *("--tools", "Read,Grep,Glob,Bash,Edit,Write,NotebookEdit,Skill,Agent"),
    *("--permission-mode", "manual", "--permission-prompt-tool", "stdio"),
    *("--setting-sources", "user,project,local"),
    "--replay-user-messages",  # which tells when it has taken up a message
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
        route = route_for(self.access, assignment)
        carrier, turn = Carrier(assignment := route.assignment), Turn(route)
        state = assignment.sandbox_spec.folder("state")
        of_user = user_setup.carry(self.user, self.access, carrier)
        _restore_session(carrier)

        def read_session() -> Transcript | None:
            found = programs.read_transcript(state, SESSION_FILE, turn.session_id)
            return route.redact_session(found and _without_queue(found))

        assignment.expose_session(read_session)
        with route.serving(carrier.sandbox_spec) as sandbox_spec:
            sandbox_spec = self._prepare_sandbox(route, sandbox_spec, carrier, of_user)
            argv = [self._program(), *_arguments(route, schema)]
            if token := self.access.login and self.access.login.token:
                argv = [SHELL, "-c", hiding.PASS_TOKEN, "claude", *argv]
            with route.start(sandbox_spec, argv) as process:
                if token:
                    process.send(f"{token.value}\n".encode())
                try:
                    ending = turn.run(process)
                except CutOff as error:
                    ending = timeout_failure(error)
        if isinstance(ending, Failure) and ending.cause is Cause.ERROR and not turn.asked:
            route.raise_if_server_failed(ending.message, turn.server_error, turn.limit_ends)
        for cause in SANDBOX_DISABLED.findall(process.stderr)[:1]:
            carrier.warn(f"Claude Code ran its commands with no sandbox at all ({cause.strip()}).")
        return TurnResult(
            turn.asked or route.redact_ending(ending),
            read_session(),
            turn.model,
            turn.message_id,
            (*carrier.warnings, *turn.warnings)[-MAX_WARNINGS:],
        )

    def _program(self) -> str:
        if (found := shutil.which(self.binary)) is None:
            raise Unavailable(f"Claude Code was not found as `{self.binary}`. {INSTALL}")
        return str(Path(found).resolve())

    def _prepare_sandbox(
        self, route: Route, sandbox_spec: SandboxSpec, carrier: Carrier, of_user: dict[str, str]
    ) -> SandboxSpec:
        """Add the program, its variables and, for a login, what hides that from commands."""
        assignment, state = route.assignment, carrier.view.state
        own = {"CLAUDE_CONFIG_DIR": str(state), **self._route_variables(route)}
        # A project's tests would take the gateway for Anthropic, which its checks cannot do.
        script = f"unset {' '.join(own)}\n"
        if isinstance(route, LoginRoute):
            script += hiding.before_commands(route)
        carrier.write(state / "commands.sh", script)
        milliseconds = str(round(assignment.command_seconds * 1000))
        own |= {
            "CLAUDE_ENV_FILE": str(state / "commands.sh"),
            **dict.fromkeys(("BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_TIMEOUT_MS"), milliseconds),
        }
        sandbox_spec = replace(
            programs.with_program(sandbox_spec, [self._program()]),
            variables={**sandbox_spec.variables, **of_user, **VARIABLES, **own},
        )
        if isinstance(route, LoginRoute) and not assignment.read_only:
            sandbox_spec, reason = hiding.from_commands(route, sandbox_spec)
            if reason:
                carrier.warn(route.login.exposure(reason))
        return sandbox_spec

    def _route_variables(self, route: Route) -> dict[str, str]:
        if isinstance(route, KeyRoute):
            return {"ANTHROPIC_BASE_URL": route.url, "ANTHROPIC_API_KEY": route.gateway.token}
        headers = "\n".join(f"{name}: {value}" for name, value in self.access.headers.items())
        variables = {"ANTHROPIC_CUSTOM_HEADERS": headers} if headers else {}
        if route.login.token:
            return {**variables, "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR": "3"}
        return {**variables, "CLAUDE_SECURESTORAGE_CONFIG_DIR": str(route.folder)}


def _without_queue(transcript: Transcript) -> Transcript:
    """Leave out its log of waiting messages, which a resumed session knows nothing of."""
    return replace(transcript, data=QUEUE_LINE.sub(b"", transcript.data))


def _restore_session(carrier: Carrier) -> None:
    if resume := carrier.assignment.resume:
        slug = re.sub(r"[^A-Za-z0-9]", "-", str(carrier.view.workdir))[:200]
        folder = carrier.sandbox_spec.folder(f"state/projects/{slug}")
        (folder / f"{resume.session_id}.jsonl").write_bytes(resume.data)


def _settings(route: Route) -> dict[str, Any]:
    assignment = route.assignment
    settings: dict[str, Any] = {} if assignment.read_only else dict(SETTINGS)
    if not (assignment.sandbox.confines or assignment.read_only):
        view = assignment.sandbox.view(assignment.sandbox_spec)
        writable = programs.writable_roots(assignment.sandbox_spec, view)
        settings["sandbox"] = {**OWN_SANDBOX, "filesystem": {"allowWrite": writable}}
        # The copy lies below the real home, whose files it would load a second time.
        settings["claudeMdExcludes"] = [f"{Path.home()}/.claude/**"]
    return hiding.in_settings(route, settings) if isinstance(route, LoginRoute) else settings


def _arguments(route: Route, schema: dict[str, Any] | None) -> list[str]:
    assignment = route.assignment
    # It takes CLAUDE.md and rules from the copy, but the rest of `.claude` from here.
    project = assignment.sandbox.view(assignment.sandbox_spec).state / user_setup.PROJECT
    read_write = (*READ_WRITE_OPTIONS, "--project-config-root", str(project))
    return [
        *OPTIONS,
        *(READ_ONLY_OPTIONS if assignment.read_only else read_write),
        *("--settings", json.dumps(_settings(route))),
        # Only these have a call's count of output tokens.
        *(["--include-partial-messages"] if isinstance(route, LoginRoute) else []),
        *(["--json-schema", json.dumps(schema)] if schema else []),
        *([f"--model={assignment.model}"] if assignment.model else []),
        *([f"--effort={assignment.effort}"] if assignment.effort else []),
        *(["--resume", assignment.resume.session_id] if assignment.resume else []),
    ]

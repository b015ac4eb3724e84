"""Runs Codex through `codex app-server`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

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
from relay.executors.codex import program, user_setup
from relay.executors.codex.app_server import AppServer, Exited
from relay.executors.codex.turn import Turn
from relay.executors.user_setup import Carrier, UserSetup
from relay.gateway.server import Gateway
from relay.sandbox.process import Stalled, TimedOut
from relay.sandbox.spec import SandboxSpec

TOOLS = Path("/run/relay-tools")  # Codex ignores a bubblewrap under /tmp


@dataclass(frozen=True)
class Codex:
    binary: str
    """The program's name or path."""
    access: Access
    user: UserSetup
    arguments: tuple[str, ...] = ()
    """Put before the program's own arguments."""

    def version(self) -> str:
        return programs.version(self._argv(), program.INSTALL).removeprefix("codex-cli ")

    def run(self, assignment: Assignment) -> Report:
        return self.run_turn(assignment, claim_schema()).report()

    def run_turn(self, assignment: Assignment, schema: dict[str, Any] | None) -> TurnResult:
        gateway = self.access.gateway(assignment)
        carrier = Carrier(assignment)
        settings = user_setup.carry(self.user, self.access, carrier)
        assignment = replace(assignment, sandbox_spec=carrier.sandbox_spec)
        turn = Turn(assignment, settings, warnings=carrier.warnings[-MAX_WARNINGS:])
        state = assignment.sandbox_spec.folder("state")
        if assignment.resume:
            program.restore(state, assignment.resume)

        def read_session() -> Transcript | None:
            return programs.read_transcript(state, program.SESSION_FILE, turn.session_id)

        assignment.expose_session(read_session)
        with gateway.serving() as port:
            sandbox_spec = self._prepare_sandbox(assignment, gateway, port)
            argv = [*self._argv(), "app-server"]
            with assignment.sandbox.start(sandbox_spec, argv, merge_stderr=False) as process:
                server = AppServer(process, assignment.watchdog, turn.show_output, turn.approve)
                try:
                    ending = turn.run(server, schema)
                    process.finish(assignment.watchdog)
                except (Stalled, TimedOut) as error:
                    ending = timeout_failure(error)
                except Exited:
                    message = (
                        f"Codex exited with {process.exit_code} and no result. {process.stderr}"
                    )
                    ending = Failure(cause=Cause.NO_RESULT, message=message.strip())
        if isinstance(ending, Failure) and ending.cause is Cause.ERROR and not turn.asked:
            assignment.save_session(read_session())
            gateway.raise_if_server_failed(ending.message)
        sandbox_error = (
            turn.command_errors[0] if turn.command_errors and all(turn.command_errors) else None
        )
        return TurnResult(
            turn.asked or ending,
            read_session(),
            turn.model,
            turn.message_id,
            tuple(turn.warnings),
            sandbox_error,
        )

    def _argv(self) -> tuple[str, ...]:
        return (str(program.locate(self.binary)), *self.arguments)

    def _prepare_sandbox(self, assignment: Assignment, gateway: Gateway, port: int) -> SandboxSpec:
        """Write Codex's configuration, and add the program and the gateway to the sandbox."""
        sandbox_spec, sandbox = assignment.sandbox_spec, assignment.sandbox
        view = sandbox.view(sandbox_spec)
        program.configure(sandbox_spec, view, port)
        nested = sandbox.confines and assignment.read_only
        if nested and (bundled := program.bundled_bubblewrap(self.binary)):
            # Inside another sandbox, Codex relies on an error message of its own bubblewrap.
            path = {"PATH": f"{TOOLS}:{sandbox_spec.variables['PATH']}"}
            read_only_mounts = {**sandbox_spec.read_only_mounts, TOOLS / "bwrap": bundled}
            sandbox_spec = replace(
                sandbox_spec,
                read_only_mounts=read_only_mounts,
                variables={**sandbox_spec.variables, **path},
            )
        return replace(
            programs.with_program(sandbox_spec, self._argv()),
            ports=[*sandbox_spec.ports, port],
            variables={
                **sandbox_spec.variables,
                "CODEX_HOME": str(view.state),
                program.TOKEN_VARIABLE: gateway.token,
            },
        )

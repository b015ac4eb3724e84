"""Runs Codex through `codex app-server`."""

from dataclasses import dataclass, replace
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
from relay.executors.codex import hiding, login, program, user_setup
from relay.executors.codex.app_server import AppServer, Exited
from relay.executors.codex.turn import Turn
from relay.executors.route import KeyRoute, Route, route_for
from relay.executors.user_setup import Carrier, UserSetup
from relay.sandbox.process import CutOff
from relay.sandbox.spec import SandboxSpec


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
        route = route_for(self.access, assignment)
        carrier = Carrier(assignment := route.assignment)
        settings = user_setup.carry(self.user, carrier)
        turn = Turn(route, settings, warnings=carrier.warnings[-MAX_WARNINGS:])
        state = assignment.sandbox_spec.folder("state")
        if assignment.resume:
            program.restore(state, assignment.resume)

        def read_session() -> Transcript | None:
            found = programs.read_transcript(state, program.SESSION_FILE, turn.session_id)
            return route.redact_session(found)

        assignment.expose_session(read_session)
        with route.serving(carrier.sandbox_spec) as sandbox_spec:
            argv = [*self._argv(), "app-server"]
            with route.start(self._prepare_sandbox(route, sandbox_spec), argv) as process:
                server = AppServer(process, assignment.watchdog, turn.show_output, turn.approve)
                try:
                    ending = turn.run(server, schema)
                    process.finish(assignment.watchdog)
                except CutOff as error:
                    ending = timeout_failure(error)
                except Exited:
                    message = (
                        f"Codex exited with {process.exit_code} and no result. {process.stderr}"
                    )
                    ending = Failure(cause=Cause.NO_RESULT, message=message.strip())
        if isinstance(ending, Failure) and ending.cause is Cause.ERROR and not turn.asked:
            route.raise_if_server_failed(ending.message, turn.server_error, turn.limit_ends)
        sandbox_error = (
            turn.command_errors[0] if turn.command_errors and all(turn.command_errors) else None
        )
        return TurnResult(
            turn.asked or route.redact_ending(ending),
            read_session(),
            turn.model,
            turn.message_id,
            tuple(turn.warnings),
            sandbox_error,
        )

    def _argv(self) -> tuple[str, ...]:
        return (str(program.locate(self.binary)), *self.arguments)

    def _prepare_sandbox(self, route: Route, sandbox_spec: SandboxSpec) -> SandboxSpec:
        """Write Codex's configuration, and add the program to the sandbox."""
        assignment, sandbox = route.assignment, route.assignment.sandbox
        view, scripts = sandbox.view(sandbox_spec), dict[str, str]()
        variables = {"CODEX_HOME": str(view.state)}
        if isinstance(route, KeyRoute):
            variables[program.TOKEN_VARIABLE] = route.gateway.token
            settings = self._gateway_settings(route)
        else:
            (sandbox_spec.folder("state") / login.FORMAT.file_name).symlink_to(route.file)
            settings, scripts = hiding.settings(route, self.version()), hiding.scripts(route)
        program.configure(assignment.sandbox_spec, view, settings)
        if sandbox.confines and sandbox.nests and (assignment.read_only or self.access.login):
            # Inside another sandbox, Codex relies on an error message of its own bubblewrap.
            bundled = program.bundled_bubblewrap(self.binary)
            sandbox_spec = programs.with_tools(sandbox_spec, bundled, scripts)
        return replace(
            programs.with_program(sandbox_spec, self._argv()),
            variables={**sandbox_spec.variables, **variables},
        )

    def _gateway_settings(self, route: KeyRoute) -> dict[str, Any]:
        query = {"query_params": dict(self.access.query)} if self.access.query else {}
        provider = {"base_url": route.url, "env_key": program.TOKEN_VARIABLE, **query}
        return {
            **program.own_provider(self.version(), **provider),
            **program.commands_without([program.TOKEN_VARIABLE], {}),
        }

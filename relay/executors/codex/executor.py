"""Codex, over `codex app-server`."""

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
from relay.executors.codex import program
from relay.executors.codex.app_server import AppServer, Exited
from relay.executors.codex.turn import Turn
from relay.gateway.server import Gateway
from relay.sandbox.process import Stalled, TimedOut
from relay.sandbox.spec import SandboxSpec

TOOLS = Path("/run/relay-tools")  # Codex passes over a bubblewrap that lies under /tmp


@dataclass(frozen=True)
class Codex:
    name: str
    access: Access
    arguments: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, settings: Settings) -> "Codex":
        return cls(settings.codex_bin, Access.for_codex(settings))

    def offer(self) -> Offer:
        offer = Offer(
            name="codex", priority=100, capabilities=AGENT_CAPABILITIES, access=self.access.kind
        )
        try:
            offer = offer.but(
                version=programs.version(self._argv(), program.INSTALL).removeprefix("codex-cli ")
            )
        except Unavailable as error:
            return offer.but(problem=str(error))
        return offer.but(problem=self.access.problem)

    def run(self, assignment: Assignment) -> Report:
        return self.converse(assignment, claim_schema()).report()

    def converse(self, assignment: Assignment, schema: dict[str, Any] | None) -> Exchange:
        gateway = self.access.gateway(assignment)
        turn, state = Turn(assignment), assignment.sandbox_spec.folder("state")
        if assignment.resume:
            program.restore(state, assignment.resume)
        with gateway.serving() as port:
            sandbox_spec = self._furnish(assignment, gateway, port)
            argv = [*self._argv(), "app-server"]
            with assignment.sandbox.start(sandbox_spec, argv, merge_stderr=False) as process:
                server = AppServer(process, assignment.watchdog, turn.noise, turn.approve)
                try:
                    ending = turn.take(server, schema)
                    process.finish(assignment.watchdog)
                except (Stalled, TimedOut) as error:
                    ending = cut_short(error)
                except Exited:
                    message = (
                        f"Codex exited with {process.exit_code} and no result. {process.stderr}"
                    )
                    ending = Failure(cause=Cause.NO_RESULT, message=message.strip())
        transcript = (
            programs.collect(state, program.SESSION_FILE, turn.session_id)
            if turn.session_id
            else None
        )
        if isinstance(ending, Failure) and ending.cause is Cause.ERROR and not turn.asked:
            assignment.salvage(transcript)
            gateway.blame_provider(ending.message)
        sandbox_error = (
            turn.command_errors[0] if turn.command_errors and all(turn.command_errors) else None
        )
        return Exchange(
            turn.asked or ending,
            transcript,
            turn.model,
            turn.message_id,
            tuple(turn.warnings),
            sandbox_error,
        )

    def _argv(self) -> tuple[str, ...]:
        return (str(program.locate(self.name)), *self.arguments)

    def _furnish(self, assignment: Assignment, gateway: Gateway, port: int) -> SandboxSpec:
        sandbox_spec, sandbox = assignment.sandbox_spec, assignment.sandbox
        # Codex's own sandbox blocks every socket, even those that the room lets through.
        network = sandbox_spec.network or bool(sandbox_spec.ports)
        view = sandbox.view(sandbox_spec)
        program.configure(
            sandbox_spec.folder("state"), view.workdir, view.home, port, network=network
        )
        if sandbox.confines and (bundled := program.bundled_bubblewrap(self.name)):
            # To nest, Codex must recognise an error, and knows only its own bubblewrap's wording.
            path = {"PATH": f"{TOOLS}:{sandbox_spec.variables['PATH']}"}
            lent = {**sandbox_spec.lent, TOOLS / "bwrap": bundled}
            sandbox_spec = replace(
                sandbox_spec, lent=lent, variables={**sandbox_spec.variables, **path}
            )
        return replace(
            sandbox_spec,
            readable=[
                *sandbox_spec.readable,
                *programs.readable_for(self._argv(), sandbox_spec.user_home),
            ],
            ports=[*sandbox_spec.ports, port],
            variables={
                **sandbox_spec.variables,
                "CODEX_HOME": str(view.state),
                program.TOKEN_VARIABLE: gateway.token,
            },
        )

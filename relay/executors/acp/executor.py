"""Runs the user's agent in the sandbox, with the gateway as its model's server."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.contracts.result import Cause, Failure
from relay.executors import programs
from relay.executors.access import Access
from relay.executors.acp import COMMAND
from relay.executors.acp.launch import Endpoint, Launch
from relay.executors.acp.session import Session, read_files
from relay.executors.base import Assignment, Report, Transcript, timeout_failure
from relay.gateway.model_api import OPENAI_CHAT
from relay.sandbox.process import CutOff
from relay.sandbox.spec import SandboxSpec

API = replace(OPENAI_CHAT, vendor="relay_acp")
NO_KEY = "relay-has-no-key"
"""Sent to a server for which no key is set. One that needs none ignores it."""
MAYBE_THE_SERVERS = (Cause.ERROR, Cause.NO_RESULT, Cause.STALLED)
"""The ways in which agents end when their model's server fails."""
NO_SANDBOX = "An ACP agent runs only in Relay's sandbox. Run the task without --no-sandbox."


def model_access(settings: Settings) -> Access:
    url, problem = settings.relay_acp_base_url, None
    if url is None:
        problem = (
            f"Set {API.url_variable} to the model's server, such as http://localhost:11434/v1."
        )
    return Access(API, url or "", settings.relay_acp_api_key or NO_KEY, problem=problem)


@dataclass(frozen=True)
class AcpAgent:
    launch: Launch
    access: Access
    model: str
    session_folder: str | None = None
    """Where the agent keeps its sessions, below its home."""

    @classmethod
    def of(cls, settings: Settings) -> "AcpAgent":
        variables, words = COMMAND.split(settings)
        launch = Launch(COMMAND.find(settings), words[1:], variables)
        if settings.relay_acp_model is None:
            raise Unavailable("Set RELAY_ACP_MODEL to the model's name, as its server knows it.")
        given = settings.relay_acp_session_dir
        folder = _below_home(given) if given else launch.preset.session_folder
        return cls(launch, model_access(settings), settings.relay_acp_model, folder)

    def version(self) -> str:
        """Only the program's name. It runs in the sandbox alone, and may have no `--version`."""
        return self.launch.name

    def run(self, assignment: Assignment) -> Report:
        # The protocol's library is slow to import, and runners create executors just to list them.
        from relay.executors.acp.client import Client
        from relay.executors.acp.turn import Turn

        if not assignment.sandbox.confines:
            raise Unavailable(NO_SANDBOX)
        gateway, model = self.access.gateway(assignment), assignment.model or self.model
        workdir = str(assignment.sandbox.view(assignment.sandbox_spec).workdir)
        home, folder = assignment.sandbox_spec.folder("home"), self.session_folder
        session = Session.unpack(assignment.resume) if assignment.resume else Session()
        if session is None:
            return Report(Failure(cause=Cause.SESSION_LOST, message="The session is unreadable."))
        session.restore(home, place=f"{self.launch.name} in {workdir}")
        client = Client(assignment, session, workdir)

        def read_session() -> Transcript | None:
            if not client.has_answered:
                return None
            return session.pack(read_files(home, folder) if folder else {})

        assignment.expose_session(read_session)
        with gateway.serving() as port:
            endpoint = Endpoint(f"http://127.0.0.1:{port}", gateway.token, model)
            argv = self.launch.argv(endpoint)
            sandbox_spec = self._prepare_sandbox(assignment, endpoint, port)
            with assignment.sandbox.start(sandbox_spec, argv, merge_stderr=False) as process:
                turn = Turn(self.launch.name, client, gateway, process)
                try:
                    ending = turn.run()
                except CutOff as error:
                    ending = timeout_failure(error)
        if isinstance(ending, Failure) and ending.cause in MAYBE_THE_SERVERS and not client.asked:
            gateway.raise_if_server_failed(ending.message)
        return Report(client.asked or ending, read_session(), model, tuple(turn.warnings))

    def _prepare_sandbox(
        self, assignment: Assignment, endpoint: Endpoint, port: int
    ) -> SandboxSpec:
        sandbox_spec = assignment.sandbox_spec
        variables = self.launch.variables(endpoint, assignment.command_seconds)
        for name, text in self.launch.preset.files(assignment.command_seconds).items():
            (sandbox_spec.folder("state") / name).write_text(text)
            variables.setdefault(name, str(assignment.sandbox.view(sandbox_spec).state / name))
        return replace(
            programs.with_program(sandbox_spec, self.launch.argv(endpoint)),
            ports=[*sandbox_spec.ports, port],
            variables={**sandbox_spec.variables, **variables},
        )


def _below_home(given: str) -> str:
    """A shell may have expanded `~` already."""
    folder = Path(os.path.normpath(Path.home() / os.path.expanduser(given)))
    if Path.home() not in folder.parents:
        raise Unavailable(f"RELAY_ACP_SESSION_DIR must be a folder in your home, unlike {given}.")
    return str(folder.relative_to(Path.home()))

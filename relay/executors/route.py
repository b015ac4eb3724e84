"""How one turn of an agent program reaches its model: by the gateway's key, or by its own login."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from relay.base.errors import Unavailable
from relay.contracts.result import Failure
from relay.executors.access import Access
from relay.executors.base import Assignment, Transcript
from relay.executors.login import Login
from relay.executors.login_tunnel import LoginTunnel
from relay.gateway.api_errors import ApiError
from relay.gateway.usage import Usage
from relay.sandbox.process import CutOff, Process, Watchdog
from relay.sandbox.spec import SandboxSpec
from relay.store.redaction import REDACTED

NO_NESTING = "no second sandbox can start inside Relay's on this system"


class KeyRoute:
    """The gateway adds the key, counts the tokens and sees the errors."""

    def __init__(self, access: Access, assignment: Assignment) -> None:
        self.assignment, self.gateway = assignment, access.gateway(assignment)
        self.url = ""
        """The gateway's, while it serves."""

    @contextmanager
    def serving(self, sandbox_spec: SandboxSpec) -> Iterator[SandboxSpec]:
        """Yield the sandbox with a way to the model."""
        with self.gateway.serving() as port:
            self.url = f"http://127.0.0.1:{port}"
            yield replace(sandbox_spec, ports=[*sandbox_spec.ports, port])

    @contextmanager
    def start(self, sandbox_spec: SandboxSpec, argv: list[str]) -> Iterator[Process]:
        with self.assignment.sandbox.start(sandbox_spec, argv, merge_stderr=False) as process:
            yield process

    def charge(self, usage: Usage, replaces: Usage | None = None) -> None:
        """The program's own report is not needed."""

    def must_stop(self) -> str | None:
        """Never: the gateway refuses a call past the budget."""
        return None

    def redact(self, text: str) -> str:
        return text

    def redact_ending(self, ending: str | Failure) -> str | Failure:
        return ending

    def redact_session(self, transcript: Transcript | None) -> Transcript | None:
        return transcript

    def raise_if_server_failed(
        self, message: str, reported: ApiError | None, limit_ends: float | None
    ) -> None:
        self.gateway.raise_if_server_failed(message)


class LoginRoute:
    """Relay sees nothing of the calls, so usage and errors are the program's own report."""

    def __init__(self, login: Login, assignment: Assignment) -> None:
        self.login, self._given, self._tokens = login, assignment, frozenset[str]()
        self.assignment = replace(
            assignment,
            progress=lambda kind, text: assignment.progress(kind, self.redact(text)),
            record=lambda data: assignment.record(self._without_tokens(data)),
        )
        self._view = assignment.sandbox.view(assignment.sandbox_spec)
        self._tunnel = LoginTunnel(login, lambda: not self.must_stop(), assignment.watchdog.feed)
        self.variables: dict[str, str] = {}
        """While it serves, those that lead to the tunnel. The agent's commands get none of them."""

    @property
    def folder(self) -> Path:
        """The login's folder, as the program sees it."""
        return self._view.login or self.login.file.parent

    @property
    def file(self) -> Path:
        return self.folder / self.login.file.name

    @contextmanager
    def serving(self, sandbox_spec: SandboxSpec) -> Iterator[SandboxSpec]:
        """Yield the sandbox with the login, and a way to its vendor."""
        if not self.login.token:
            sandbox_spec = replace(sandbox_spec, login_folder=self.login.file.parent)
        # Claude Code's own sandbox sends what it allows its commands through the same proxy.
        anywhere = not self.assignment.sandbox.confines
        with self._tunnel.serving(anywhere=anywhere) as (port, self.variables):
            if authority := self._tunnel.authority:
                (sandbox_spec.folder("state") / "authority.pem").write_bytes(authority)
                name = self.login.form.authority_variable
                self.variables[name] = str(self._view.state / "authority.pem")
            yield replace(
                sandbox_spec,
                ports=[*sandbox_spec.ports, port],
                variables={**sandbox_spec.variables, **self.variables},
            )

    @contextmanager
    def start(self, sandbox_spec: SandboxSpec, argv: list[str]) -> Iterator[Process]:
        """However the block ends, the program is not killed in the middle of a refresh."""
        if (sandbox := self.assignment.sandbox).confines and not self.login.token:
            self.login.require_not_shown(sandbox_spec)
        self._learn_tokens()
        with sandbox.start(sandbox_spec, argv, merge_stderr=False) as process:
            try:
                yield process
            finally:
                if self._tunnel.finish_refresh():
                    with suppress(CutOff):  # killed at once, it would leave its locks behind
                        process.finish(Watchdog(math.inf))
                self._learn_tokens()

    def charge(self, usage: Usage, replaces: Usage | None = None) -> None:
        """Charge a call that the program reports, as `TurnBudget.charge` does."""
        before = replaces and replace(replaces, subscription=True)
        self.assignment.budget.charge(replace(usage, subscription=True), before)

    def must_stop(self) -> str | None:
        """Why the turn must end rather than go on with another call, if it must."""
        return self.assignment.budget.problem()

    def redact(self, text: str) -> str:
        for token in self._learn_tokens():
            text = text.replace(token, REDACTED)
        return text

    def redact_ending(self, ending: str | Failure) -> str | Failure:
        if isinstance(ending, Failure):
            return ending.but(message=self.redact(ending.message))
        return self.redact(ending)

    def redact_session(self, transcript: Transcript | None) -> Transcript | None:
        return transcript and replace(transcript, data=self._without_tokens(transcript.data))

    def raise_if_server_failed(
        self, message: str, reported: ApiError | None, limit_ends: float | None
    ) -> None:
        """Raise Unavailable or TryLater if what the program `reported` is no fault of its work."""
        if reported is None or self.must_stop():
            return
        if limit_ends and limit_ends > time.time():
            reported = replace(reported, seconds=limit_ends - time.time())
        if failure := self._tunnel.failure:  # also of a refresh, which the program calls refused
            reported = ApiError.unreachable(failure)
        reported = replace(reported, message=self.redact(reported.message))
        if raised := reported.as_exception(self.login.fix):
            raise raised

    def _without_tokens(self, data: bytes) -> bytes:
        for token in self._learn_tokens():
            data = data.replace(token.encode(errors="replace"), REDACTED.encode())
        return data

    def _learn_tokens(self) -> frozenset[str]:
        """All that the login has held during this turn. Any program may refresh it at any time."""
        if new := self.login.tokens() - self._tokens:
            self._given.on_login_tokens(new)
            self._tokens |= new
        return self._tokens


Route = KeyRoute | LoginRoute


def route_for(access: Access, assignment: Assignment) -> Route:
    """Raises Unavailable if no call could succeed."""
    if access.problem:
        raise Unavailable(access.problem)
    return LoginRoute(access.login, assignment) if access.login else KeyRoute(access, assignment)

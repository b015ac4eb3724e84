"""How an agent program reaches its model: by the user's subscription login, or by a key."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.executors.login import Login
from relay.executors.login_files import HEADER_VALUE
from relay.gateway.model_api import Api, AuthHeaders
from relay.sandbox import toolchains

if TYPE_CHECKING:
    from relay.executors.base import Assignment
    from relay.gateway.server import Gateway
    from relay.sandbox.spec import SandboxSpec


@dataclass(frozen=True)
class Key:
    """An API key as the gateway's credential."""

    api: Api
    value: str = field(repr=False)
    variable: str

    def auth_headers(self, refused: AuthHeaders | None = None) -> AuthHeaders:
        return AuthHeaders(
            self.value, {self.api.key_header: self.api.key_format.format(self.value)}
        )

    def rejection_message(self, status: int) -> str:
        return f"The model's server refused the key ({status}). Set a valid {self.variable}."


@dataclass(frozen=True)
class Access:
    """The API that an agent calls, and the credential that the gateway adds for it."""

    api: Api
    base_url: str
    api_key: str | None = field(default=None, repr=False)
    login: Login | None = None
    """Set only when it is used in place of a key."""
    problem: str | None = None
    """Why there is no usable credential, with the fix."""

    @classmethod
    def choose(cls, api: Api, login: Login, settings: Settings) -> "Access":
        """Use the login, unless the user prefers keys or names a server other than the vendor's."""
        base_url, key = (getattr(settings, f"{api.vendor}_{n}") for n in ("base_url", "api_key"))
        other_server = base_url.rstrip("/") != api.default_url
        if not (other_server or (settings.prefer_keys and key)) and login.tokens():
            return cls(api, base_url, login=login, problem=_token_problem(login))
        if key:
            return cls(api, base_url, key)
        program = login.form.program
        if other_server:
            problem = (
                f"{program} needs a key. Set {api.key_variable}, or use a login by "
                f"setting {api.url_variable} to {api.default_url}."
            )
        else:
            problem = (
                f"{program} needs a login or a key. "
                f"Run `{login.form.sign_in}`, or set {api.key_variable}."
            )
        return cls(api, base_url, problem=problem)

    @property
    def kind(self) -> str:
        return "login" if self.login else "key"

    @property
    def is_vendors(self) -> bool:
        """Whether calls go to the vendor's own server, which knows only its own models."""
        return self.base_url.rstrip("/") == self.api.default_url

    def gateway(self, assignment: "Assignment") -> "Gateway":
        """A gateway for one turn, not yet serving. Raises Unavailable if no call could succeed."""
        from relay.gateway.server import Gateway  # loads the HTTP client

        if self.problem:
            raise Unavailable(self.problem)
        counting = (assignment.budget, assignment.watchdog.feed)
        if self.login is None:
            key = Key(self.api, self.api_key or "", self.api.key_variable)
            return Gateway(self.api, self.base_url, key, *counting)
        if assignment.sandbox.confines and not self.login.token:
            _require_hidden(self.login.file.resolve(), assignment.sandbox_spec)
        self.login.auth_headers()  # fail before the agent starts if the login cannot be refreshed
        return Gateway(self.api, self.login.model_url, self.login, *counting)


def _token_problem(login: Login) -> str | None:
    if login.token and not HEADER_VALUE.fullmatch(login.token.value):
        return f"{login.token.variable} holds a space, a line break or the like. Copy it again."
    return None


def _require_hidden(file: Path, sandbox_spec: "SandboxSpec") -> None:
    """Raise Unavailable if the login's file would be visible inside the sandbox."""
    shown = [*toolchains.SYSTEM, *sandbox_spec.sources]
    workspace = sandbox_spec.workspace.resolve()
    if (
        file.is_relative_to(workspace)
        and (sandbox_spec.copy / file.relative_to(workspace)).exists()
    ):
        shown.append(workspace)
    for folder in shown:
        if file.is_relative_to(folder.resolve()):
            raise Unavailable(
                f"The agent could read the login in {file}, since the sandbox shows {folder}. "
                "Keep the login outside it."
            )

"""How an agent program reaches its model: by the user's subscription login, or by a key."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.executors.login import Login
from relay.executors.login_files import FIT_FOR_A_HEADER, FORMATS
from relay.gateway.model_api import ANTHROPIC, OPENAI, Api, Proof
from relay.sandbox import toolchains

if TYPE_CHECKING:
    from relay.executors.base import Assignment
    from relay.gateway.server import Gateway
    from relay.sandbox.spec import SandboxSpec

VENDORS_OWN = {OPENAI: "https://api.openai.com/v1", ANTHROPIC: "https://api.anthropic.com"}


@dataclass(frozen=True)
class Key:
    api: Api
    value: str = field(repr=False)
    variable: str

    def proof(self, refused: Proof | None = None) -> Proof:
        return Proof(self.value, {self.api.key_header: self.api.key_format.format(self.value)})

    def refusal(self, status: int) -> str:
        return f"The model's server refused the key ({status}). Set a valid {self.variable}."


@dataclass(frozen=True)
class Access:
    api: Api
    base_url: str
    api_key: str | None = field(repr=False)
    login: Login | None = None
    """Given only when it is the one to use."""

    @classmethod
    def for_codex(cls, settings: Settings) -> "Access":
        login = Login("codex", settings.codex_home, settings.codex_login_origin)
        by_key = cls(OPENAI, settings.openai_base_url, settings.openai_api_key)
        return by_key._or_by(login, settings)

    @classmethod
    def for_claude(cls, settings: Settings) -> "Access":
        folder, origin = settings.claude_config_dir, settings.claude_login_origin
        login = Login("claude", folder, origin, (settings.claude_token or "").strip() or None)
        by_key = cls(ANTHROPIC, settings.anthropic_base_url, settings.anthropic_api_key)
        return by_key._or_by(login, settings)

    @property
    def kind(self) -> str:
        return "login" if self.login else "key"

    @property
    def problem(self) -> str | None:
        if self.login and self.login.token and not FIT_FOR_A_HEADER.fullmatch(self.login.token):
            return "CLAUDE_CODE_OAUTH_TOKEN holds a space, a line break or the like. Copy it again."
        if self.login or self.api_key:
            return None
        form = FORMATS["codex" if self.api is OPENAI else "claude"]
        if self._names_another_server:
            return (
                f"{form.program} needs a key. Set {self._vendor}_API_KEY, or use a login by "
                f"setting {self._vendor}_BASE_URL to {VENDORS_OWN[self.api]}."
            )
        return (
            f"{form.program} needs a login or a key. "
            f"Run `{form.sign_in}`, or set {self._vendor}_API_KEY."
        )

    def gateway(self, assignment: "Assignment") -> "Gateway":
        from relay.gateway.server import Gateway  # loads the HTTP client

        if self.problem:
            raise Unavailable(self.problem)
        counting = (assignment.tokens_left, assignment.on_tokens, assignment.watchdog.feed)
        if self.login is None:
            key = Key(self.api, self.api_key or "", f"{self._vendor}_API_KEY")
            return Gateway(self.api, self.base_url, key, *counting)
        if assignment.sandbox.confines and not self.login.token:
            _keep_out_of_sight(self.login.file.resolve(), assignment.sandbox_spec)
        self.login.proof()  # a dead login should start no agent
        return Gateway(self.api, self.login.model_url, self.login, *counting)

    def claude_variables(self, token: str, port: int) -> dict[str, str]:
        """Told that its token is a login's, Claude Code calls as it does for a subscriber."""
        variables = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}"}
        if self.login is None:
            return {**variables, "ANTHROPIC_API_KEY": token}
        if (tokens := self.login.tokens()) and tokens.plan:
            variables["CLAUDE_CODE_SUBSCRIPTION_TYPE"] = tokens.plan  # decides the default model
        return {**variables, "CLAUDE_CODE_OAUTH_TOKEN": token}

    def _or_by(self, login: Login, settings: Settings) -> "Access":
        wants_key = self._names_another_server or (settings.prefer_keys and self.api_key)
        if wants_key or login.tokens() is None:
            return self
        return Access(self.api, self.base_url, None, login)

    @property
    def _names_another_server(self) -> bool:
        return self.base_url.rstrip("/") != VENDORS_OWN[self.api]

    @property
    def _vendor(self) -> str:
        return "OPENAI" if self.api is OPENAI else "ANTHROPIC"


def signed_in(settings: Settings) -> str | None:
    """The agent that has a subscription login here, if one has."""
    accesses = {"codex": Access.for_codex(settings), "claude": Access.for_claude(settings)}
    return next((name for name, access in accesses.items() if access.kind == "login"), None)


def _keep_out_of_sight(file: Path, sandbox_spec: "SandboxSpec") -> None:
    shown = [*toolchains.SYSTEM, *sandbox_spec.readable, *sandbox_spec.lent.values()]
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

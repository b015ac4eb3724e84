"""How an agent program reaches its model."""

from dataclasses import dataclass, field

from relay.executors.base import Assignment
from relay.sandbox.gateway import ANTHROPIC, OPENAI, Api, Gateway
from relay.settings import Settings


@dataclass(frozen=True)
class Access:
    api: Api
    base_url: str
    api_key: str | None = field(repr=False)

    @classmethod
    def for_codex(cls, settings: Settings) -> "Access":
        return cls(OPENAI, settings.openai_base_url, settings.openai_api_key)

    @classmethod
    def for_claude(cls, settings: Settings) -> "Access":
        return cls(ANTHROPIC, settings.anthropic_base_url, settings.anthropic_api_key)

    @property
    def kind(self) -> str:
        return "key"

    @property
    def problem(self) -> str | None:
        program = "Codex" if self.api is OPENAI else "Claude Code"
        return None if self.api_key else f"{program} needs a key. Set {self._key_name}."

    def gateway(self, assignment: Assignment) -> Gateway:
        assert self.api_key
        counting = (assignment.tokens_left, assignment.on_tokens, assignment.watchdog.feed)
        return Gateway(self.api, self.base_url, self.api_key, *counting)

    def blame_provider(self, gateway: Gateway, message: str) -> None:
        """After a failed turn, raise if the fault was not the agent's."""
        gateway.blame_provider(message, self._key_name)

    def claude_variables(self, token: str, port: int) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}", "ANTHROPIC_API_KEY": token}

    @property
    def _key_name(self) -> str:
        return "OPENAI_API_KEY" if self.api is OPENAI else "ANTHROPIC_API_KEY"


def signed_in(settings: Settings) -> str | None:
    """The agent that has a subscription login here, if one has."""
    accesses = {"codex": Access.for_codex(settings), "claude": Access.for_claude(settings)}
    return next((name for name, access in accesses.items() if access.kind == "login"), None)

"""Claude Code's subscription login."""

from typing import Any

from relay.executors.login import LoginFormat


def _tokens_in(document: Any) -> list[Any]:
    saved = document["claudeAiOauth"]
    if "user:inference" not in saved["scopes"]:  # a Console login, which pays by a key
        return []
    return [saved["accessToken"], saved.get("refreshToken")]


FORMAT = LoginFormat(
    program="Claude Code",
    sign_in="claude /login",
    key_variable="ANTHROPIC_API_KEY",
    file_name=".credentials.json",
    tokens_in=_tokens_in,
    model_hosts=("api.anthropic.com",),
    refresh_host="platform.claude.com",
    authority_variable="NODE_EXTRA_CA_CERTS",
)

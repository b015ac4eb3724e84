"""Codex's ChatGPT login."""

from typing import Any

from relay.executors.login import LoginFormat


def _tokens_in(document: Any) -> list[Any]:
    mode = document.get("auth_mode") or ("key" if document.get("OPENAI_API_KEY") else "chatgpt")
    names = ("access_token", "refresh_token", "id_token") if mode == "chatgpt" else ()
    return [document["tokens"].get(name) for name in names]


FORMAT = LoginFormat(
    program="Codex",
    sign_in="codex login",
    key_variable="OPENAI_API_KEY",
    file_name="auth.json",
    tokens_in=_tokens_in,
    model_hosts=("chatgpt.com", "*.chatgpt.com"),  # a workspace may be tied to a region's host
    refresh_host="auth.openai.com",
    authority_variable="CODEX_CA_CERTIFICATE",
)

"""Finds where the user has Codex send its calls, and with which key or login."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from relay.base.documents import parse_toml
from relay.base.errors import RelayError, Unavailable
from relay.base.settings import Settings
from relay.executors.access import Access, checked_headers, unsupported
from relay.executors.codex import user_setup
from relay.executors.codex.login import FORMAT
from relay.executors.login import Login
from relay.executors.user_setup import UserSetup, read_settings
from relay.gateway.model_api import OPENAI

ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"}
BUILT_IN: dict[str, dict[str, Any]] = {
    "openai": {"requires_openai_auth": True},
    "ollama": {"base_url": "http://localhost:11434/v1"},
    "lmstudio": {"base_url": "http://localhost:1234/v1"},
}
CHATGPT_URL = "https://chatgpt.com/backend-api"
UNSUPPORTED_KEYS = {"aws": "AWS signatures", "auth": "a command that makes its token"}
FIX = (
    "Name a server that speaks the Responses API in OPENAI_BASE_URL, "
    "or a profile with another provider in RELAY_CODEX_PROFILE."
)
IN_KEYRING = (
    "A login in the system's keyring cannot be used in the sandbox: set "
    '`cli_auth_credentials_store = "file"` in config.toml and run `codex login` again'
)


def find_access(user: UserSetup, settings: Settings) -> Access:
    """Another server in OPENAI_BASE_URL goes before the provider of Codex's settings."""
    access = Access(OPENAI, settings.openai_base_url, settings.openai_api_key)
    access = access.reading(ACCOUNT_HEADERS.values())
    login = Login(FORMAT, user.folder, settings.codex_login_origin, settings.expose_login)
    try:
        given = {h: access.value_of(name, settings) for h, name in ACCOUNT_HEADERS.items()}
        access = replace(access, headers=checked_headers(given, "The environment"))
        if not access.is_vendors:
            return access.or_login(login, settings.prefer_keys)
        own = user_setup.with_profile(user, lambda file: read_settings(file, parse_toml))
        return _of_config(own, access, login, settings)
    except RelayError as error:
        return replace(access, problem=str(error))


def _of_config(own: dict[str, Any], access: Access, login: Login, settings: Settings) -> Access:
    name, source = str(own.get("model_provider", "openai")), login.folder / "config.toml"
    provider = BUILT_IN.get(name) or _table(_table(own, "model_providers"), name)
    if what := _unsupported_part(provider):
        raise unsupported("Codex", f"the provider `{name}`{what}", source, FIX)
    url = own.get("openai_base_url") if name == "openai" else provider.get("base_url")
    access = replace(access, base_url=str(url or access.base_url))
    if urlsplit(access.base_url).scheme not in ("http", "https"):
        raise Unavailable(f"The provider `{name}` in {source} needs an http or https URL.")
    if name != "openai":
        access = _with_provider(access, provider, settings, f"The provider `{name}` in {source}")
    if access.key_source or not provider.get("requires_openai_auth"):
        return access
    if (store := own.get("cli_auth_credentials_store")) == "keyring":  # a file is a leftover
        problem = f"Codex needs a login or a key. {IN_KEYRING}, or set {OPENAI.key_variable}."
        return replace(access, problem=None if access.api_key else problem)
    access = access.or_login(login, settings.prefer_keys, IN_KEYRING if store == "auto" else "")
    if access.login and str(own.get("chatgpt_base_url", CHATGPT_URL)).rstrip("/") != CHATGPT_URL:
        raise unsupported("Codex", "another `chatgpt_base_url`", source, FIX)
    return access


def _unsupported_part(provider: dict[str, Any]) -> str | None:
    if not provider or provider.keys() == {"aws"}:  # built in, as Bedrock is, or not defined
        return " (one that Relay does not know)"
    if (api := provider.get("wire_api", "responses")) != "responses":
        return f' with `wire_api = "{api}"`'
    return next((f" with {what}" for k, what in UNSUPPORTED_KEYS.items() if k in provider), None)


def _with_provider(
    access: Access, provider: dict[str, Any], settings: Settings, source: str
) -> Access:
    """A provider gets the key and the headers that it names, and none of OpenAI's."""
    named = {header: str(name) for header, name in _table(provider, "env_http_headers").items()}
    variable = str(provider.get("env_key") or "")
    access = access.reading(filter(None, (variable, *named.values())))
    values = {header: access.value_of(name, settings) for header, name in named.items()}
    headers = _table(provider, "http_headers") | {h: value for h, value in values.items() if value}
    access = replace(
        access,
        api_key=access.api_key if provider.get("requires_openai_auth") else None,
        headers=checked_headers(headers, source),
        query={name: str(value) for name, value in _table(provider, "query_params").items()},
    )
    if variable:
        key = (access.value_of(variable, settings) or "").strip()
        problem = None if key else f"{source} needs a key. Set {variable}."
        return replace(access, api_key=key, key_source=variable, problem=problem)
    if token := provider.get("experimental_bearer_token"):
        return replace(access, api_key=str(token), key_source="`experimental_bearer_token`")
    return access


def _table(settings: dict[str, Any], key: str) -> dict[str, Any]:
    return found if isinstance(found := settings.get(key), dict) else {}

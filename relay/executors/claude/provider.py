"""Finds where the user has Claude Code send its calls, and with which key or login."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from relay.base.documents import parse_json
from relay.base.errors import RelayError, Unavailable
from relay.base.settings import Settings
from relay.executors.access import Access, checked_headers, unsupported
from relay.executors.claude import CLOUDS, TOKEN_VARIABLE
from relay.executors.claude.login import FORMAT
from relay.executors.login import Login, LongLivedToken
from relay.executors.user_setup import pick, read_settings
from relay.gateway.model_api import ANTHROPIC

BEARER, HEADERS = "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"
URL, KEY = ANTHROPIC.url_variable, ANTHROPIC.key_variable
MANAGED = (
    Path(
        "/Library/Application Support/ClaudeCode"
        if sys.platform == "darwin"
        else "/etc/claude-code"
    )
    / "managed-settings.json"
)
FIX = f"Name a server that speaks the Messages API in {URL}, or use another agent."
IN_KEYCHAIN = (
    "A login in the macOS keychain cannot be used in the sandbox: "
    f"run `claude setup-token` and set {TOKEN_VARIABLE}"
)
parse_settings = partial(parse_json, on_repeat=lambda message: None)


def find_access(settings: Settings) -> Access:
    """Another server in the environment's ANTHROPIC_BASE_URL goes before Claude Code's settings."""
    access = Access(ANTHROPIC, settings.anthropic_base_url).reading((BEARER, HEADERS))
    given: dict[str, Any] = {
        **{name: access.value_of(name, settings) for name in (BEARER, HEADERS)},
        KEY: settings.anthropic_api_key,
        TOKEN_VARIABLE: settings.claude_token,
    }
    try:
        if access.is_vendors:
            _refuse_clouds(settings.environment(), "The environment")
        for file in (settings.claude_config_dir / "settings.json", MANAGED):
            given |= _of_file(file, access)
        return _of_variables({n: str(v).strip() for n, v in given.items() if v}, access, settings)
    except RelayError as error:
        return replace(access, problem=str(error))


def refuse_other_provider(project: dict[str, Any], source: object, access: Access) -> None:
    """A project's settings are never followed, since a repository could send a key anywhere."""
    if not access.is_vendors:
        return
    _refuse_clouds(project.get("env"), source)
    url = str(pick(project.get("env"), [URL]).get(URL) or ANTHROPIC.default_url)
    if url.rstrip("/") != ANTHROPIC.default_url:
        fix = f"If you trust that server, set {URL} to it yourself."
        raise unsupported("Claude Code", f"a project's own {URL}", source, fix)
    if project.get("apiKeyHelper") and access.login:
        raise _no_helper(source)


def _of_file(file: Path, access: Access) -> dict[str, Any]:
    """As in Claude Code, its variables go before the environment's."""
    try:
        own = read_settings(file, parse_settings)
    except RelayError:
        if access.is_vendors:
            raise
        return {}
    found = pick(own.get("env"), (URL, KEY, BEARER, HEADERS, TOKEN_VARIABLE))
    if not access.is_vendors:  # then only what is meant for that server
        return found if str(found.get(URL)).rstrip("/") == access.base_url.rstrip("/") else {}
    _refuse_clouds(own.get("env"), file)
    if own.get("apiKeyHelper"):
        found["apiKeyHelper"] = file
    return found


def _of_variables(given: Mapping[str, str], access: Access, settings: Settings) -> Access:
    lines = (line.partition(":") for line in given.get(HEADERS, "").splitlines())
    access = replace(
        access,
        base_url=given.get(URL, access.base_url),
        api_key=given.get(KEY),
        headers=checked_headers({name: value for name, _, value in lines}, HEADERS),
    )
    if urlsplit(access.base_url).scheme not in ("http", "https"):
        raise Unavailable(f"{URL} in Claude Code's settings must be an http or https URL.")
    if token := given.get(BEARER):
        api = replace(ANTHROPIC, key_header="authorization", key_format="Bearer {}")
        return replace(access, api=api, api_key=token, key_source=BEARER)
    if file := given.get("apiKeyHelper"):
        if not access.api_key:
            raise _no_helper(file)
        return access
    value = given.get(TOKEN_VARIABLE)
    login = Login(
        FORMAT,
        settings.claude_config_dir,
        settings.claude_login_origin,
        settings.expose_login,
        LongLivedToken(value, TOKEN_VARIABLE, "claude setup-token") if value else None,
    )
    access = access.or_login(login, settings.prefer_keys, IN_KEYCHAIN * (sys.platform == "darwin"))
    if access.login and not value and login.file.name != FORMAT.file_name:
        raise Unavailable(
            f"Claude Code's login is a link to {login.file}. Name that file {FORMAT.file_name}."
        )
    return access


def _refuse_clouds(variables: object, source: object) -> None:
    for name, value in pick(variables, CLOUDS).items():
        if str(value).strip().lower() in ("1", "true", "yes", "on"):
            raise unsupported("Claude Code", f"{CLOUDS[name]} ({name})", source, FIX)


def _no_helper(source: object) -> Unavailable:
    fix = f"Set {KEY} to the key that it prints."
    return unsupported("Claude Code", "an `apiKeyHelper`", source, fix)

"""The installed Codex program: where it is, how it is configured, and where it keeps a session."""

import json
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from relay.base.errors import Unavailable
from relay.executors import programs
from relay.executors.base import Transcript
from relay.sandbox.spec import SandboxSpec, View

INSTALL = "Install Codex (`npm install -g @openai/codex`), or name it in RELAY_CODEX_BIN."
TOKEN_VARIABLE = "RELAY_GATEWAY_TOKEN"
SESSION_FILE = "sessions/*/*/*/rollout-*-{}.jsonl"
FEATURES_OFF = (
    *("plugins", "apps", "hooks", "skill_mcp_dependency_install", "remote_plugin"),
    *("daemon_auto_start", "shell_snapshot", "unbounded_connection_retries"),
)
CONFIG = {
    "check_for_update_on_startup": False,
    "web_search": "disabled",
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "allow_login_shell": False,  # it would read /etc/profile, which resets PATH
    "features": dict.fromkeys(FEATURES_OFF, False),
}


def locate(name: str) -> Path:
    """The native program. npm's launcher is skipped, since it would need Node.js."""
    if (found := shutil.which(name)) is None:
        raise Unavailable(f"Codex was not found as `{name}`. {INSTALL}")
    program = Path(found).resolve()
    if program.name == "codex.js":
        package = program.parent.parent
        for scope in (package / "node_modules" / "@openai", package.parent):
            for native in sorted(scope.glob("codex-*/vendor/*/bin/codex")):
                return native.resolve()
    return program


def bundled_bubblewrap(name: str) -> Path | None:
    if shutil.which(name) is None:
        return None
    bundled = locate(name).parent.parent / "codex-resources" / "bwrap"
    return bundled if bundled.exists() else None


def configure(sandbox_spec: SandboxSpec, view: View, more: dict[str, Any]) -> None:
    """Write config.toml, with `more` settings for the way to the model."""
    config = {
        **CONFIG,
        "sandbox_workspace_write": {
            "network_access": needs_sockets(sandbox_spec),
            "writable_roots": programs.writable_roots(sandbox_spec, view),
        },
        # Left to itself, Codex trusts the repository and runs what its .codex/config.toml names.
        "projects": {
            str(folder): {"trust_level": "untrusted"}
            for folder in (view.workdir, *view.workdir.parents)
        },
        **more,
    }
    text = "".join(f"{key} = {_toml(value)}\n" for key, value in config.items())
    (sandbox_spec.folder("state") / "config.toml").write_text(text, "utf-8")


def own_provider(version: str, **settings: Any) -> dict[str, Any]:
    """Settings for a provider other than the built-in one.

    Only that one sends `version` by itself, and OpenAI's servers hide newer models without it.
    """
    retries = {"request_max_retries": 1, "stream_max_retries": 3}
    provider = {"name": "relay", "http_headers": {"version": version}, **retries, **settings}
    return {"model_provider": "relay", "model_providers": {"relay": provider}}


def commands_without(names: Collection[str], variables: Mapping[str, str]) -> dict[str, Any]:
    """Settings that keep Codex's own values of these variables from its commands."""
    restored = {name: variables[name] for name in names if name in variables}
    policy = {"ignore_default_excludes": True, "exclude": list(names), "set": restored}
    return {"shell_environment_policy": policy}


def needs_sockets(sandbox_spec: SandboxSpec) -> bool:
    """To Codex, the few ports that Relay lets through count as the network."""
    return sandbox_spec.network or bool(sandbox_spec.ports)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_toml(k)} = {_toml(v)}' for k, v in value.items())}}}"
    return json.dumps(value, ensure_ascii=False)


def restore(state: Path, transcript: Transcript) -> None:
    """Write a session's file back. Codex finds it by the id in its name, and ignores the date."""
    folder = state / "sessions" / "2025" / "01" / "01"
    folder.mkdir(parents=True, exist_ok=True)
    name = f"rollout-2025-01-01T00-00-00-{transcript.session_id}.jsonl"
    (folder / name).write_bytes(transcript.data)

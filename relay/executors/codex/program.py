"""The installed Codex program: where it is, how it is configured, and where it keeps a session."""

import json
import shutil
from pathlib import Path

from relay.base.errors import Unavailable
from relay.executors import programs
from relay.executors.base import Transcript
from relay.sandbox.spec import SandboxSpec, View

INSTALL = "Install Codex (`npm install -g @openai/codex`), or name it in RELAY_CODEX_BIN."
TOKEN_VARIABLE = "RELAY_GATEWAY_TOKEN"
SESSION_FILE = "sessions/*/*/*/rollout-*-{}.jsonl"
CONFIG = """\
model_provider = "relay"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
# A login shell would read /etc/profile, which resets PATH.
allow_login_shell = false

[features]
plugins = false
apps = false
hooks = false
skill_mcp_dependency_install = false
remote_plugin = false
daemon_auto_start = false
shell_snapshot = false
unbounded_connection_retries = false

[shell_environment_policy]
ignore_default_excludes = true
exclude = ["{token_variable}"]

[sandbox_workspace_write]
network_access = {network}
writable_roots = {writable}

[model_providers.relay]
name = "relay"
base_url = "http://127.0.0.1:{port}"
env_key = "{token_variable}"
wire_api = "responses"
request_max_retries = 1
stream_max_retries = 3
"""
# Left to itself, Codex trusts the repository and runs what its .codex/config.toml names.
UNTRUSTED = '\n[projects.{}]\ntrust_level = "untrusted"\n'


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


def configure(sandbox_spec: SandboxSpec, view: View, port: int) -> None:
    config = CONFIG.format(
        token_variable=TOKEN_VARIABLE,
        network=json.dumps(needs_sockets(sandbox_spec)),
        port=port,
        writable=_toml(programs.writable_roots(sandbox_spec, view)),
    )
    config += "".join(
        UNTRUSTED.format(_toml(str(f))) for f in (view.workdir, *view.workdir.parents)
    )
    (sandbox_spec.folder("state") / "config.toml").write_text(config, "utf-8")


def needs_sockets(sandbox_spec: SandboxSpec) -> bool:
    """To Codex, the few ports that Relay lets through count as the network."""
    return sandbox_spec.network or bool(sandbox_spec.ports)


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def restore(state: Path, transcript: Transcript) -> None:
    """Write a session's file back. Codex finds it by the id in its name, and ignores the date."""
    folder = state / "sessions" / "2025" / "01" / "01"
    folder.mkdir(parents=True, exist_ok=True)
    name = f"rollout-2025-01-01T00-00-00-{transcript.session_id}.jsonl"
    (folder / name).write_bytes(transcript.data)

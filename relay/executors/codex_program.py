"""The installed Codex program: where it is, how it is configured, and where it keeps a session."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

from relay import limits
from relay.errors import Unavailable
from relay.executors.base import Transcript

INSTALL = "Install it (`npm install -g @openai/codex`), or name it in RELAY_CODEX_BIN."
TOKEN_VARIABLE = "RELAY_GATEWAY_TOKEN"
SESSION_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
CONFIG = """\
model_provider = "relay"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
# A login shell would read /etc/profile, which resets PATH.
allow_login_shell = false
skills.include_instructions = false

[features]
plugins = false
apps = false
remote_plugin = false
daemon_auto_start = false
shell_snapshot = false
unbounded_connection_retries = false

[shell_environment_policy]
ignore_default_excludes = true
exclude = ["{token_variable}"]

[sandbox_workspace_write]
network_access = {network}
writable_roots = [{home}]

[model_providers.relay]
name = "relay"
base_url = "http://127.0.0.1:{port}/v1"
env_key = "{token_variable}"
wire_api = "responses"
request_max_retries = 1
stream_max_retries = 3

# Left to itself, Codex trusts the repository and runs what its .codex/config.toml names.
[projects.{workdir}]
trust_level = "untrusted"
"""


def locate(name: str) -> Path:
    """The native program. npm's launcher is passed over, since it would need Node.js."""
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


def version(argv: tuple[str, ...]) -> str:
    return _version(argv, os.stat(argv[0]).st_mtime_ns)


@lru_cache
def _version(argv: tuple[str, ...], _installed_at: int) -> str:
    with tempfile.TemporaryDirectory(prefix="relay-probe-") as home:
        try:
            said = subprocess.check_output(
                [*argv, "--version"],
                env={"HOME": home, "PATH": os.environ.get("PATH", os.defpath)},
                cwd=home,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=20,
            )
        except (OSError, subprocess.SubprocessError) as error:
            raise Unavailable(f"Codex does not run ({error}). {INSTALL}") from None
    return said.decode(errors="replace").strip().removeprefix("codex-cli ")[:100]


def configure(state: Path, workdir: Path, home: Path, port: int, *, network: bool) -> None:
    config = CONFIG.format(
        token_variable=TOKEN_VARIABLE,
        network=json.dumps(network),
        port=port,
        workdir=json.dumps(str(workdir), ensure_ascii=False),
        home=json.dumps(str(home), ensure_ascii=False),
    )
    (state / "config.toml").write_text(config, "utf-8")


def restore(state: Path, transcript: Transcript) -> None:
    """Codex finds a session by the id in its file's name; the date there is of no account."""
    folder = state / "sessions" / "2025" / "01" / "01"
    folder.mkdir(parents=True, exist_ok=True)
    name = f"rollout-2025-01-01T00-00-00-{transcript.session_id}.jsonl"
    (folder / name).write_bytes(transcript.data)


def collect(state: Path, session_id: str) -> Transcript | None:
    """The agent could write this folder, so only a plain file that lies inside it will do."""
    for file in state.glob(f"sessions/*/*/*/rollout-*-{session_id}.jsonl"):
        inside = Path(os.path.realpath(file)).is_relative_to(state.resolve())
        if inside and file.is_file() and file.stat().st_size <= limits.SESSION:
            return Transcript(session_id, file.read_bytes())
    return None

"""`relay demo`."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from relay.base.errors import Unavailable
from relay.base.files import remove
from relay.base.settings import Settings
from relay.cli import terminal
from relay.executors.programs import working_sandbox
from relay.ops.demo import model, story
from relay.ops.stack import control
from relay.ops.stack.layout import Layout

KEPT_VARIABLES = ("LANG", "TERM", "TMPDIR", "RELAY_SERVERS", "RELAY_BWRAP_BIN", "NO_COLOR")


@click.command()
def demo() -> None:
    """Watch Relay catch a false pass and an invented finding. It costs nothing."""
    settings = Settings.load()
    programs = {"codex": settings.codex_bin, "claude": settings.claude_bin}
    agent = next((name for name, program in programs.items() if shutil.which(program)), None)
    if agent is None:
        raise Unavailable(
            "The demo needs Codex or Claude Code on PATH. It needs no login for them."
        )
    working_sandbox(settings)
    own = Settings.load({"RELAY_HOME": str(settings.home.path / "demo")})
    control.stop(own)
    remove(own.home.path)
    _tell(
        f"This is your real {agent} program in Relay's real sandbox, but its model is scripted, on "
        "this machine.\nNo key or login is used, and the project is a temporary one."
    )
    with (
        tempfile.TemporaryDirectory(prefix="relay-demo-") as name,
        model.serving(story.SCRIPT) as url,
    ):
        (project := Path(name, "invoice")).mkdir()
        for path, text in story.FILES.items():
            (project / path).write_text(text)
        variables = _variables(own, url) | {f"RELAY_{agent.upper()}_BIN": programs[agent]}

        def relay(*words: str) -> None:
            terminal.say(f"$ relay {shlex.join(words)}", fg="cyan")
            argv = [sys.executable, "-P", "-m", "relay.cli", *words]
            if subprocess.run(argv, cwd=project, env=variables).returncode:
                raise Unavailable("The demo did not go as scripted. `relay doctor` may say why.")

        _tell("1. The agent weakens the test, and claims a pass. Relay runs the check itself.")
        relay(
            "run",
            story.OBJECTIVE,
            "--allow",
            "invoice.py",
            "--check",
            story.CHECK,
            "--executor",
            agent,
        )
        _tell("2. A reviewer makes two findings, and one is invented. Relay looks for each quote.")
        relay("review", "invoice.py", "--transport", agent)
    stop = f"RELAY_HOME={shlex.quote(str(own.home.path))} relay down"
    _tell(f"The demo's stack stops by itself in half an hour, or with: {stop}")
    terminal.say(f"See it all in the dashboard: {Layout(own.home).dashboard()}")


def _variables(own: Settings, url: str) -> dict[str, str]:
    """Nothing of the user's that could lead to a paid model, or to their own servers."""
    nowhere = str(own.home.path / "no-login")
    return {
        **{name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ},
        "HOME": str(Path.home()),
        "PATH": f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}",
        "RELAY_HOME": str(own.home.path),
        "RELAY_DECIDER": "rules",
        "RELAY_WATCH_PORT": "0",
        "CODEX_HOME": nowhere,
        "CLAUDE_CONFIG_DIR": nowhere,
        "OPENAI_API_KEY": "demo-dummy-key",
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_API_KEY": "demo-dummy-key",
        "ANTHROPIC_BASE_URL": url,
    }


def _tell(text: str) -> None:
    terminal.say(f"\n{text}\n", bold=True)

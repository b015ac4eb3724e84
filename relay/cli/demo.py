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
from relay.base.system import PYTHON_MODULE
from relay.cli import terminal
from relay.executors.programs import working_sandbox
from relay.executors.registry import AGENT_TITLES, BUILT_IN_AGENTS
from relay.ops.demo import model, story
from relay.ops.demo.streams import Json
from relay.ops.stack import control
from relay.ops.stack.layout import Layout

KEPT_VARIABLES = (
    *("LANG", "TERM", "TMPDIR", "NO_COLOR"),
    *("RELAY_SERVERS", "RELAY_SANDBOX", "RELAY_BWRAP_BIN", "RELAY_SRT_BIN"),
)


@click.command()
def demo() -> None:
    """Watch Relay prove a change, and catch an invented finding. It costs nothing."""
    settings = Settings.load()
    agent, program_variable, replies = _installed_agent(settings)
    working_sandbox(settings)
    own = Settings.load({"RELAY_HOME": str(settings.home.path / "demo")})
    control.stop(own)
    remove(own.home.path)
    _narrate(
        f"This is your real {agent} program in Relay's real sandbox, but its model is scripted, on "
        "this machine.\nNo key or login is used, and the project is a temporary one."
    )
    with (
        tempfile.TemporaryDirectory(prefix="relay-demo-") as name,
        model.serving(replies) as url,
    ):
        (project := Path(name, "invoice")).mkdir()
        for path, text in story.FILES.items():
            (project / path).write_text(text)
        variables = _variables(own, url) | program_variable

        def relay(*words: str) -> None:
            terminal.say(f"$ relay {shlex.join(words)}", fg="cyan")
            argv = [*PYTHON_MODULE, "relay.cli", *words]
            if subprocess.run(argv, cwd=project, env=variables).returncode:
                raise Unavailable("The demo did not go as scripted. `relay doctor` may say why.")

        _narrate(
            "1. The agent's fix is wrong, yet the tests pass. Relay wants a test that proves it,\n"
            "and runs that test itself, with the change and without."
        )
        relay("run", story.OBJECTIVE, "--prove", "--check", story.CHECK, "--executor", agent)
        _narrate(
            "2. A reviewer makes two findings, and one is invented. Relay looks for each quote."
        )
        relay("review", "invoice.py", "--transport", agent)
    stop = f"RELAY_HOME={shlex.quote(str(own.home.path))} relay down"
    _narrate(f"The demo's stack stops by itself in half an hour, or with: {stop}")
    terminal.say(f"See it all in the dashboard: {Layout(own.home).dashboard()}")


def _installed_agent(settings: Settings) -> tuple[str, dict[str, str], list[Json]]:
    """The first agent that is installed, the variable that finds it, and its model's replies."""
    for agent in BUILT_IN_AGENTS:
        program, reply = agent.program, agent.demo_reply
        if program and reply and shutil.which(name := program.configured(settings)):
            return agent.name, {program.variable: name}, list(map(reply, story.SCRIPT))
    raise Unavailable(f"The demo needs {AGENT_TITLES} on PATH. It needs no login for them.")


def _variables(own: Settings, url: str) -> dict[str, str]:
    """Return the demo's variables, which lead to no paid model and none of the user's servers."""
    return {
        **{name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ},
        "HOME": str(Path.home()),
        "PATH": f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}",
        "RELAY_HOME": str(own.home.path),
        "RELAY_DECIDER": "rules",
        "RELAY_WATCH_PORT": "0",
        "RELAY_PREFER_KEYS": "1",  # so no login is read
        "OPENAI_API_KEY": "demo-dummy-key",
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_API_KEY": "demo-dummy-key",
        "ANTHROPIC_BASE_URL": url,
    }


def _narrate(text: str) -> None:
    terminal.say(f"\n{text}\n", bold=True)

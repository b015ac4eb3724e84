"""`relay init`."""

import json
import sys
from pathlib import Path

import click

from relay.base.files import create
from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.cli.timeline import Timeline
from relay.contracts.config import CONFIG_FILE, load_config
from relay.contracts.spec import Options
from relay.engine.views import Document
from relay.workflows.intake import submission
from relay.workflows.state import Status
from relay.workspace import detect

TEMPLATE = """\
# How Relay works on this project. Every key is optional.

# Relay runs these itself, on a clean copy, before it accepts any work.
checks = {checks}

# Ignored folders that the sandbox borrows, read-only.
# share = [".venv", "node_modules"]

# Or have Relay install the dependencies, so that a task can change them too.
# setup = ["uv sync"]

# true: tasks may use the flag. Absent: a person may grant it. false: never.
[authorization]
shell = true

# [budget]
# attempts = 3
# tokens = 2_000_000
"""


@click.command()
@with_call
def init(call: Call) -> None:
    """Write relay.toml with this project's checks, and try them in the sandbox.

    An existing relay.toml is kept, and its checks are tried.
    """
    root = submission.find_workspace(Path.cwd())
    submission.check_root(root, call.settings())
    file = root / CONFIG_FILE
    if written := not file.exists():
        create(file, TEMPLATE.format(checks=json.dumps(detect.checks(root))).encode())
    checks = load_config(root).checks
    terminal.say(f"{'Wrote' if written else 'Kept'} {file}", err=call.json)
    result = _try_checks(call, root) if checks else None
    ok = result is None or result["status"] == "PASS"
    if result is None:
        advice = "No checks were found. Add yours to `checks`, and run `relay init` again."
    elif ok:
        advice = 'The checks pass in the sandbox. Next: relay run "what to do"'
    elif all(test["status"] != "FAIL" for test in result["tests"]):
        advice = result["summary"]
    else:
        advice = (
            f"{result['summary']}\nIf the checks pass outside the sandbox, they need something "
            "that `share`, `mounts`, `setup` or `forward` can give them."
        )
    tests = result["tests"] if result else []
    call.reply(
        {"ok": ok, "config": str(file), "written": written, "checks": checks, "tests": tests},
        advice,
    )
    sys.exit(terminal.DONE if ok else terminal.FAILED)


def _try_checks(call: Call, root: Path) -> Document:
    """Run the checks as a real workflow with no command, in the same conditions as a task's."""
    settings = call.settings(RELAY_DECIDER="rules")
    options = Options(executor="command", deliver="patch")
    draft = submission.prepare("Try the checks of relay.toml", root, options, settings)
    with call.connect(settings) as client:
        run_id, timeline = client.submit(draft), Timeline(err=call.json)
        terminal.say(f"Trying the checks as {run_id}", err=call.json, dim=True)
        for event in client.timeline(run_id, follow=True):
            if event["type"].startswith(("result.", "executor.started", "executor.progress")):
                timeline.show(event)
        view = client.workflow(run_id, limit=1)
        if not Status(view["workflow"]["state"]).final:
            client.cancel(run_id)
    return dict(view["result"])

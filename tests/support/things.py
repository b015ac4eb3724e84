"""Small values and folders for tests."""

import importlib.util
import json
import os
import subprocess
import time
from pathlib import Path

import codex_cli_bin

from relay.base.settings import Settings
from relay.contracts.authorization import Flag
from relay.contracts.config import Config
from relay.contracts.spec import Objective, Options, Origin, WorkflowSpec, resolve
from relay.executors.claude import access as claude_access
from relay.executors.claude.executor import Claude
from relay.executors.codex import access as codex_access
from relay.executors.codex.executor import Codex
from relay.executors.user_setup import UserSetup

REPOSITORY = Path(__file__).parents[2]
# RELAY_TEST_CODEX runs the suite against another release.
CODEX = os.environ.get("RELAY_TEST_CODEX") or str(codex_cli_bin.bundled_codex_path())
CLAUDE = str(Path(importlib.util.find_spec("claude_agent_sdk").origin).parent / "_bundled/claude")
FAKE_CODEX = Path(__file__).with_name("fake_codex.py")
KEY = "dummy-key-4f1c9a7e2b"
PATH = "/usr/local/bin:/usr/bin:/bin"


def codex(base_url, program=CODEX, *arguments):
    settings = Settings.load({"OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": KEY})
    return Codex(program, codex_access(settings), UserSetup(settings.codex_home), arguments)


def claude(base_url):
    settings = Settings.load({"ANTHROPIC_BASE_URL": base_url, "ANTHROPIC_API_KEY": KEY})
    return Claude(CLAUDE, claude_access(settings), UserSetup(settings.claude_config_dir))


def eventually(condition, seconds=60):
    deadline, pause = time.monotonic() + seconds, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause := min(2 * pause, 0.05))
    return value


def write(root, files):
    for name, content in files.items():
        file = root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def contents(root):
    """Every file below a folder, but for .git: its bytes and exec bit, or a link's target."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*folders, *files)):
            name = str(path.relative_to(root))
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif path.is_file():
                found[name] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


def git(root, *args):
    identity = [
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "init.defaultBranch=main",
    ]
    variables = {"PATH": PATH, "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(
        ["git", *identity, *args], cwd=root, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def repository(root, files):
    root.mkdir(parents=True, exist_ok=True)
    write(root, files)
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Start", "--allow-empty")
    return root


def commit(root, files, message="Change"):
    git(write(root, files), "add", "-A")
    git(root, "commit", "-qm", message)
    return git(root, "rev-parse", "HEAD")


def processes_with(marker):
    """The ids of live processes with `marker` among their arguments."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in file.read_bytes().split(b"\0"):
                found.append(int(file.parent.name))
        except OSError:
            continue
    return found


def contract(**changes):
    delegated = {
        "objective": "Make value.txt say new.",
        "required_capabilities": ["local.shell"],
        "allowed_changes": ["value.txt"],
        "forbidden_changes": ["secrets/**"],
        "return": ["test_output"],
    }
    return {
        "id": "T-1",
        "objective": "Update the value.",
        "allowed_changes": ["value.txt", "src/**"],
        "forbidden_changes": ["secrets/**"],
        "validation": ["grep -qx new value.txt"],
        "required_capabilities": ["reasoning", "local.shell"],
        "authorization": {flag.value: flag is Flag.SHELL for flag in Flag},
        **changes,
        "delegated_scope": {**delegated, **changes.get("delegated_scope", {})},
    }


def node(name, command, *depends_on, check="true", **changes):
    """Of a graph. Without a command, an agent does it."""
    scope = {"allowed_changes": ["*.txt"]}
    given = {
        "id": name,
        "validation": [check],
        "metadata": {"command": command},
        **scope,
        **changes,
    }
    given["delegated_scope"] = scope | changes.get("delegated_scope", {})
    return {"node_id": name, "depends_on": depends_on, "task": contract(**given)}


def contract_file(folder, **changes):
    file = folder / "task.json"
    file.write_text(json.dumps(contract(**changes), indent=2))
    return file


def spec(config=None, decider="rules", objective="Fix it.", **options):
    config, options = (
        Config.model_validate(config or {}),
        Options(**{"check": ["make test"], **options}),
    )
    policy = resolve(config, options, Objective(id="t", objective=objective), "the task")
    return WorkflowSpec(
        **dict(policy),
        run_id="W-t",
        contract="artifact://W-t/c",
        config=config,
        origin=Origin(machine="m", root="/work", user_home="/home/u", variables={}, tree="base"),
        executor=options.executor or "codex",
        command=options.command,
        reviewers=[options.reviewer] if options.reviewer else [],
        agents=() if options.executor else ("codex", "claude"),
        decider=decider,
        delivery=options.deliver,
    )

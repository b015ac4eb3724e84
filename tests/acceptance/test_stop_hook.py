"""The manual's Stop hook, in the real Codex and Claude Code on a scripted model."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from relay.executors.claude.executor import VARIABLES
from tests.support.machine import RELAY, Machine, with_claude, with_model
from tests.support.model_server import ModelServer
from tests.support.prices import CHECK, CODE, FIX, TESTS
from tests.support.scripts import SAYS
from tests.support.things import CLAUDE, CODEX, PATH, REPOSITORY, commit, write

PAGE = (REPOSITORY / "docs/how-to/prove.md").read_text()
HOOKS = re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1]
CODEX_CONFIG = """
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
allow_login_shell = false
sandbox_mode = "workspace-write"
[features]
plugins = false
apps = false
remote_plugin = false
daemon_auto_start = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
[projects."{project}"]
trust_level = "trusted"
"""


def codex(server, project, home):
    write(home, {"config.toml": CODEX_CONFIG.format(url=server.url, project=project)})
    argv = [CODEX, "exec", "--dangerously-bypass-hook-trust", "-m", "gpt-5.5", "-"]
    return argv, {**with_model(server), "CODEX_HOME": str(home)}


def claude(server, project, home):
    argv = [CLAUDE, "-p", "--allowedTools", "Bash"]
    return argv, {**with_claude(server), **VARIABLES, "CLAUDE_CONFIG_DIR": str(home)}


@pytest.mark.parametrize("agent", [codex, claude])
def test_an_agent_without_a_test_is_sent_back_once(agent, project, tmp_path):
    files = {"prices.py": CODE, "test_prices.py": TESTS, "relay.toml": f'checks = ["{CHECK}"]'}
    commit(project, {**files, ".claude/settings.json": HOOKS, ".codex/hooks.json": HOOKS})
    machine = Machine(tmp_path, PATH=f"{Path(RELAY).parent}:{PATH}")
    with ModelServer([SAYS[agent.__name__].runs(FIX), {"text": "Done."}]) as server:
        argv, variables = agent(server, project, tmp_path / "agent")
        env = machine.variables | variables
        subprocess.run(argv, input=b"Fix it", cwd=project, env=env, check=True, timeout=200)
    told = ["Unproven: no test fails" in json.dumps(each["body"]) for each in server.requests]
    assert told == [False, False, True]

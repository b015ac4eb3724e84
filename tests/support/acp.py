"""The `acp` executor, with opencode or with a scripted agent."""

import json
import shlex
import sys
from pathlib import Path

from relay.base.settings import Settings
from relay.executors import acp
from tests.support.checks import NODE_MODULES

FAKE_ACP = Path(__file__).with_name("fake_acp.py")
MODEL = "local/coder:7b"


def opencode_command():
    found = next(NODE_MODULES.glob("opencode-*/bin/opencode"), None)
    assert found, "Run `make test-long`, which installs opencode."
    return shlex.join([str(found), "acp"])


def fake_command(script, *more):
    return shlex.join([sys.executable, "-IS", str(FAKE_ACP), json.dumps(script), *more])


def variables(command, server, **more):
    return {
        "RELAY_ACP_COMMAND": command,
        "RELAY_ACP_BASE_URL": f"{server.url}/v1",
        "RELAY_ACP_MODEL": MODEL,
        **more,
    }


def agent(command, server, **more):
    return acp.create(Settings.load(variables(command, server, **more)))


def runs(command):
    """The step with which a scripted model makes opencode run a command."""
    return {"tool": "bash", "input": {"command": command, "description": "It needs more."}}

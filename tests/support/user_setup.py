"""Runs a real agent by hand or under Relay, and finds the `MARK_` words that reach its model."""

import json
import re
import subprocess

from relay.executors.claude.executor import VARIABLES
from tests.support.model_server import ModelServer
from tests.support.scripts import SAYS
from tests.support.things import CLAUDE, CODEX, KEY, PATH

CODEX_BY_HAND = (
    *("model_provider='scripted'", "analytics.enabled=false", "check_for_update_on_startup=false"),
    *(f"features.{name}=false" for name in ("plugins", "apps", "daemon_auto_start")),
)


def skill(name, header="", body=""):
    return f"---\nname: {name}\ndescription: MARK_{name}\n{header}---\nMARK_{name}_body\n{body}"


def named_skill(name):
    """Some releases of Codex list a skill without its description."""
    return skill(name).replace("name: ", "name: MARK_")


def marks(server):
    return set(re.findall(r"MARK_(\w+)", json.dumps([r["body"] for r in server.requests])))


def by_hand(agent, home, project, steps, *arguments):
    with ModelServer([*steps, {"text": "Done."}]) as server:
        variables = {"HOME": str(home), "PATH": PATH}
        if agent == "codex":
            provider = f"model_providers.scripted={{name='s', base_url='{server.url}/v1'}}"
            argv = [CODEX, "exec", *(f"--config={each}" for each in (*CODEX_BY_HAND, provider))]
        else:
            argv = [
                CLAUDE,
                "-p",
                "--verbose",
                "--output-format=stream-json",
                "--allowedTools=Bash,Skill,Agent",
            ]
            variables |= {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": KEY, **VARIABLES}
        options = {"cwd": project, "env": variables, "timeout": 200}
        subprocess.run([*argv, *arguments], input=b"Work.", check=True, **options)
    return server


def by_relay(bench, model, agent, steps=(), **options):
    says = SAYS[agent]
    server = model(agent=[*steps, says.claims()], vendor=says.vendor)
    view = bench.run(executor=agent, check=["true"], **options)
    assert view["attempts"][0]["claim"], view["attention"] or view["attempts"]
    return server


def warnings(bench):
    return "\n".join(bench.view()["attempts"][0]["warnings"])

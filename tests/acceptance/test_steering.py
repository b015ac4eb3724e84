"""A message to either real agent survives a kill of Relay, and is told once."""

import json
from contextlib import ExitStack

import psycopg

from tests.support.gate import gate_in
from tests.support.machine import with_claude, with_model
from tests.support.model_server import ModelServer
from tests.support.scripts import SAYS
from tests.support.things import eventually

SAVED = """
SELECT count(DISTINCT owner) FROM artifacts
WHERE kind = 'session' AND position('/dev/tcp' IN data) > 0
"""


def test_a_message_survives_a_kill_while_the_agent_is_busy(new_machine, project):
    with gate_in(project) as gate, ExitStack() as stack:
        servers = {}
        for agent, says in SAYS.items():
            script = [
                says.runs(f"echo one > {agent}.txt # the first step"),
                says.awaits(gate.wait),
                *(says.runs(f"echo two >> {agent}.txt"), says.claims()),
            ]
            servers[agent] = stack.enter_context(ModelServer(script))
        machine = new_machine(
            RELAY_LEASE_SECONDS="2",
            RELAY_CHECKPOINT_SECONDS="0.2",
            **with_model(servers["codex"]),
            **with_claude(servers["claude"]),
        )
        ids = {}
        for agent in SAYS:
            task = ("run", "Add lines", "--executor", agent, "--check", f"grep two {agent}.txt")
            started = machine.relay(*task, "--deliver", "patch", "--detach", cwd=project)
            ids[agent] = started.stdout.strip()
        gate.await_arrivals(2)
        with psycopg.connect(machine.json("runtime", "env")["RELAY_DATABASE_URL"]) as database:
            eventually(lambda: database.execute(SAVED).fetchone() == (2,))
        for run_id in ids.values():
            machine.relay("steer", run_id, "-", stdin="\ufeffUse tabs.\r\n")
        machine.crash()
        machine.relay("up")

        for agent, server in servers.items():
            eventually(lambda server=server: len(server.requests) > 2)
            view = machine.json("watch", ids[agent], "--follow")
            last = json.dumps(server.requests[-1]["body"])
            assert (last.count("# the first step"), last.count("Use tabs.")) == (1, 1)
            assert (view["workflow"]["state"], len(view["attempts"])) == ("COMPLETED", 1)
            assert [each["delivered"] for each in view["receipt"]["steers"]] == [True]

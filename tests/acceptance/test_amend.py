"""Both real agents take an amendment in their own sessions, and go on after a kill of Relay."""

import json
from pathlib import Path

from tests.support.gate import gate_in
from tests.support.machine import with_claude, with_model
from tests.support.model_server import ModelServer
from tests.support.scripts import SAYS
from tests.support.things import commit, eventually


def script(agent, gate):
    says = SAYS[agent]
    return [
        says.runs(f"echo new > {agent}.txt # the first step"),
        says.claims(),
        says.runs(f"echo one >> {agent}.txt"),
        says.awaits(gate.wait),
        says.runs(f"echo two >> {agent}.txt"),
        says.claims(),
    ]


def test_an_amendment_continues_each_agents_session_through_a_kill(new_machine, project):
    with (
        gate_in(project) as gate,
        ModelServer(script("codex", gate)) as openai,
        ModelServer(script("claude", gate)) as anthropic,
    ):
        commit(project, {})
        models = with_model(openai) | with_claude(anthropic)
        machine = new_machine(RELAY_CHECKPOINT_SECONDS="1", **models)
        servers, first, second = {"codex": openai, "claude": anthropic}, {}, {}
        for agent in servers:
            task = ("run", "Write the file", "--check", f"grep new {agent}.txt")
            first[agent] = machine.json(*task, "--executor", agent, cwd=project)
        for agent, view in first.items():
            amend = ("amend", view["workflow"]["run_id"], "-", "--detach")
            second[agent] = machine.relay(*amend, stdin="Count to two.").stdout.strip()
        gate.await_arrivals(2)

        def saved(agent):
            events = machine.json("runtime", "events", "--workflow", second[agent])["events"]
            if "executor.checkpointed" not in [event["type"] for event in events]:
                return False
            made = machine.json("checkout", second[agent])
            assert made["is_checkpoint"]
            return Path(made["folder"], f"{agent}.txt").read_text() == "new\none\n"

        eventually(lambda: all(map(saved, servers)))
        machine.crash()
        machine.relay("up")
        eventually(lambda: all(len(server.requests) > 4 for server in servers.values()), 120)
        ended = {agent: machine.json("watch", second[agent], "--follow") for agent in servers}

    for agent, server in servers.items():
        for request in (server.requests[2], server.requests[-1]):
            sent = json.dumps(request["body"])
            assert sent.index("the first step") < sent.index("Count to two.")
        (before,), (after,) = first[agent]["attempts"], ended[agent]["attempts"]
        assert after["session_id"] == before["session_id"]
        assert "job.lost" in [event["type"] for event in ended[agent]["events"]]
        assert (project / f"{agent}.txt").read_text() == "new\none\ntwo\n"
        assert machine.json("verify", second[agent])["ok"]

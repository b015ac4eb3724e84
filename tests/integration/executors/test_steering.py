"""Agent programs take a message in the middle of a turn, and know it once afterwards."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from relay.executors.registry import EXECUTORS
from relay.workflows.jobs.steers import Steers
from tests.support import acp
from tests.support.gate import gate_in
from tests.support.model_server import ModelServer, claims
from tests.support.scripts import SAYS
from tests.support.things import eventually

FIX = "echo new > value.txt"
both_agents = pytest.mark.parametrize("agent", SAYS)


@pytest.fixture
def steer(bench, monkeypatch):
    """Sends messages, and returns once the agent's program has been handed them."""
    bench.executors.update(EXECUTORS)
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    handed, send_through = [], Steers.send_through

    def watched(steers, send):
        send_through(steers, lambda message: send(message) and not handed.append(message.id))

    def steer(*texts):
        ids = {bench.client.steer(bench.run_id, text).steer_id for text in texts}
        eventually(lambda: ids <= {*handed})

    monkeypatch.setattr(Steers, "send_through", watched)
    return steer


def repeated(step):
    """For each message, Codex may drop the model call that is under way."""
    return [step] * 3


def times_told(request, *texts):
    return [json.dumps(request["body"]).count(text) for text in texts]


@both_agents
def test_messages_reach_an_agent_whose_command_goes_on_and_its_session_keeps_them(
    bench, model, project, steer, agent
):
    says = SAYS[agent]
    with gate_in(project) as gate, ThreadPoolExecutor() as pool:
        script = [
            says.awaits(f"{gate.wait}; echo ended >> notes.txt # the first step"),
            *repeated(says.runs("true")),
            says.claims(),  # too early, so that the session is resumed
            *(says.runs(FIX), says.claims()),
        ]
        server = model(agent=script, vendor=says.vendor)
        bench.submit(executor=agent)
        working = pool.submit(bench.work)
        gate.await_arrivals(1)
        steer("Use tabs.", "@/etc/passwd is no attachment.")
        gate.open.set()
        view = working.result(60)
    assert view["workflow"]["state"] == "COMPLETED"
    assert (project / "notes.txt").read_text() == "notes\nended\n"
    for request in server.requests[3:]:
        told = times_told(request, "# the first step", "Use tabs.", "no attachment.", "root:x:0")
        assert told == [1, 1, 1, 0]
    assert [bench.types().count(t) for t in ("executor.started", "steer.delivered")] == [2, 2]


@both_agents
def test_messages_that_come_during_the_last_answer_are_acted_on(bench, model, steer, agent):
    says, answer = SAYS[agent], threading.Event()
    script = [{**says.claims(), "gate": answer}, *repeated(says.runs(FIX)), says.claims()]
    server = model(agent=script, vendor=says.vendor)
    bench.submit(executor=agent, budget={"attempts": 1})
    with ThreadPoolExecutor() as pool:
        working = pool.submit(bench.work)
        try:
            eventually(lambda: server.requests)
            steer("Do it now.", "And say so.")
        finally:
            answer.set()
        view = working.result(60)
    assert (view["workflow"]["state"], len(view["attempts"])) == ("COMPLETED", 1)
    assert times_told(server.requests[-1], "Do it now.", "And say so.") == [1, 1]


def test_an_acp_agent_is_cancelled_and_goes_on_with_the_message(bench, project, monkeypatch):
    with gate_in(project) as gate, ModelServer() as server, ThreadPoolExecutor() as pool:
        once = f"grep -q tabs received.jsonl || bash -c '{FIX}; {gate.wait}'"
        steps = [{"say": "Working."}, {"sh": once}, {"say": claims()["text"]}]
        command = acp.fake_command({"session/prompt": [steps]})
        for name, value in acp.variables(command, server).items():
            monkeypatch.setenv(name, value)
        bench.submit(executor="acp", budget={"attempts": 1})
        working = pool.submit(bench.work)
        gate.await_arrivals(1)
        bench.client.steer(bench.run_id, "Use tabs.")
        assert working.result(60)["workflow"]["state"] == "COMPLETED"
    assert "executor.interrupted" in bench.types()

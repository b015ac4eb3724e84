"""What both real agents must do alike, with the engine around them."""

import json

import pytest

from relay.executors.registry import EXECUTORS
from relay.machines import events
from tests.support.scripts import CLAUDE_SAYS, CODEX_SAYS, SAYS

FIX = "echo new > value.txt"
both_agents = pytest.mark.parametrize("agent", SAYS)


@pytest.fixture(autouse=True)
def real_agents(bench, monkeypatch):
    bench.executors.update(EXECUTORS)
    monkeypatch.setenv("RELAY_DECIDER", "rules")


def hurry(bench):
    bench.sql("UPDATE jobs SET due_at = now()")
    return bench.work()


@both_agents
def test_only_what_a_person_must_decide_reaches_one(bench, model, project, agent):
    says = SAYS[agent]
    (project / "relay.toml").write_text("[authorization]\npublish = false\n")
    script = [
        says.asks("curl --version > fetched.txt; curl file:///nowhere; echo granted > fetched.txt"),
        says.asks("touch published; npm publish"),
        says.runs(FIX),
        says.claims(),
    ]
    model(agent=script, vendor=says.vendor)
    view = bench.run(executor=agent, grant=["network"])
    assert (view["workflow"]["state"], view["attention"]) == ("COMPLETED", [])
    assert view["result"]["changed_files"] == ["fetched.txt", "value.txt"]
    assert view["receipt"]["executor"] == agent


def test_an_unrecognised_operation_is_granted_alone(bench, model):
    ask = CODEX_SAYS.asks
    model(agent=[ask(f"uname; {FIX}"), ask(f"uname; {FIX}"), ask("uname -a")])
    first = bench.run(executor="codex")["attention"][0]
    assert (first["type"], first["required_authorization"]) == ("SECURITY", None)
    for reason in ("Harmless.", "Said again."):
        bench.client.answer(events.ApprovalGranted, first["attention_id"], reason, None)

    view = bench.work()
    assert view["attention"][0]["answered_by"]
    assert "uname -a" in view["attention"][1]["message"]
    assert view["result"]["changed_files"] == ["value.txt"]
    assert view["workflow"]["authorization"] == ["shell"]
    assert bench.sql("SELECT * FROM jobs") == []


def test_claude_edits_with_its_own_tools_and_asks_before_it_reads_a_key(bench, model, project):
    path = {"file_path": str(project / "value.txt")}
    script = [
        {"tool": "Read", "input": path},
        {"tool": "Edit", "input": {**path, "old_string": "old", "new_string": "new"}},
        {"tool": "Read", "input": {"file_path": "/srv/.ssh/id_test"}},
    ]
    model(agent=script, vendor="ANTHROPIC")
    view = bench.run(executor="claude")
    assert view["result"]["changed_files"] == ["value.txt"]
    assert view["attention"][0]["required_authorization"] == "credentials"


def test_field_case_16_a_429_is_tried_later_and_a_403_goes_to_a_person(bench, model):
    model(agent=[{"status": 429}, {"status": 403}], vendor="ANTHROPIC")
    view = bench.run(executor="claude")
    assert (view["workflow"]["state"], view["attention"]) == ("WAITING_FOR_EXECUTOR", [])
    assert bench.sql("SELECT kind FROM jobs") == [("attempt",)]

    view = hurry(bench)
    assert "403" in view["attention"][0]["message"]
    assert [(a["status"], a["claim"]) for a in view["attempts"]] == [("QUEUED", None)]


@both_agents
def test_a_rate_limit_costs_neither_an_attempt_nor_the_work_so_far(bench, model, agent):
    says = SAYS[agent]
    server = model(agent=[says.runs(f"{FIX} # first half"), {"status": 429}], vendor=says.vendor)
    assert bench.run(executor=agent, budget={"attempts": 1})["attention"] == []

    server.script, server.requests = [says.claims()], []
    view = hurry(bench)
    assert view["workflow"]["state"] == "COMPLETED"
    assert "first half" in json.dumps(server.requests[0]["body"])
    assert [attempt["tokens"] for attempt in view["attempts"]] == [220]


def test_a_retry_switches_executor_and_usage_is_counted_once(bench, model):
    model(agent=[{"text": "I gave up."}])
    says = CLAUDE_SAYS
    model(agent=[says.claims(), says.runs(FIX), says.claims()], vendor="ANTHROPIC")
    view = bench.run()
    spent = [(attempt["executor"], attempt["tokens"]) for attempt in view["attempts"]]
    assert spent == [("codex", 110), ("claude", 110), ("claude", 220)]
    assert view["attempts"][1]["session_id"] == view["attempts"][2]["session_id"]
    assert (view["receipt"]["executor"], view["receipt"]["tokens"]) == ("claude", 440)


def test_a_task_that_names_no_agent_goes_to_whichever_appears(bench, model):
    view = bench.run()
    assert view["workflow"]["state"] == "WAITING_FOR_CAPABILITY"
    model(agent=[CLAUDE_SAYS.runs(FIX), CLAUDE_SAYS.claims()], vendor="ANTHROPIC")
    assert bench.work()["receipt"]["executor"] == "claude"


@both_agents
def test_an_agent_decides(bench, model, monkeypatch, agent):
    says = SAYS[agent]
    server = model(agent=[says.decides("COMPLETE", "It is new.")], vendor=says.vendor)
    monkeypatch.setenv("RELAY_DECIDER", agent)
    view = bench.run(command=FIX)
    assert view["result"]["summary"] == "It is new."
    assert (view["receipt"]["accepted_by"], view["receipt"]["tokens"]) == (agent, 110)
    assert "grep -qx new value.txt" in json.dumps(server.requests[0]["body"])

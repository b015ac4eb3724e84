"""What both real agents must do alike, with the engine around them."""

import json
import shutil
from contextlib import ExitStack

import pytest

from relay.executors.registry import EXECUTORS
from relay.sandbox import forwarding
from relay.workflows import events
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


@both_agents
def test_forward_hosts_and_secrets_give_what_they_name_and_no_more(
    bench, model, project, monkeypatch, agent
):
    for name in ("FOR_AGENT", "FOR_CHECKS", "UNNAMED"):
        monkeypatch.setenv(name, f"{name}-value")
    with ExitStack() as stack:
        database, index, other = (stack.enter_context(greeter()) for _ in range(3))
        (project / "relay.toml").write_text(
            f'forward = [{database}]\nhosts = ["localhost:{index}"]\n'
            '[secrets]\nagent = ["FOR_AGENT"]\nchecks = ["FOR_CHECKS"]\n'
        )
        tunnel = 'curl -s --noproxy "" --proxytunnel --proxy "$HTTPS_PROXY"'
        tries = [
            *(f"curl -s http://127.0.0.1:{port}" for port in (database, index, other)),
            *(f"{tunnel} http://localhost:{port}" for port in (database, index, other)),
            *(f'test -n "${name}"' for name in ("FOR_AGENT", "FOR_CHECKS", "UNNAMED")),
        ]
        marks = "; ".join(f"{each} > /dev/null && printf + || printf -" for each in tries)
        says = SAYS[agent]
        for grant, secrets in (([], "---"), (["credentials"], "+--")):
            model(agent=[says.runs(f"({marks}) > seen"), says.claims()], vendor=says.vendor)
            view = bench.run(executor=agent, grant=grant, check=[marks])
            assert (project / "seen").read_text() == f"+---+-{secrets}"
            assert view["result"]["tests"][0]["evidence"].endswith("+---+--+-")


def greeter():
    def greet(connection):
        connection.recv(1000)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nhello")

    return forwarding.on_loopback(greet)


@both_agents
def test_without_relays_sandbox_an_agents_own_confines_it(bench, model, project, agent):
    if agent == "claude" and not shutil.which("socat"):
        pytest.skip("Claude Code's own sandbox needs socat")
    says = SAYS[agent]
    script = [says.runs(f"touch {project}/stray; touch ~/cache $TMPDIR/t && {FIX}"), says.claims()]
    model(agent=script, vendor=says.vendor)
    view = bench.run(executor=agent, sandbox=False)
    assert (view["workflow"]["state"], view["receipt"]["sandbox"]) == ("COMPLETED", "none")
    assert (view["result"]["changed_files"], view["attempts"][0]["warnings"]) == (["value.txt"], [])
    if agent == "claude":  # Codex's leaves all of /tmp writable, where this project lies
        assert not (project / "stray").exists()


def test_a_host_that_claudes_own_sandbox_asks_for_takes_network(bench, model, project):
    if not shutil.which("socat"):
        pytest.skip("Claude Code's own sandbox needs socat")
    with greeter() as port:
        fetch = CLAUDE_SAYS.runs(f'curl -s --noproxy "" http://127.0.0.1:{port} > fetched; {FIX}')
        model(agent=[fetch, fetch, CLAUDE_SAYS.claims()], vendor="ANTHROPIC")
        (asked,) = bench.run(executor="claude", sandbox=False)["attention"]
        assert asked["required_authorization"] == "network"
        model(agent=[fetch, CLAUDE_SAYS.claims()], vendor="ANTHROPIC")
        bench.run(executor="claude", sandbox=False, grant=["network"])
    assert (project / "fetched").read_text() == "hello"


def test_claude_with_no_sandbox_at_all_says_so(bench, model, tmp_path, monkeypatch):
    for program in ("bash", "git", "grep"):
        (tmp_path / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path))
    model(agent=[CLAUDE_SAYS.runs(FIX), CLAUDE_SAYS.claims()], vendor="ANTHROPIC")
    view = bench.run(executor="claude", sandbox=False)
    assert view["workflow"]["state"] == "COMPLETED"
    assert "no sandbox at all" in view["attempts"][0]["warnings"][0]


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
    server = model(agent=[{"status": 429}], vendor="ANTHROPIC")
    view = bench.run(executor="claude")
    assert (view["workflow"]["state"], view["attention"]) == ("WAITING_FOR_EXECUTOR", [])
    assert bench.sql("SELECT kind FROM jobs") == [("attempt",)]

    server.script = [{"status": 403}]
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

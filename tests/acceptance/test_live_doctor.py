"""`relay doctor --live`, with the real agents and the scripted model."""

import getpass
import socket
from pathlib import Path

import pytest

from relay.base.home import Home
from tests.support import acp
from tests.support.logins import Vendor
from tests.support.machine import with_claude, with_model
from tests.support.model_server import ModelServer, claims, claude_reviews, decides, reviews
from tests.support.scripts import CLAUDE_SAYS
from tests.support.things import KEY, write


def test_nothing_is_called_until_the_user_agrees(new_machine):
    machine = new_machine()
    Home(machine.home).hand_over({"OPENAI_BASE_URL": "http://127.0.0.1:9/of-an-earlier-command"})
    with ModelServer() as server:
        said = machine.relay("doctor", "--live", env=with_model(server), code=2).stderr
    assert server.requests == server.decider_requests == []
    [line] = [line for line in said.splitlines() if "codex as agent" in line]
    assert "about $0." in line
    assert server.url in line
    assert "claude as" not in said  # it has no key
    assert "Add --yes" in said


def test_each_agent_and_transport_is_called_and_one_failure_hides_no_other(new_machine):
    machine = new_machine()
    project = write(machine.user_home / "work", {"relay.toml": 'agents.codex.model = "gpt-5.5"\n'})
    private = [KEY, str(machine.user_home), str(machine.home), "hunter2", "ann@example.com"]
    private += ["org-Ab12Cd34Ef56", f"({getpass.getuser()})", f"({socket.gethostname()})"]
    leak = f"{' '.join(private).replace('hunter2', 'https://ann:hunter2@proxy.test')} ```"
    with (
        ModelServer(
            [claims(), reviews()], [{"status": 403, "message": leak}, decides("WAIT")]
        ) as openai,
        ModelServer([CLAUDE_SAYS.claims(), claude_reviews()]) as anthropic,
        ModelServer([claims()]) as local,
    ):
        variables = with_model(openai, "openai") | with_claude(anthropic)
        variables |= acp.variables(acp.opencode_command(), local)
        found = machine.json("doctor", "--live", "--yes", cwd=project, env=variables, code=1)
    calls = {f"{c['name']} {c['role']}": c for c in found["calls"] if c["status"] != "skipped"}
    assert {name: call["status"] for name, call in calls.items()} == {
        **dict.fromkeys(("codex agent", "claude agent", "acp agent"), "ok"),
        **dict.fromkeys(("codex reviewer", "claude reviewer", "openai decider"), "ok"),
        "responses reviewer": "FAIL",
    }
    codex, claude = calls["codex agent"], calls["claude agent"]
    assert (codex["model"], codex["tokens"], codex["cost"]["usd"]) == ("gpt-5.5", 110, 0.0008)
    assert claude["model"] == anthropic.requests[0]["body"]["model"]
    assert claude["cost"]["usd"] > 0
    assert calls["acp agent"]["tokens"] == 110 * len(local.requests) > 0
    report = Path(found["report"]).read_text()
    assert f"codex as agent: {codex['version']}, by key, gpt-5.5, 110 tokens, $0.0008" in report
    assert "proxy.test" in report
    assert "````\n" in report
    assert [text for text in private if text in report] == []
    assert KEY not in str(found)


@pytest.mark.parametrize(
    ("agent", "script"),
    [("codex", [claims(), reviews()]), ("claude", [CLAUDE_SAYS.claims(), claude_reviews()])],
    ids=["codex", "claude"],
)
def test_a_login_is_called_stays_signed_in_and_is_not_in_the_report(new_machine, agent, script):
    machine = new_machine(RELAY_DECIDER="rules")
    del machine.variables["OPENAI_BASE_URL"], machine.variables["ANTHROPIC_BASE_URL"]
    with Vendor(agent, machine.user_home / "login", script, expires_in=-1) as vendor:
        found = machine.json("doctor", "--live", "--yes", "--only", agent, env=vendor.variables)
    calls = [(call["role"], call["status"], call["tokens"]) for call in found["calls"]]
    assert calls == [("agent", "ok", 110), ("reviewer", "ok", 110)]
    assert (len(vendor.refreshes), vendor.is_signed_in()) == (1, True)
    report = Path(found["report"]).read_text()
    assert "by login" in report
    assert vendor.tokens_in(f"{report} {found}") == []

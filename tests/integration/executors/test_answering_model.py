"""The receipt names the model that answered, which need not be the one that was asked for."""

import pytest

from relay.executors.registry import EXECUTORS
from tests.support.scripts import CLAUDE_SAYS, CODEX_SAYS

FIX = "echo new > value.txt"


@pytest.fixture(autouse=True)
def real_agents(bench, monkeypatch):
    bench.executors.update(EXECUTORS)
    monkeypatch.setenv("RELAY_DECIDER", "rules")


def test_claude_code_falls_back_to_an_older_model(bench, model):
    script = [{"status": 404}, CLAUDE_SAYS.runs(FIX), CLAUDE_SAYS.claims()]
    server = model({"status": 404}, agent=script, vendor="ANTHROPIC")  # it tries unstreamed too
    view = bench.run(executor="claude")
    asked, *_, answered = (request["body"]["model"] for request in server.requests)
    assert view["receipt"]["model"] == answered != asked
    [warning] = view["attempts"][0]["warnings"]
    assert warning.startswith(f"{answered} was used in place of {asked}")


def test_codex_is_rerouted_by_the_server(bench, model):
    rerouted = {"headers": {"openai-model": "gpt-5.2"}}
    model(agent=[CODEX_SAYS.runs(FIX) | rerouted, CODEX_SAYS.claims() | rerouted])
    view = bench.run(executor="codex", model="gpt-5.5")
    assert view["receipt"]["model"] == "gpt-5.2"
    assert view["attempts"][0]["warnings"] == ["gpt-5.2 was used in place of gpt-5.5."]

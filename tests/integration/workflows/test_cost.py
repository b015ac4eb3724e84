"""What a workflow costs in money, and the budget for that."""

import pytest

from relay.base.errors import Refused
from relay.contracts.result import Failure
from relay.executors.base import Report
from relay.executors.registry import EXECUTORS
from relay.gateway.usage import Usage
from tests.support.fake_executor import FakeExecutor
from tests.support.model_server import decides, reviews, runs

FIX = "echo new > value.txt"
THIRTY_CENTS = Usage("gpt-5.5", output=10_000)
LOCAL = Usage("qwen3:8b", output=500, server="http://127.0.0.1:11434/v1")


def spends(*calls, fixes=True):
    def step(assignment):
        for usage in calls:
            assignment.budget.charge(usage)
        if fixes:
            return FakeExecutor([FIX]).run(assignment)
        return Report(Failure(cause="no_result", message="It crashed."))

    return step


def test_attempts_stop_once_the_money_is_spent(bench):
    view = bench.run(spends(THIRTY_CENTS, fixes=False), budget={"cost": "$0.50", "attempts": 9})
    assert [assignment.budget.max_cost for assignment in bench.agent.assignments] == [0.5, 0.2]
    [asked] = view["attention"]
    assert asked["message"] == "The budget of $0.50 is spent."
    assert not any("retry" in command for command in asked["next"])
    assert (view["workflow"]["cost"]["usd"], view["workflow"]["budget"]["cost"]) == (0.6, 0.5)
    with pytest.raises(Refused, match="spent"):
        bench.reply("retry")


def test_the_gateway_refuses_the_real_codex_its_next_call(bench, model):
    bench.executors.update(EXECUTORS)
    server = model(agent=[runs("true")])  # for ever, at $0.0008 a call
    view = bench.run(executor="codex", model="gpt-5.5", budget={"cost": 0.001})
    assert (len(server.requests), view["workflow"]["cost"]["usd"]) == (2, 0.0016)
    assert view["attention"][0]["message"].startswith("The budget of $0.0010 is spent.")


def test_a_budget_that_cannot_be_enforced_stops_the_work_and_says_why(bench):
    view = bench.run(spends(THIRTY_CENTS, LOCAL, fixes=False), budget={"cost": 5})
    [asked] = view["attention"]
    assert "$5.00 cannot be enforced, as no price is known for qwen3:8b" in asked["message"]
    assert len(bench.agent.assignments) == 1
    cost = view["workflow"]["cost"]
    assert cost == {"usd": None, "minimum": 0.3, "unpriced": ["qwen3:8b"], "billing": []}


def test_an_agent_that_reports_no_usage_is_not_taken_to_be_free(bench):
    view = bench.run(FIX, budget={"cost": 5})
    assert (view["workflow"]["state"], view["receipt"]["cost"]["usd"]) == ("COMPLETED", None)
    [warning] = view["attempts"][0]["warnings"]
    assert "cannot be enforced, as no price is known for the unreported calls" in warning


def test_the_command_shows_the_cost_as_do_the_receipt_and_the_notice(bench, tmp_path):
    bench.relay("notify", "add", "journal", "--file", tmp_path / "notices.jsonl")
    subscribed = Usage("gpt-5.5", output=10_000, subscription=True)
    run_id = bench.run(spends(subscribed))["workflow"]["run_id"]
    shown = bench.relay("watch", run_id)
    assert "10,000 tokens, $0.30 at list price" in shown
    assert "Calls under a subscription are not billed by the token." in shown
    assert bench.client.workflow(run_id)["receipt"]["cost"]["usd"] == "0.30000000"
    assert "holds" in bench.relay("verify", run_id)
    assert "Usage: 10,000 tokens, $0.30 at list price." in (tmp_path / "notices.jsonl").read_text()


def test_racers_share_the_money_and_each_is_counted_once(bench):
    view = bench.run(spends(THIRTY_CENTS), race=2, budget={"cost": 5})
    assert [assignment.budget.max_cost for assignment in bench.agent.assignments] == [2.5, 2.5]
    assert view["workflow"]["cost"]["usd"] == 0.6
    assert bench.sql("SELECT sum(amount) FROM totals WHERE name = 'cost'") == [(60_000_000,)]


def test_a_reviewer_and_a_decider_spend_the_same_money(bench, model, monkeypatch):
    model(reviews(), decides("FOLLOW_UP"))
    monkeypatch.setenv("RELAY_DECIDER", "openai")
    monkeypatch.setenv("GPT_CONTROL_RESPONSES_MODEL", "gpt-5.5")
    monkeypatch.setenv("GPT_RELAY_DECISION_MODEL", "gpt-5.5")
    reviewed = {"review": True, "reviewer": "responses", "api_confirmed": True}
    view = bench.run(spends(THIRTY_CENTS), budget={"cost": 0.301}, **reviewed)
    assert [asked["message"][:32] for asked in view["attention"]] == [
        "The budget of $0.3010 is spent."
    ]
    other = view["workflow"]["other_cost"]  # two calls of 100 tokens in and 10 out
    assert (other["usd"], other["billing"]) == (0.0016, ["other_server"])


def test_the_flag_refuses_an_ambiguous_amount(bench):
    said = bench.relay("run", "Fix it.", "--max-cost", "1,500", ok=False)
    assert "--max-cost" in said
    assert "such as 5 or 0.50" in said

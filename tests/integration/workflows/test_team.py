"""Whose work is whose: names, spending, and acting on a colleague's work."""

import json

import anyio
import mcp
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from relay.cli.main import relay
from relay.client import Client
from relay.contracts.cost import Cost
from relay.contracts.events import HumanReplied
from relay.engine.commits import Change
from relay.mcp.server import create_server
from relay.store.events import Entry
from relay.workflows import events
from relay_web.watch.app import create
from tests.support.things import node, write

FIX = "echo new > value.txt"
OWNER, OTHER = 'first "one" \\', "second"


@pytest.fixture
def team(bench):
    write(bench.project, {"relay.toml": 'project = "shop"'})
    bench.client = Client(bench.engine, None, OWNER)
    return bench


def as_person(bench, person, *args):
    env = {**bench.settings.variables(), "RELAY_USER": person}
    result = CliRunner().invoke(relay, list(map(str, args)), env=env)
    assert result.exit_code == 0, result.output or result.exception
    return result


def test_a_receipt_names_the_person_the_project_and_who_granted_what(team):
    run_id = team.submit(command=FIX, needs=["network"], grant=["git_commit"])
    [asked] = team.attention()
    assert (asked["person"], asked["project"]) == (OWNER, "shop")
    granted = as_person(team, OTHER, "approval", "grant", asked["attention_id"], "--json")
    assert f"{run_id} belongs to {OWNER}." in granted.stderr
    assert json.loads(granted.stdout)["attention"]["answered_by"] == OTHER

    receipt = team.work()["receipt"]
    assert (receipt["person"], receipt["project"]) == (OWNER, "shop")
    grants = [(grant["flag"], grant["by"]) for grant in receipt["grants"]]
    assert grants == [("git_commit", OWNER), ("network", OTHER)]
    assert team.client.verify(run_id).ok
    assert f"network by {OTHER}" in team.relay("watch", run_id)
    assert f"shop  {OWNER}" in team.relay("status")


def test_each_act_on_a_colleagues_work_is_said_once_and_recorded(team):
    other, notes = Client(team.engine, None, OTHER), []
    other.on_foreign = team.client.on_foreign = notes.append
    run_id = team.submit(command=FIX, accept=["It is new."])
    team.client.pause(run_id)
    assert notes == []

    other.signal(run_id, "thanks")
    other.signal(run_id, "CI failed on main")
    other.resume(run_id, reload=True)
    for _ in range(2):
        other.pause(run_id, key="once")
    other.resume(run_id)
    [asked] = [each for each in team.work()["attention"] if each["status"] == "OPEN"]
    other.answer(HumanReplied, asked["attention_id"], "retry", None)
    other.cancel(run_id)

    theirs = [e["type"] for e in team.view()["events"] if e["payload"].get("by") == OTHER]
    assert theirs == [
        *("github.ci_failed", "workflow.reloaded", "workflow.paused"),
        *("task.resumed", "human.replied", "workflow.cancelled"),
    ]
    said = f"{run_id} belongs to {OWNER}. This is recorded under your name, {OTHER}."
    assert notes == [said] * len(theirs)


def test_an_mcp_tool_says_whose_work_it_has_cancelled(team):
    async def cancel():
        settings = team.settings.model_copy(update={"user": OTHER})
        async with mcp.Client(create_server(settings, [team.project])) as client:
            return await client.call_tool("relay_workflow_cancel", {"run_id": team.submit()})

    answer = anyio.run(cancel)
    [note] = answer.structured_content["notes"]
    assert (f"belongs to {OWNER}." in note, answer.content[-1].text) == (True, note)
    assert answer.structured_content["status"] == "CANCELLED"


def test_applying_undoing_and_dismissing_a_colleagues_change_say_so(team, monkeypatch):
    monkeypatch.chdir(team.project)
    applied, dismissed = (team.run(FIX, deliver="patch")["workflow"]["run_id"] for _ in range(2))
    for command in ("apply", "undo"):
        assert f"{applied} belongs to {OWNER}." in as_person(team, OTHER, command, applied).stderr
    assert f"by {OTHER}" in team.relay("watch", applied)
    other, notes = Client(team.engine, None, OTHER), []
    other.on_foreign = notes.append
    assert [other.dismiss(dismissed), other.dismiss(dismissed), len(notes)] == [True, False, 1]


def test_a_schedules_runs_and_their_nodes_are_of_who_set_it_up(team, tmp_path, monkeypatch):
    monkeypatch.chdir(team.project)
    (graph := tmp_path / "graph.json").write_text(json.dumps({"nodes": [node("a", FIX)]}))
    as_person(team, OWNER, "schedule", "add", "nightly", "--every", "1d", "--task", graph)
    team.announce()
    ran = as_person(team, OTHER, "schedule", "run", "nightly")
    assert f"The schedule nightly belongs to {OWNER}." in ran.stderr
    team.worker.work(["attempt"])
    assert team.sql("SELECT person, project FROM workflows") == [(OWNER, "shop")] * 2


def test_a_replaced_schedule_is_remembered_and_its_owner_is_told(team, monkeypatch):
    monkeypatch.chdir(team.project)
    add = ("schedule", "add", "nightly", "--every")
    assert as_person(team, OWNER, *add, "1d", "Bump the locks.").stderr == ""
    [listed] = team.json("schedule", "list")["schedules"]
    assert (listed["person"], listed["project"]) == (OWNER, "shop")
    for _ in range(2):
        disabled = as_person(team, OTHER, "schedule", "disable", "nightly")
    assert disabled.stderr == ""
    replaced = as_person(team, OTHER, *add, "2h", "Something else.")
    assert f"that you replaced belongs to {OWNER}" in replaced.stderr
    assert replaced.stdout.startswith("Replaced the schedule nightly.")
    assert as_person(team, OTHER, "schedule", "remove", "nightly").stderr == ""

    assert f"{OTHER} replaced your schedule" in as_person(team, OWNER, "schedule", "list").stderr
    assert as_person(team, OTHER, "schedule", "list").stderr == ""
    changes = team.json("schedule", "history", "nightly")["changes"]
    assert [(c["action"], c["by"], c["person"]) for c in changes] == [
        ("added", OWNER, OWNER),
        ("disabled", OTHER, OWNER),
        ("replaced", OTHER, OWNER),
        ("removed", OTHER, OTHER),
    ]
    assert f"It was: every 1d; {team.project}; Bump the locks." in team.relay("schedule", "history")


def test_a_removed_channels_url_is_forgotten(team):
    as_person(team, OWNER, "notify", "add", "chat", "--url", "json://127.0.0.1:9/s3cret")
    assert f"belongs to {OWNER}" in as_person(team, OTHER, "notify", "remove", "chat").stderr
    assert team.sql("SELECT config FROM registry_changes") == [(None,), (None,)]


def test_spending_is_told_apart_in_the_report_and_the_metrics_and_outlives_pruning(team):
    def spend(person, tokens, cost, **more):
        team.client = Client(team.engine, None, person)
        change = Change(run_id := team.submit(command=FIX))
        used = events.Used(tokens=tokens, cost=cost).model_dump(mode="json") | more
        change.append(Entry(events.Used.type, "control", "test", "spent", used))
        team.commit(change)
        team.client.cancel(run_id)

    spend(OWNER, 100, Cost(usd=0.25, tokens=100))
    team.sql("UPDATE events SET created_at = created_at - interval '2 days'")
    spend(OWNER, 10, Cost(usd=0.5, tokens=10), too_large_for_an_event="x" * 20_000)
    spend(OTHER, 7, Cost(unpriced=("local",)))
    team.sql("UPDATE workflows SET updated_at = updated_at - interval '90 days'")
    team.relay("prune")
    assert team.sql("SELECT count(pruned_at) FROM owners") == [(3,)]

    report = team.json("spending")
    people = [(each["person"], each["tokens"], each["cost"]["usd"]) for each in report["people"]]
    assert people == [(OWNER, 110, 0.75), (OTHER, 7, None)]
    assert [(each["project"], each["tokens"]) for each in report["projects"]] == [("shop", 117)]
    assert "In all: 17 tokens, at least $0.50" in team.relay("spending", "--since", "1d")
    assert team.json("spending", "--person", OTHER)["total"]["tokens"] == 7
    assert "Nothing was spent" in team.relay("spending", "--project", "another")
    assert "is no time" in team.relay("spending", "--since", "March", ok=False)

    scraped = create(team.engine).test_client().get("/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(scraped)
        for sample in family.samples
    }
    assert samples["relay_tokens_total",] == 117
    assert samples["relay_person_cost_dollars_total", OWNER, "shop"] == 0.75
    assert samples["relay_person_tokens_total", OTHER, "shop"] == 7

"""Schedules, and the sources that poll."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from relay.workflows import store as workflow_store
from relay_tasks import workers
from tests.support.things import commit, contract, git, write

COUNT = ("Count.", "--command", "echo x >> notes.txt", "--check", "true")
FIX = {"command": "echo new > value.txt"}


@pytest.fixture(autouse=True)
def in_project(bench, project, monkeypatch):
    monkeypatch.chdir(project)
    bench.announce()


def fall_behind(bench, days):
    bench.sql(
        "UPDATE errands SET state = jsonb_set(state, '{notes,slot}', to_jsonb(now() - %s * "
        "interval '1 day'))",
        days,
    )


def test_a_schedule_catches_up_once_on_a_fresh_snapshot_and_never_overlaps(bench, project):
    assert "runs next at" in bench.relay("schedule", "add", "tick", *COUNT, "--every", "1h")
    bench.drain()
    assert bench.workflows() == {}
    write(project, {"notes.txt": "edited\n"})
    fall_behind(bench, 3)
    bench.hurry()
    fall_behind(bench, 2)
    bench.hurry()
    assert "do not overlap" in bench.relay("schedule", "run", "tick", ok=False)
    assert "schedule.skipped" in bench.relay("runtime", "events", "--workflow", "schedule:tick")
    bench.drain()
    bench.drain()
    assert bench.workflows() == {"W-tick": "COMPLETED"}
    assert (project / "notes.txt").read_text() == "edited\nx\n"
    [shown] = bench.json("schedule", "list")["schedules"]
    assert (shown["when"], shown["last_run"]["run_id"]) == ("every 1h", "W-tick")
    assert bench.relay("schedule", "run", "tick").strip() == "W-tick-2"


def test_invariant_7_a_worker_that_has_lost_a_schedule_records_no_skip(bench, monkeypatch):
    def lose_the_job(*_):
        bench.sql("UPDATE jobs SET generation = generation + 1, worker = 'control@other'")
        return ["W-tick"]  # which the other has started, for this slot

    bench.relay("schedule", "add", "tick", *COUNT, "--every", "1d")
    fall_behind(bench, 1)
    monkeypatch.setattr(workflow_store, "unfinished", lose_the_job)
    bench.hurry()
    assert bench.sql("SELECT worker FROM jobs") == [("control@other",)]
    assert bench.sql("SELECT type FROM events WHERE starts_with(type, 'schedule.')") == []


def test_only_the_sweep_says_that_a_schedules_task_has_no_runner(bench, monkeypatch):
    """The stack's control worker can start an overdue schedule before the runner is up."""

    def one_job(_app, worker, *_):
        def start():
            with closing(worker):
                assert worker.work(["errand"])

        return SimpleNamespace(start=start)

    bench.relay("schedule", "add", "tick", *COUNT, "--every", "1d")
    fall_behind(bench, 1)
    bench.sql("UPDATE jobs SET due_at = now()")
    bench.sql("DELETE FROM runners")
    monkeypatch.setattr(workers, "_consumer", one_job)
    monkeypatch.setattr(workers, "ReportingHeartbeat", lambda *_: None)  # its thread never ends
    workers.run_control(None, bench.engine)
    assert (list(bench.workflows()), bench.attention()) == (["W-tick"], [])
    bench.sweep_until(bench.attention, with_runner=False)
    assert bench.sql("SELECT run_id, type FROM attention") == [("W-tick", "CAPABILITY")]


def test_a_slot_whose_job_is_repeated_runs_once(bench):
    bench.relay("schedule", "add", "tick", *COUNT, "--every", "1d", "--overlap")
    fall_behind(bench, 1)
    [(before,)] = bench.sql("SELECT state::text FROM errands")
    bench.hurry()
    bench.sql("UPDATE errands SET state = %s::jsonb", before)  # as if it died before its note
    bench.hurry()
    assert list(bench.workflows()) == ["W-tick"]
    fall_behind(bench, 2)
    bench.hurry()
    assert list(bench.workflows()) == ["W-tick", "W-tick-2"]


def test_a_disabled_schedule_owes_nothing_and_a_removed_one_is_gone(bench):
    bench.relay("schedule", "add", "tick", *COUNT, "--cron", "@yearly", "--tz", "Asia/Tokyo")
    assert bench.json("schedule", "disable", "tick")["schedule"]["next_run_at"] is None
    fall_behind(bench, 3)
    assert bench.hurry() == 0
    following = bench.json("schedule", "enable", "tick")["schedule"]["next_run_at"]
    assert following.endswith("-12-31T15:00:00.000Z")
    assert (bench.hurry(), bench.workflows()) == (1, {})
    bench.relay("schedule", "remove", "tick")
    assert (bench.hurry(), bench.json("schedule", "list")) == (0, {"schedules": []})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--every", "1h"), "Name the task"),
        (("x",), "Give one of"),
        (("x", "--cron", "0 25 * * *"), "--cron '0 25 * * *' is no cron line (bad hour)"),
        (("x", "--cron", "@daily", "--tz", "Paris"), "--tz 'Paris' is no time zone"),
        (("--task", "value.txt", "--every", "1h"), "is not valid JSON"),
        (("x", "--every", "1h", "--workspace", "none"), "There is no workspace none"),
    ],
)
def test_a_schedule_that_could_never_run_is_refused(bench, flags, words):
    assert words in bench.relay("schedule", "add", "tick", *flags, ok=False)
    assert bench.sql("SELECT * FROM registry") == []


def test_service_once_looks_at_each_trigger_and_ends(bench, project):
    write(project, {"task.json": json.dumps(contract(metadata=FIX))})
    bench.relay("source", "add-file", "inbox", "task.json")
    bench.relay("schedule", "add", "tick", *COUNT, "--every-ms", "100", "--overlap")
    fall_behind(bench, 1)
    bench.relay("service", "once")
    assert bench.workflows() == {"W-tick": "COMPLETED", "W-T-1": "COMPLETED"}


def test_a_half_written_contract_raises_one_attention_and_runs_once_mended(bench, project):
    text, file = json.dumps(contract(metadata=FIX), indent=2), project / "task.json"
    bench.relay("source", "add-file", "inbox", "task.json")
    bench.drain()
    assert bench.attention() == []
    for content in (text[:40], text[:90], json.dumps(contract(objective=""))):
        file.write_text(content)
        bench.drain()
    [asked] = bench.attention()
    assert "objective is blank" in asked["message"]
    assert bench.sql("SELECT count(*) FROM attention") == [(1,)]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file.write_text(text, encoding, newline="\r\n")
        bench.drain()
    assert (bench.attention(), bench.workflows()) == ([], {"W-T-1": "COMPLETED"})
    assert bench.json("source", "scan-file", file) == {"status": "unchanged", "event": None}
    file.write_text(json.dumps(contract(metadata={**FIX, "attempt": 2})))
    event = bench.json("source", "scan-file", "task.json")["event"]
    assert (event["type"], event["workflow_run_id"]) == ("task.resumed", "W-T-1-2")


def test_a_task_cannot_rewrite_a_watched_contract(bench, project):
    anywhere = {"allowed_changes": ["*.json"]}
    work = {"command": "sed -i s/T-1/T-11/ task.json; cp task.json other.json"}
    document = contract(**anywhere, delegated_scope=anywhere, metadata=work, validation=["true"])
    write(project, {"task.json": json.dumps(document)})
    bench.relay("source", "add-file", "inbox", "task.json")
    bench.relay("source", "add-file", "other", "other.json")
    bench.drain()
    bench.drain()
    assert list(bench.workflows()) == ["W-T-1"]
    assert bench.client.workflow("W-T-1")["result"]["dropped_files"] == ["other.json", "task.json"]


@pytest.mark.parametrize("place", [(".",), ("--workspace", "shop")])
def test_new_commits_start_one_run_and_relays_own_start_none(bench, project, place):
    bench.relay("workspace", "add", "shop", "--git", project, "--ref", "main")
    push = ("--deliver", "branch", "--grant", "git_commit", "--grant", "git_push")
    bench.relay("source", "add-git", "repo", *place, *COUNT, *push[: 2 + 2 * len(place)])
    bench.drain()
    assert bench.workflows() == {}
    bench.relay("source", "disable", "repo")
    commit(project, {"a": "a"})
    tip = commit(project, {"b": "b"})
    bench.relay("source", "enable", "repo")
    bench.drain()
    assert git(project, "rev-parse", "relay/repo^") == tip
    git(project, "merge", "-q", "--no-ff", "relay/repo")
    bench.drain()
    assert bench.workflows() == {"W-repo": "COMPLETED"}
    events = bench.client.recent_events("source:repo", 100)
    started = [e["payload"]["run_id"] for e in events if e["type"] == "git.changed"]
    assert started == ["W-repo", None]


def test_a_trigger_says_which_workflow_it_started(bench, project):
    (project / "task.json").write_text(json.dumps(contract(metadata=FIX)))
    bench.relay("source", "add-file", "inbox", "task.json")
    bench.drain()
    events = bench.client.recent_events("source:inbox", 10)
    assert [e["payload"] for e in events if e["type"] == "trigger.launched"] == [
        {"run_id": "W-T-1"}
    ]

"""A row that is damaged, or that a newer release wrote, holds up nothing but its own work."""

import pytest

from relay.base.errors import NewerFormat
from relay.engine.sweep import sweep
from relay.triggers import subject as system_jobs
from relay.triggers.machine import SystemJobSpec
from relay.worker.features import KINDS
from relay.worker.once import work_off
from relay_web.watch import app

FIX = "echo new > value.txt"
SPOILED = {
    "newer": ('{"format": 2}', "from a newer Relay"),
    "damaged": ('{"attempts": 7}', "cannot be read (attempts"),
}
either_way = pytest.mark.parametrize(("patch", "why"), SPOILED.values(), ids=SPOILED)


def spoil(bench, run_id, patch):
    bench.sql("UPDATE workflows SET state = state || %s::jsonb WHERE run_id = %s", patch, run_id)


def said(bench, owner):
    query = "SELECT payload->>'text' FROM events WHERE owner = %s AND type = 'job.skipped'"
    return [text for (text,) in bench.sql(query, owner)]


@either_way
def test_a_worker_leaves_the_job_as_it_is_and_says_why_once(bench, caplog, patch, why):
    bad, good = bench.submit(command=FIX), bench.submit(command=FIX)
    spoil(bench, bad, patch)
    row = "SELECT state, job_id, due_at, worker FROM workflows JOIN jobs ON owner = run_id"
    before = bench.sql(f"{row} WHERE run_id = %s", bad)
    bench.work()
    assert work_off(bench.engine) == 1  # another worker looks at it, and does not wait for it
    assert bench.workflows() == {bad: "WAITING_FOR_EXECUTOR", good: "COMPLETED"}
    assert bench.sql(row) == before
    assert [why in text for text in said(bench, bad)] == [True, True]
    assert why in caplog.text


def test_a_worker_that_reads_the_format_takes_the_job_up(bench, monkeypatch):
    run_id = bench.submit(command=FIX)
    spoil(bench, run_id, '{"format": 2}')
    assert bench.worker.work(KINDS)
    with pytest.raises(NewerFormat, match="Upgrade Relay"):
        bench.client.cancel(run_id)
    monkeypatch.setattr("relay.workflows.state.State.format_version", 2)
    work_off(bench.engine)
    assert "from a newer Relay" in bench.relay("watch", run_id)
    assert bench.workflows() == {run_id: "COMPLETED"}


@either_way
def test_the_sweep_requeues_the_other_lost_jobs(bench, patch, why):
    bad, *good = (bench.submit(command="true", check=["true"]) for _ in range(3))
    assert all(bench.claim("dead") for _ in range(3))
    spoil(bench, bad, patch)
    queued = "SELECT owner FROM jobs WHERE worker IS NULL ORDER BY due_at"
    bench.sweep_until(lambda: said(bench, bad) and bench.sql(queued) == [(o,) for o in good])
    assert sweep(bench.engine) == [bad]
    assert [why in text for text in said(bench, bad)] == [True]
    work_off(bench.engine)  # it does not wait for that job
    assert bench.sql("SELECT worker FROM jobs WHERE owner = %s", bad) == [("dead",)]


@either_way
def test_the_sweep_tells_the_others_that_their_runner_has_gone(bench, patch, why):
    bad, good = bench.submit(), bench.submit()
    spoil(bench, bad, patch)
    bench.sql("DELETE FROM runners")
    bench.sweep_until(bench.attention, with_runner=False)
    assert [entry["workflow_run_id"] for entry in bench.attention()] == [good]
    assert why in said(bench, bad)[0]


def test_a_damaged_announcement_or_channel_stops_no_workflow(bench, tmp_path):
    for name in ("bad", "good"):
        bench.relay("notify", "add", name, "--file", tmp_path / name, "--on", "completed")
    bench.sql("UPDATE registry SET config = '{}' WHERE name = 'bad'")
    bench.sql("INSERT INTO runners VALUES ('bad', '{}', now() + interval '1 hour')")
    assert bench.run(FIX)["workflow"]["state"] == "COMPLETED"
    sweep(bench.engine)
    assert bench.run_id in (tmp_path / "good").read_text()
    for _ in range(3):
        bench.hurry()
    [attention] = bench.attention()
    assert "the channel bad cannot be read" in attention["message"]
    assert "cannot be read" in bench.relay("notify", "list")


def test_lists_still_show_the_others_and_a_damaged_schedule_can_be_removed(bench, monkeypatch):
    monkeypatch.chdir(bench.project)
    bad, good = bench.submit(), bench.submit()
    for name in ("bad", "good"):
        bench.relay("schedule", "add", name, "Tidy.", "--every", "1h", "--command", "true")
    spoil(bench, bad, SPOILED["damaged"][0])
    bench.sql("UPDATE registry SET config = config - 'clock' WHERE name = 'bad'")
    problems = [schedule["problem"] for schedule in bench.json("schedule", "list")["schedules"]]
    assert ("cannot be read (clock" in problems[0], problems[1]) == (True, None)
    watch = app.create(bench.engine).test_client()
    assert good in watch.get("/", headers={"Accept": "text/html"}, follow_redirects=True).text
    assert "cannot be read" in watch.get(f"/workflows/{bad}").json["message"]
    bench.relay("schedule", "remove", "bad")
    assert bench.sql("SELECT owner FROM jobs WHERE kind = 'errand'") == [("schedule:good",)]


@pytest.mark.parametrize("config", ["null", "{}", '{"format": 2, "type": "s3"}'])
@pytest.mark.parametrize("kind", ["schedule", "source", "workspace", "channel"])
def test_no_list_fails_on_a_row_that_it_cannot_read(bench, kind, config):
    bench.sql("INSERT INTO registry VALUES (%s, 'odd', %s, true, 1)", kind, config)
    assert f"The record of the {kind} odd" in bench.relay(kind.replace("channel", "notify"), "list")


def test_a_source_of_a_newer_type_is_left_alone(bench):
    source = SystemJobSpec(id="source:b", title="A bucket", queue="control", order={"type": "s3"})
    bench.engine.commit(lambda batch: system_jobs.add(batch, source))
    bench.drain()
    assert ("only a newer Relay knows" in said(bench, source.id)[0], bench.attention()) == (
        True,
        [],
    )

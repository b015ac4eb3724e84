"""The morning digest."""

import json
import shutil

import pytest

from relay.client import Client
from relay.contracts.events import HumanReplied
from relay.store import registry
from relay.triggers import service as trigger_service
from relay.workflows import events
from tests.support.things import write

FIX = "echo new > value.txt"
COUNT = ("Count.", "--command", "echo x >> notes.txt", "--check", "true")


@pytest.fixture
def journal(bench, tmp_path, monkeypatch):
    """The lines of a channel that has only a digest."""
    monkeypatch.chdir(bench.project)
    file = tmp_path / "digests.jsonl"
    file.touch()
    flags = ("--file", file, "--digest", "07:30", "--tz", "Asia/Tokyo")
    assert "22:30Z" in bench.relay("notify", "add", "morning", *flags)
    return lambda: [json.loads(line) for line in file.read_text().splitlines()]


def come_late(bench, owner, days):
    """Run the system job as if its slot had been that long ago."""
    bench.sql(
        "UPDATE errands SET state = jsonb_set(state, '{notes,slot}', "
        "to_jsonb(now() - %s * interval '1 day')) WHERE id = %s",
        days,
        owner,
    )
    run_now(bench, owner)


def run_now(bench, owner):
    bench.sql("UPDATE jobs SET due_at = now() WHERE owner = %s", owner)
    bench.announce()
    assert bench.worker.work(["errand"], owner)


def ids(digest, part):
    return [entry["id"] for entry in digest[part]["entries"]]


def test_a_digest_sums_up_all_since_the_last_and_a_quiet_night_says_so(bench, journal):
    def run(*steps, **options):
        return bench.run(*steps, **options)["workflow"]["run_id"]

    write(bench.project, {"relay.toml": 'project = "shop"'})
    ready, asking = run(FIX, deliver="patch"), run(FIX, accept=["It is new."])
    failed = run(FIX, accept=["It is new."])
    bench.reply("reject")
    landed = run(FIX)
    bench.client.cancel(bench.submit())
    running = bench.submit()
    bench.engine.report(bench.claim(), events.Used(tokens=1234))
    run_now(bench, "digest:morning")
    assert journal() == []

    come_late(bench, "digest:morning", 3)
    [sent] = journal()
    assert sent["title"] == "Relay: 1 needs you, 1 ready to merge, 1 landed, 1 failed, 1 running"
    parts = ("needs_you", "ready", "landed", "failed", "running")
    listed = [ids(sent["digest"], part) for part in parts]
    assert listed == [[asking], [ready], [landed], [failed], [running]]
    for words in ("Ready to merge: 1 proven", f"relay apply {ready}", "JST", "to merge: 1\n"):
        assert words in sent["message"]
    assert sum(each["tokens"] for each in sent["digest"]["spent"]) >= 1234
    assert f"- {landed} (shop, {bench.client.person}, proven)" in bench.relay("digest")
    assert "all quiet" in bench.relay("digest", "--project", "another")

    for run_id in (asking, running):
        bench.sql("DELETE FROM owners WHERE id = %s", run_id)
    bench.client.dismiss(ready)
    come_late(bench, "digest:morning", 0)
    _, quiet = journal()
    assert quiet["title"] == "Relay: all quiet, and nothing needs you"
    assert quiet["message"].endswith("Spent: nothing")
    assert quiet["digest"]["since"] == sent["digest"]["until"]


def test_a_digest_is_written_once_if_relay_dies_before_it_notes_that(bench, journal):
    come_late(bench, "digest:morning", 1)
    [(notes,)] = bench.sql(
        "SELECT payload->>'notes' FROM events WHERE payload->'notes'->>'sending' IS NOT NULL"
    )
    bench.sql("UPDATE errands SET state = jsonb_set(state, '{notes}', %s::jsonb)", notes)
    run_now(bench, "digest:morning")
    [first] = journal()
    come_late(bench, "digest:morning", 0)
    assert journal()[1]["digest"]["since"] == first["digest"]["until"]


def test_a_digest_that_cannot_be_sent_waits_and_then_covers_the_wait(bench, journal, tmp_path):
    (file := tmp_path / "digests.jsonl").unlink()
    file.mkdir()
    come_late(bench, "digest:morning", 1)
    for _ in range(12):
        run_now(bench, "digest:morning")
    [asked] = bench.attention()
    assert "cannot be written" in asked["message"]
    landed = bench.run(FIX)["workflow"]["run_id"]
    file.rmdir()
    bench.relay("notify", "add", "morning", "--file", file, "--digest", "8:00")
    run_now(bench, "digest:morning")
    [sent] = journal()
    assert (ids(sent["digest"], "landed"), bench.attention()) == ([landed], [])


def test_a_digest_keeps_the_stack_up_until_its_channel_is_removed(bench, journal):
    with bench.engine.database.autocommit() as connection:
        assert registry.has_triggers(connection)
        bench.relay("notify", "add", "morning", "--console")
        assert (registry.has_triggers(connection), bench.hurry()) == (False, 0)
        bench.relay("notify", "add", "morning", "--console", "--digest", "0 7 * * MON-FRI")
        assert "digest at 0 7 * * MON-FRI UTC" in bench.relay("notify", "list")
        bench.relay("notify", "remove", "morning")
        assert (registry.has_triggers(connection), bench.hurry()) == (False, 0)


def test_each_night_that_a_schedule_lost_is_named_with_its_cause(bench, journal, tmp_path):
    bench.announce()
    for name in ("slept", "broken", "away"):
        bench.relay("schedule", "add", name, *COUNT, "--every", "1d")
    come_late(bench, "schedule:slept", 2.5)
    come_late(bench, "schedule:slept", 0)

    shutil.move(bench.project, tmp_path / "moved")
    come_late(bench, "schedule:broken", 1.5)
    shutil.move(tmp_path / "moved", bench.project)
    bench.sql(
        "UPDATE errands SET state = jsonb_set(state, '{notes,slot}', "
        "to_jsonb(now() - interval '1 hour')) WHERE id = 'schedule:away'"
    )
    lines = [line for line in bench.relay("digest").splitlines() if " run" in line]
    away, broken, slept, overlap = (
        line for line in lines if "missed " in line or "skipped" in line
    )
    assert "missed its run of" in away
    assert away.endswith("asleep or off. It has yet to run.")
    assert "missed 2 runs" in broken
    assert broken.endswith("is gone. It has yet to run.")
    assert "missed 3 runs" in slept
    assert slept.endswith("asleep or off. W-slept started late instead.")
    assert overlap.endswith(": W-slept was still open.")

    [asked] = bench.attention()
    other = Client(bench.engine, None, "second")
    other.on_foreign = (notes := []).append
    other.answer(HumanReplied, asked["attention_id"], "retry", None)
    assert "schedule:broken belongs to" in notes[0]
    run_now(bench, "schedule:broken")
    trigger_service.remove(bench.engine, registry.Kind.SCHEDULE, "away", "second")
    come_late(bench, "digest:morning", 0)
    [sent] = journal()
    assert "is gone. W-broken started late instead." in sent["message"]
    assert f"second removed {bench.client.person}'s schedule away." in sent["message"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--digest", "25:00"], "no time such as 07:30"),
        (["--digest", "7:30", "--tz", "Paris"], "no time zone"),
        (["--tz", "UTC"], "--tz is for --digest"),
        (["--person", " "], "--person"),
    ],
)
def test_a_digest_that_could_never_come_is_refused(bench, flags, words):
    assert words in bench.relay("notify", "add", "morning", "--console", *flags, ok=False)

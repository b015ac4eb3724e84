"""What enters the inbox, and what takes it out again."""

from datetime import timedelta

import pytest

from relay.base.errors import Refused
from relay.ops.retention import records
from relay.ops.retention.report import PruneReport
from relay.workflows.clearing import EVENT_TYPES
from relay.workflows.listing import Filter
from tests.support import history
from tests.support.things import commit, git

FIX = "echo new > value.txt"


def listed(bench, **wanted):
    inbox = bench.client.inbox(Filter.of(**wanted))
    sections = (inbox.needs_you, inbox.ready, inbox.finished, inbox.running)
    return [(entry.kind, entry.id) for section in sections for entry in section.entries]


def ran(bench, command, **options):
    bench.run(command=command, **options)
    return bench.run_id


def recorded(bench, owner):
    events = bench.client.recent_events(owner, 100)
    return [(e["type"], e["payload"]["by"]) for e in events if e["type"] in EVENT_TYPES.values()]


def test_each_workflow_is_where_its_person_would_look_for_it(bench):
    unproven = ran(bench, "touch more.txt", check=["true"], deliver="patch")
    proven = ran(bench, FIX, deliver="patch")
    asking = ran(bench, FIX, check=[])
    failed = ran(bench, None, executor="command", check=["false"])
    landed = ran(bench, FIX)
    done = ran(bench, "true")
    bench.client.cancel(bench.submit())
    bench.client.pause(paused := bench.submit())
    running = bench.submit()
    assert listed(bench) == [
        *(("attention", asking), ("paused", paused), ("ready", proven), ("ready", unproven)),
        *(("failed", failed), ("done", done), ("landed", landed), ("running", running)),
    ]
    assert listed(bench, search="more.txt") == [("ready", unproven)]
    assert listed(bench, state=["waiting"]) == [("attention", asking), ("paused", paused)]
    assert listed(bench, project="another") == []
    inbox = bench.client.inbox(limit=1)
    assert (inbox.needs_you.total, len(inbox.needs_you.entries), inbox.total) == (2, 1, 8)
    assert inbox.ready_by_grade == {"proven": 1, "unproven": 1}
    assert inbox.ready.entries[0].commands[0] == f"relay apply {proven}"
    assert inbox.running.entries[0].message.startswith("Waiting for a slot")
    assert inbox.ready.entries[0].proof.summary.startswith("Proven")
    assert "Failed: `false`" in inbox.finished.entries[0].message

    bench.run_id = asking
    bench.reply("reject")
    assert asking not in [run_id for _, run_id in listed(bench)]
    with pytest.raises(Refused, match="only what has ended can be dismissed"):
        bench.client.dismiss(paused)


def test_apply_undo_and_dismiss_clear_a_result_name_who_did_it_and_leave_its_receipt(bench):
    me, applied = bench.client.person, ran(bench, FIX, deliver="patch")
    dismissed = ran(bench, FIX, deliver="patch")
    undone = ran(bench, "touch more.txt", check=["true"])
    assert bench.client.undo(applied, bench.project) == []
    assert len(listed(bench)) == 3
    bench.client.undo(undone, bench.project)
    bench.client.apply(applied, bench.project)
    assert [bench.client.dismiss(each) for each in (dismissed, dismissed)] == [True, False]
    assert listed(bench) == []
    for run_id, how in ((applied, "applied"), (dismissed, "dismissed"), (undone, "undone")):
        assert recorded(bench, run_id) == [(EVENT_TYPES[how], me)]
        assert bench.client.workflows(Filter(search=run_id)).entries[-1].cleared == how
        assert bench.client.verify(run_id).ok


def test_a_branch_leaves_once_it_is_merged_squashed_or_deleted_but_not_when_tried_out(bench):
    root, options = bench.project, {"deliver": "branch", "grant": ["git_commit"], "check": ["true"]}
    names = ("merged", "squashed", "deleted", "kept")
    ids = {name: ran(bench, f"echo {name} > {name}", task=name, **options) for name in names}
    branch = {e.title: e.workflow.branch for e in bench.client.inbox().ready.entries}
    git(root, "checkout", "-q", branch["kept"])
    commit(root, {"notes.txt": "tried\n"})
    assert len(listed(bench)) == 4
    git(root, "checkout", "-q", "-")
    git(root, "merge", "-q", "--no-ff", "-m", "Merge", branch["merged"])
    git(root, "merge", "-q", "--squash", branch["squashed"])
    git(root, "commit", "-qm", "Squash")
    git(root, "branch", "-qD", branch["deleted"])
    moved = root.rename(root.with_name("away"))
    assert len(listed(bench)) == 4
    moved.rename(root)
    assert listed(bench) == [("ready", ids["kept"])]
    fates = [recorded(bench, ids[name]) for name in names[:3]]
    assert fates == [[(f"branch.{how}", None)] for how in ("merged", "merged", "deleted")]


def test_an_amendment_takes_the_place_of_a_change_which_comes_back_if_it_fails(bench):
    bench.run(FIX, deliver="patch")
    first = bench.run_id
    second = bench.client.amend(first, "Add a note.")
    assert listed(bench) == [("running", second)]
    bench.client.cancel(second)
    assert listed(bench) == [("ready", first)]
    bench.agent.steps, bench.run_id = (
        ["echo more >> notes.txt"],
        bench.client.amend(second, "Go on"),
    )
    bench.work()
    assert listed(bench) == [("ready", bench.run_id)]
    bench.client.cancel(bench.client.amend(first, "Or else this."))
    assert listed(bench) == [("ready", bench.run_id)]


def test_a_schedule_that_cannot_run_needs_its_person_once(bench, monkeypatch):
    monkeypatch.chdir(bench.project)
    bench.relay("schedule", "add", "tick", "Count", "--command", "true", "--every", "1d")
    bench.drain()
    assert listed(bench) == []
    bench.sql("UPDATE jobs SET due_at = now() - interval '1 hour'")
    (entry,) = bench.client.inbox().needs_you.entries
    assert (entry.id, entry.project) == ("schedule:tick", "project")
    assert entry.message.startswith("Waiting for")
    assert listed(bench, project="another") == listed(bench, person="colleague") == []

    bench.project.rename(bench.project.with_name("away"))
    bench.sql(
        "UPDATE errands SET state = jsonb_set(state, '{notes,slot}', '\"2001-01-01T00:00Z\"')"
    )
    bench.drain()
    assert listed(bench) == [("attention", "schedule:tick")]


def test_the_counts_are_whole_and_pruned_results_leave(bench):
    history.fill(bench.engine.database, ran(bench, FIX, deliver="patch"))
    ready = bench.client.inbox(Filter(project="shop"), limit=3).ready
    assert (ready.total, len(ready.entries)) == (100, 3)
    records.prune(bench.engine.database, timedelta(minutes=290.5), PruneReport())
    assert bench.client.inbox().ready.total == 291

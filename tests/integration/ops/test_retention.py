"""Pruning, on real Postgres and real Git."""

import json
import os
import time
from datetime import timedelta

import pytest
from click.testing import CliRunner

from relay.base.files import remove
from relay.cli.main import relay
from relay.ops.retention import caches, records
from relay.ops.retention.report import PruneReport
from relay.store.artifacts import Pruned
from relay.workspace import copies, packs, snapshot
from relay.workspace.git import Store, store_of
from tests.support.model_server import reviews
from tests.support.things import contents, write

MONTH = timedelta(days=30)
FIX = "echo new > value.txt"


def age_records(bench):
    for table, column in (
        ("workflows", "updated_at"),
        ("conversations", "updated_at"),
        ("conversations", "closed_at"),
        ("trees", "used_at"),
    ):
        bench.sql(f"UPDATE {table} SET {column} = {column} - interval '31 days'")


def age_caches(bench):
    then = time.time() - 31 * 24 * 3600
    for path in bench.settings.home.cache.rglob("*"):
        os.utime(path, (then, then), follow_symlinks=False)


def prune(bench, dry_run=False):
    report, database = PruneReport(), bench.engine.database
    records.prune(database, MONTH, report, dry_run=dry_run)
    caches.prune(database, bench.settings.home, MONTH, report, dry_run=dry_run)
    return report


def command(bench, *arguments):
    return CliRunner().invoke(relay, arguments, env=bench.settings.variables())


def upload(bench, text):
    """Snapshot the project with this text in it, as a submission does."""
    store = store_of(bench.settings.home)
    write(bench.project, {"value.txt": text})
    tree, earlier = snapshot.take(store, snapshot.survey(store, bench.project, (), skip=()))
    packs.upload(bench.engine.database, store, tree, earlier)
    return tree


def stored_trees(bench):
    return {tree for (tree,) in bench.sql("SELECT tree FROM trees")}


def test_an_old_workflow_keeps_its_record_and_says_that_it_was_pruned(bench, monkeypatch):
    before = bench.run(command=f"echo working; {FIX}", deliver="patch")
    assert prune(bench) == PruneReport()
    age_records(bench)
    age_caches(bench)
    foreseen = prune(bench, dry_run=True)
    assert bench.client.verify(bench.run_id).ok
    age_caches(bench)

    assert prune(bench) == foreseen
    assert (foreseen.workflows, foreseen.trees, foreseen.copies) == (1, 3, 2)
    assert foreseen.trace_events > 0
    assert prune(bench) == PruneReport()
    assert bench.sql("SELECT kind FROM artifacts") == bench.sql("SELECT tree FROM packs") == []
    after = bench.view()
    assert (after["result"], after["receipt"]) == (before["result"], before["receipt"])
    control = [event for event in before["events"] if event["lane"] == "control"]
    assert after["events"][:-1] == control

    monkeypatch.chdir(bench.project)
    for name in ("verify", "diff", "apply"):
        refusal = command(bench, name, bench.run_id).exception
        assert isinstance(refusal, Pruned)
        assert f"{bench.run_id} was pruned on" in str(refusal)
    assert "have been removed" in command(bench, "watch", bench.run_id).output
    assert not bench.client.verify(bench.run_id, {**after["receipt"], "sandbox": "other"}).ok
    assert bench.run(command=FIX)["workflow"]["state"] == "COMPLETED"
    assert bench.client.verify(bench.run_id).ok


def test_an_unfinished_workflow_loses_nothing_however_old(bench):
    bench.run(command="echo first > value.txt", check=["true"])
    bench.submit(command=FIX)
    bench.work("attempt")
    events = bench.view()["events"]
    age_records(bench)
    age_caches(bench)

    assert prune(bench).workflows == 1
    assert bench.view()["events"] == events
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert bench.client.verify(bench.run_id).ok


def test_a_tree_that_is_used_again_stays_with_its_ancestors(bench, tmp_path):
    first, second, third = (upload(bench, text) for text in "abc")
    age_records(bench)
    assert upload(bench, "b") == second

    assert prune(bench).trees == 1
    assert stored_trees(bench) == {first, second}
    packs.download(bench.engine.database, elsewhere := Store(tmp_path / "elsewhere"), second)
    elsewhere.git.run("rev-list", "--objects", second)
    assert upload(bench, "c") == third
    assert third in stored_trees(bench)


def test_a_tree_that_is_taken_up_during_the_pruning_stays(bench, monkeypatch):
    first, second, _ = (upload(bench, text) for text in "abc")
    age_records(bench)
    planned = records.Pruning._unneeded_trees

    def overtaken(pruning):
        doomed = list(planned(pruning))
        assert len(doomed) == 3
        upload(bench, "b")
        return doomed

    monkeypatch.setattr(records.Pruning, "_unneeded_trees", overtaken)
    assert prune(bench).trees == 1
    assert stored_trees(bench) == {first, second}


def test_only_a_closed_conversation_is_pruned_and_its_answers_stay(bench, model):
    model(reviews(), reviews())
    closed, still_open = (bench.finish(bench.ask(files=["value.txt"])) for _ in range(2))
    bench.client.reviews.close(closed.conversation_id)
    for run in (closed, still_open):
        bench.attach(run.conversation_id, "session", b"transcript")
    age_records(bench)

    assert prune(bench).conversations == 1
    sessions = bench.sql("SELECT owner FROM artifacts WHERE kind = 'session'")
    assert sessions == [(still_open.conversation_id,)]
    assert bench.client.verify(still_open.id).ok
    assert bench.client.reviews.get(closed.id) == closed
    with pytest.raises(Pruned, match="cannot be recomputed"):
        bench.client.verify(closed.id)


def test_caches_in_use_stay_and_the_rest_is_built_again(bench):
    write(bench.project, {"relay.toml": 'setup = ["mkdir .venv && touch .venv/tool"]'})
    options = {"command": FIX, "check": ["test -f .venv/tool"], "deliver": "patch"}
    bench.run(**options)
    home, tree = bench.settings.home, bench.state().work.tree
    with copies.borrow(store_of(home), home.cache, bench.project, "attempt", tree) as held:
        age_caches(bench)
        report = prune(bench)
        assert (report.copies, report.setup_caches) == (1, 0)
        assert contents(held.path)["value.txt"][0] == b"new\n"
    report = prune(bench)
    assert (report.copies, report.setup_caches) == (1, 1)
    assert list(home.cache.rglob("value.txt")) == []
    assert bench.run(**options)["workflow"]["state"] == "COMPLETED"


def test_the_object_store_sheds_old_trees_but_not_what_a_snapshot_counts_on(bench):
    store = store_of(bench.settings.home)
    old, fetched, _ = (upload(bench, text) for text in "abc")
    age_caches(bench)
    assert store.has(fetched)
    next(store.path.glob("workspaces/*/last")).touch()

    assert prune(bench).cached_trees == 2
    found = store.git.text("cat-file", "--batch-check", stdin=f"{old}\n".encode())
    assert (found, store.has(old)) == (f"{old} missing", False)
    assert store.read(store.entries(fetched)["value.txt"].blob) == b"b"
    write(bench.project, {"more.txt": "more"})
    newest = upload(bench, "c")
    remove(store.path)
    packs.download(bench.engine.database, store := store_of(bench.settings.home), newest)
    store.git.run("rev-list", "--objects", newest)


def test_the_command_counts_first_and_wants_a_unit(bench):
    bench.run(command=FIX)
    assert command(bench, "prune").output == "Nothing is old enough to prune.\n"
    refused = command(bench, "prune", "--older-than", "30")
    assert (refused.exit_code, "like 30d" in refused.output) == (2, True)
    assert "Would prune" in command(bench, "prune", "--older-than", "0s", "--dry-run").output
    done = json.loads(command(bench, "prune", "--older-than", "0s", "--json").output)
    assert (done["workflows"], done["copies"], done["trees"]) == (1, 2, 0)


def test_racers_keep_their_files_until_their_race_has_ended(bench):
    bench.run(FIX, race=2, accept=["A person likes it."])
    age_records(bench)
    assert prune(bench).workflows == 0
    bench.reply("accept")
    bench.work()
    assert prune(bench).workflows == 2

"""What happens when two steps race, and when the schema has moved on."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy.exc import DBAPIError

from relay.base.errors import Refused
from relay.contracts.events import TRACE
from relay.engine.commits import Change, Row
from relay.store import database, tables
from relay.store.database import NewerSchema
from relay.store.events import Entry
from relay.workflows import events, service
from tests.support.things import spec

MIGRATIONS = Path(database.__file__).with_name("migrations")
RELEASED = {"0001_workflows.py": "16102d0e3b8161fe7bd3ec1a63316bec179d4e082188e91de499f71c59cf6dff"}
FIX = "echo new > value.txt"


def test_a_report_on_a_stale_state_is_stepped_again_on_the_present_one(bench):
    bench.submit()
    claim, stale = bench.claim(), bench.engine.load(bench.run_id)
    with ThreadPoolExecutor(8) as pool:
        used = events.Used(tokens=1)
        list(pool.map(lambda n: bench.engine.report(claim, used, str(n), known=stale), range(40)))
    assert bench.state().tokens == 40
    assert [int(event["cursor"]) for event in bench.view()["events"]] == list(range(1, 43))
    assert bench.sql("SELECT sum(amount) FROM totals WHERE name = 'tokens'") == [(40,)]


def test_a_refusal_stands_only_if_the_machine_saw_the_present_state(bench):
    bench.submit()
    stale = [bench.engine.load(bench.run_id)]
    bench.client.pause(bench.run_id)

    def resume(batch):
        update = batch.assume(stale.pop()) if stale else batch.load(bench.run_id)
        batch.apply(update, events.Resumed(by="ada"), "person", "key")

    bench.engine.commit(resume)
    assert bench.state().status == "WAITING_FOR_EXECUTOR"
    with pytest.raises(Refused, match="nothing to resume"):
        bench.client.resume(bench.run_id)


def test_a_commit_that_loses_a_race_for_a_key_writes_nothing(bench):
    bench.announce()
    given, won = spec(executor="command"), []

    def plan(batch):
        if won:
            return won[0]
        service.add(batch, given.but(run_id="W-other"), b"{}")
        service.add(batch, given.but(run_id="W-loser"), b"{}", key="once")
        won.append(service.create(bench.engine, given.but(run_id="W-winner"), b"{}", keys=["once"]))
        return "W-loser"

    assert bench.engine.commit(plan) == "W-winner"
    assert bench.sql("SELECT id FROM owners") == [("W-winner",)]


def test_many_submissions_under_one_key_start_one_workflow(bench):
    bench.announce()
    given = spec(executor="command")
    with ThreadPoolExecutor(8) as pool:
        started = pool.map(
            lambda n: service.create(bench.engine, given.but(run_id=f"W-{n}"), b"{}", keys=["k"]),
            range(16),
        )
    assert {*started} == {*bench.workflows()}
    assert len(bench.workflows()) == 1


@pytest.mark.parametrize("revision", ["0003", "00010", "-later"])
def test_a_newer_schema_is_used_only_if_it_lists_this_code(bench, revision):
    bench.agent.steps = [FIX]
    bench.submit()
    bench.sql("UPDATE relay_version SET version_num = %s", revision)
    for action in (bench.engine.database.check_schema, bench.claim):
        with pytest.raises(NewerSchema):
            action()
    with pytest.raises(NewerSchema):
        bench.client.pause(bench.run_id)
    assert bench.sql("SELECT generation FROM jobs") == [(0,)]

    bench.sql("INSERT INTO compatible_revisions VALUES (%s, %s)", revision, tables.REVISION)
    bench.engine.database.check_schema()
    assert not bench.engine.database.needs_migration()
    assert bench.work()["workflow"]["state"] == "COMPLETED"


def test_the_known_revisions_are_the_migrations():
    found = [script.revision for script in ScriptDirectory(str(MIGRATIONS)).walk_revisions()]
    assert tuple(reversed(found)) == tables.REVISIONS


def test_no_released_migration_has_been_edited():
    files = {name: (MIGRATIONS / "versions" / name).read_bytes() for name in RELEASED}
    assert {name: hashlib.sha256(data).hexdigest() for name, data in files.items()} == RELEASED


def test_an_event_needs_an_owner_and_is_deleted_with_it(bench):
    kept, deleted = bench.submit(), bench.submit()
    bench.sql("DELETE FROM owners WHERE id = %s", deleted)
    late = Entry("executor.progress", TRACE, "runner", "late", {})
    with pytest.raises(DBAPIError, match="no rows"):
        bench.commit(Change(deleted, events=[late]))
    assert bench.sql("SELECT DISTINCT owner FROM events") == [(kept,)]


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"search_files": "a.py", "inbox": "ready", "receipt": {"a": [1]}},
        {"inbox": None, "receipt": None, "grade": None},
    ],
)
def test_a_steps_own_statement_writes_what_the_general_one_does(bench, values):
    quick, general = bench.submit(), bench.submit()
    bench.sql("UPDATE workflows SET inbox = 'done', receipt = '1', search_files = 'old'")
    step = {
        "status": "RUNNING",
        "state": {"a": None},
        "grade": "proven",
        "updated_at": "2030-01-01",
    }
    for run_id, more in ((quick, {}), (general, {"cleared": None})):
        change = Change(run_id)
        change.write(Row(tables.workflows, run_id, step | values | more))
        bench.commit(change)
    columns = "status, state, grade, updated_at, search_files, inbox, receipt, receipt IS NULL"
    assert len(bench.sql(f"SELECT DISTINCT {columns} FROM workflows")) == 1


def test_a_commit_stores_each_of_several_artifacts_exactly(bench):
    change, contents = Change(bench.submit()), [b"\0\xff", b"", b"last"]
    references = [change.attach("patch", data) for data in contents]
    bench.commit(change)
    assert list(map(bench.client.artifact, references)) == contents

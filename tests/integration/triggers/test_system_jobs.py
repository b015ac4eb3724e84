"""System jobs: one job that is safe to repeat, with notes, backoff and a standing Attention."""

from datetime import timedelta

import pytest

from relay.base.errors import Refused, TryLater, Unavailable
from relay.contracts import events
from relay.contracts.values import Stored
from relay.engine.routing import CONTROL
from relay.ops.retention import records
from relay.ops.retention.report import PruneReport
from relay.triggers import store as trigger_store
from relay.triggers import subject as system_jobs
from relay.triggers.jobs import HANDLERS
from relay.triggers.machine import Stopped, SystemJobSpec
from relay.workflows import store as workflow_store


class Count(Stored):
    runs: int = 0


@pytest.fixture
def start(bench, monkeypatch):
    def put(function, event=None, **more):
        monkeypatch.setitem(HANDLERS, "chore", function)
        spec = SystemJobSpec(id="chore:one", title="The chore", queue=CONTROL, **more)
        bench.engine.commit(lambda batch: system_jobs.put(batch, spec, event))

    return put


def state(bench):
    with bench.engine.database.begin() as connection:
        return trigger_store.load(connection, "chore:one").state


def test_a_poll_keeps_its_notes_and_stores_nothing_when_nothing_changed(bench, start):
    def poll(job):
        job.save_notes(Count(runs=min(2, job.notes(Count).runs + 1)))
        job.sleep(3600)

    start(poll, standing=True)
    for _ in range(5):
        assert bench.hurry() == 1
    assert state(bench).notes == {"runs": 2, "format": 1}
    assert bench.sql("SELECT count(*) FROM events") == [(3,)]
    start(poll, Stopped(), standing=True)
    assert bench.hurry() == 0
    start(poll, standing=True)
    assert state(bench).notes == {"runs": 2, "format": 1}


def test_complaints_are_one_attention_that_resolves_itself(bench, start):
    complaints = ["half written", "half written", "no id", None]
    start(lambda job: job.sleep(3600, problem=complaints.pop(0)), standing=True)
    for _ in range(3):
        bench.hurry()
    [attention] = bench.client.status(1)["attention"]
    assert attention["message"] == "The chore: no id"
    with pytest.raises(Refused, match="takes no such reply"):
        bench.client.answer(events.HumanReplied, attention["attention_id"], "reject", None)
    bench.hurry()
    assert bench.client.status(1)["attention"] == []


@pytest.mark.parametrize(("error", "quiet"), [(TryLater("Busy."), 4), (Unavailable("Gone."), 0)])
def test_setbacks_back_off_then_park_until_a_person_answers(bench, start, error, quiet):
    def fail(job):
        raise error

    start(fail)
    told = []
    while bench.hurry():
        told.append(bench.client.status(1)["open_attention"])
    assert told == [0] * quiet + [1] * (9 - quiet)
    bench.client.answer(events.HumanReplied, "ATT-chore:one-1", "retry", None)
    HANDLERS["chore"] = lambda job: job.finish("Done.")
    assert bench.hurry() == 1
    assert (state(bench).outcome, state(bench).attention) == ("Done.", None)
    records.prune(bench.engine.database, timedelta(0), report := PruneReport())
    assert (report.errands, bench.sql("SELECT id FROM owners")) == (1, [])


def test_a_system_job_sleeps_until_the_workflow_it_waits_for_ends(bench, start):
    run_id = bench.submit(command="echo new > value.txt")

    def ending(connection):
        return workflow_store.load(connection, run_id).state.ending

    def follow(job):
        if found := job.wait_for([run_id], ending):
            job.finish(found.status)

    start(follow)
    bench.work("errand")
    assert state(bench).status == "ACTIVE"
    bench.work()
    assert state(bench).outcome == "COMPLETED"

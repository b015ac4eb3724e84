"""How the sweep tells a dead worker from a silent one, and how a worker treats suspects."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import Engine, event

from relay.contracts.events import JobLost
from relay.engine import outbox
from relay.engine.leases import Leases
from relay.engine.retries import SUSPECT_AFTER
from relay.engine.sweep import sweep
from relay.store.database import Database
from relay.worker.features import KINDS
from tests.support.fake_executor import FakeExecutor
from tests.support.model_server import reviews
from tests.support.things import eventually

FIX = "echo new > value.txt"
LEASE = 3600


@pytest.fixture
def slow(bench):
    """A bench whose lease is so long that only `pass_time` counts."""
    bench.engine.leases = Leases(bench.redis, LEASE)
    bench.submit()
    sweep(bench.engine)
    return bench


@contextmanager
def claimed(bench):
    """Claim a job on a connection that closes after the block, as a killed worker's does."""
    with closing(Database(bench.settings.database_url)) as own, own.autocommit() as connection:
        yield outbox.claim(connection, KINDS, bench.worker.offers, "other")[0]
    open_still = "SELECT 1 FROM pg_stat_activity, jobs WHERE pid = backend_pid"
    eventually(lambda: not bench.sql(open_still))


def deaths_after(bench, leases):
    """Sweep after that time, and return for each loss whether its worker had died."""
    bench.pass_time(leases * LEASE)
    sweep(bench.engine)
    return [e["payload"]["died"] for e in bench.view()["events"] if e["type"] == JobLost.type]


def test_a_dead_workers_job_goes_back_after_a_third_of_a_lease(slow):
    with claimed(slow) as claim:
        Leases(slow.redis, LEASE * 0.6).renew([claim])  # what is left of it by the second sweep
    assert deaths_after(slow, 0.3) == []
    assert deaths_after(slow, 0.1) == [True]


def test_a_frozen_worker_keeps_its_job_for_the_whole_lease(slow):
    with claimed(slow):
        assert deaths_after(slow, 0.9) == []
        assert deaths_after(slow, 0.2) == [False]


def test_a_worker_that_lost_only_its_connection_keeps_its_job(slow):
    with claimed(slow) as claim:
        slow.engine.leases.renew([claim])
    assert deaths_after(slow, 2) == []


def test_a_restart_of_postgres_makes_no_worker_look_dead(slow):
    with claimed(slow):
        slow.sql("UPDATE jobs SET server_started_at = server_started_at - interval '1 day'")
    assert deaths_after(slow, 0.9) == []
    assert deaths_after(slow, 0.2) == [False]


def test_after_a_wipe_no_worker_looks_dead_before_it_could_renew(slow):
    with claimed(slow):
        slow.pass_time(LEASE)
    slow.redis.flushall()
    assert deaths_after(slow, 0) == []
    assert deaths_after(slow, 0.4) == [True]


def test_an_idle_sweep_asks_each_server_once(bench, monkeypatch):
    sweep(bench.engine)
    statements, commands, execute = [], [], bench.redis.execute_command
    monkeypatch.setattr(
        bench.redis, "execute_command", lambda *a: commands.append(a) or execute(*a)
    )

    def count(connection, cursor, statement, *_):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", count)
    try:
        sweep(bench.engine)
    finally:
        event.remove(Engine, "before_cursor_execute", count)
    assert (len(statements), len(commands)) == (1, 1)


def test_a_worker_runs_one_suspect_at_a_time_beside_other_jobs(bench):
    running, go_on = threading.Event(), threading.Event()

    def lingers(assignment):
        running.set()
        go_on.wait()
        return FakeExecutor([FIX]).run(assignment)

    def tries(run_id):
        assert bench.worker.work(["attempt"], run_id)
        return bench.engine.load(run_id).state.last.status

    bench.agent.steps = [lingers, FIX]
    first, second, other = (bench.submit() for _ in range(3))
    for run_id in (first, second):
        for number in range(SUSPECT_AFTER):
            bench.engine.apply(run_id, JobLost(worker="w"), "sweep", str(number))
    bench.pass_time(60)
    with ThreadPoolExecutor() as pool:
        lingering = pool.submit(tries, first)
        try:
            eventually(running.is_set)
            assert (tries(second), tries(other)) == ("QUEUED", "COMPLETED")
        finally:
            go_on.set()
        assert lingering.result() == "COMPLETED"
    bench.pass_time(60)
    assert tries(second) == "COMPLETED"


def test_a_review_waits_for_a_runner_that_restarts(bench, model):
    model(reviews())
    run = bench.ask(files=["value.txt"])
    bench.sql("DELETE FROM runners")
    told = "SELECT 1 FROM events WHERE type = 'capability.missing'"
    bench.sweep_until(lambda: bench.sql(told), with_runner=False)
    assert bench.finish(run).status == "completed"

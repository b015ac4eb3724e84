"""200 runners and 10,000 queued tasks, with a real control worker, beat, Postgres and Redis.

Each runner has its own engine, connections, worker and heartbeat, but many share a process, and
their threads wait on the queue without Celery. First every slot holds an attempt, as while agents
work. Then all jobs end at once, which shows the most that the fleet can get through.
"""

import argparse
import itertools
import logging
import signal
import statistics
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress

import psycopg
from redis import Redis

from relay.base.settings import Settings
from relay.engine import outbox, routing, runners
from relay.engine.doorbell import KEY_PREFIX
from relay.engine.sweep import sweep
from relay.executors.registry import EXECUTORS
from relay.store.database import DatabaseDown
from relay.worker.features import KINDS, create_engine
from relay.worker.runner import describe
from relay.worker.worker import Worker
from relay.workflows import service
from relay.workflows.jobs import stages
from relay.workflows.state import Stage
from tests.benchmarks.peers.track import new_track, spent
from tests.support import no_work
from tests.support.things import spec

PROCESSES, PEOPLE, PROJECTS = 4, 10, 3
SETTLE_SECONDS, HOLD_SECONDS = 5, 15
ACTIVITY = """
SELECT count(*), count(*) FILTER (WHERE wait_event = 'advisory')
FROM pg_stat_activity WHERE application_name = 'relay'
"""
HELD = "SELECT count(*), count(DISTINCT worker) FROM jobs WHERE worker LIKE 'runner@%'"
ENDED = "SELECT count(*) FROM workflows WHERE status = 'COMPLETED'"
LOST = "SELECT count(*) FROM events WHERE type = 'job.lost'"


def simulate(names):
    """Run these runners. Their attempts last until SIGUSR1."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    logging.disable(logging.WARNING)
    settings, released = Settings.load(), threading.Event()
    stages.HANDLERS |= no_work.HANDLERS
    stages.HANDLERS[Stage.ATTEMPT] = lambda job: released.wait() and no_work.attempt(job)
    own = describe(settings, EXECUTORS)
    for name in names:
        runner = own.but(name=name, queue=routing.runner_queue(name), instance=name)
        worker = Worker(create_engine(settings), routing.RUNNER, runner.offers, runner=name)
        for action in (announce, *[take_jobs] * runner.slots):
            threading.Thread(target=action, args=(worker, runner), daemon=True).start()
    signal.sigwait([signal.SIGUSR1])
    released.set()
    threading.Event().wait()


def announce(worker, runner):
    while True:
        with suppress(DatabaseDown), worker.engine.database.autocommit() as connection:
            if worker.busy < runner.slots:
                outbox.is_due(connection, runner.offers)
            runners.announce(connection, runner)
        time.sleep(worker.engine.settings.lease_seconds / 3)


def take_jobs(worker, runner):
    redis = Redis.from_url(worker.engine.settings.redis_url, socket_timeout=None)
    while redis.brpop(KEY_PREFIX + runner.queue):
        while worker.work(KINDS):
            pass


def fill(engine, tasks):
    engine.expects_runner, given = True, spec(executor="command", deliver="patch")
    shares = itertools.cycle(itertools.product(range(PROJECTS), range(PEOPLE)))
    for number, (project, person) in zip(range(tasks), shares, strict=False):
        whose = {"person": f"person-{person}", "project": f"project-{project}"}
        service.create(engine, given.but(run_id=f"W-{number}", **whose), b"{}")


def watch(track, postgres, is_over):
    """Print the load until `is_over`, and return how many seconds that took."""
    began, before, samples = time.monotonic(), spent(track, track.started), []
    while not is_over(time.monotonic() - began):
        time.sleep(1)
        samples.append(postgres.execute(ACTIVITY).fetchone())
    seconds, after = time.monotonic() - began, spent(track, track.started)
    cpu = ", ".join(f"{name} {(after[name] - before[name]) / seconds:.0%}" for name in after)
    connections, waiting = zip(*samples, strict=True)
    print(f"  Of a core: {cpu}")
    print(f"  Connections: {max(connections)} at most, {statistics.mean(waiting):.0f} await a turn")
    return seconds, Counter(after) - Counter(before)


def start(track, options, engine):
    variables = engine.settings.variables()
    for role in ("control", "beat"):
        track.start_module(f"{__package__}.on_relay", role, label=role, **variables)
    names = [f"runner-{number}" for number in range(options.runners)]
    for first in range(PROCESSES):
        own = names[first::PROCESSES]
        track.start_module(__spec__.name, "simulate", *own, label="runners", **variables)


def await_full_slots(postgres, slots):
    """Return the jobs held and their runners, once all slots are full or none has filled lately."""
    seen, changed = None, time.monotonic()
    while not (held := postgres.execute(HELD).fetchone())[0] or (
        held[0] < slots and time.monotonic() - changed < 4 * SETTLE_SECONDS
    ):
        if not seen or held > seen:
            seen, changed = held, time.monotonic()
        time.sleep(0.5)
    time.sleep(SETTLE_SECONDS)
    return postgres.execute(HELD).fetchone()


def measure(track, options, engine, postgres):
    def count(query):
        return postgres.execute(query).fetchone()[0]

    def timed_sweep():
        began = time.perf_counter()
        sweep(engine)
        return 1000 * (time.perf_counter() - began)

    fill(engine, options.tasks)
    start(track, options, engine)
    jobs, holders = await_full_slots(postgres, options.runners * engine.settings.slots)
    print(f"{holders} of {options.runners} runners hold {jobs} of {options.tasks} tasks")
    watch(track, postgres, lambda seconds: seconds > HOLD_SECONDS)
    print(f"  A sweep: {statistics.median(timed_sweep() for _ in range(9)):.0f} ms")
    print("With jobs that do nothing")
    for process in track.started[-PROCESSES:]:
        process.send_signal(signal.SIGUSR1)
    seconds, cpu = watch(
        track, postgres, lambda seconds: seconds > options.seconds or count(ENDED) == options.tasks
    )
    ended = count(ENDED)
    print(
        f"  {ended} completed, {ended / seconds:.0f} a second; {count(LOST)} jobs counted as lost"
    )
    print(f"  Postgres's CPU for each: {1000 * cpu['postgres'] / max(ended, 1):.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runners", type=int, default=200)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--connections", type=int, default=1100, help="max_connections")
    parser.add_argument("--seconds", type=int, default=600, help="when to stop, done or not")
    options = parser.parse_args()
    with new_track("-c", f"max_connections={options.connections}") as track:
        variables = {**track.servers.variables, "RELAY_HOME": str(track.folder / "relay")}
        with (
            closing(create_engine(Settings.load(variables))) as engine,
            psycopg.connect(track.servers.urls["postgres"], autocommit=True) as postgres,
        ):
            engine.database.migrate()
            measure(track, options, engine, postgres)


if __name__ == "__main__":
    simulate(sys.argv[2:]) if sys.argv[1:2] == ["simulate"] else main()

"""The machines: their real workers, beat with the real sweep, and what can go wrong with them."""

import json
import threading
from contextlib import suppress
from functools import partial
from unittest import mock

from redis import RedisError

from relay.contracts.conversation import Transport
from relay.engine import routing, sweep
from relay.engine.heartbeat import Heartbeat
from relay.engine.routing import Offer, Runner
from relay.store import formats
from relay.store.database import DatabaseDown
from relay.worker.features import KINDS
from relay.worker.worker import Worker
from tests.simulation.scheduler import current

LEASE = 3
MACHINE = "m"
CAPABILITIES = ("local.shell", "network", "credentials", "publish")
SLOTS = 2
KILLERS = ("W-t1", "W-t2", "conv_1", "schedule:nightly", "follower:W-t1")
FAULTY = "fault"
"""The name of each process that brings a fault about."""


def _runner(name, *executors, sandbox_problem=None):
    return Runner(
        name=name,
        queue=routing.runner_queue(name),
        slots=SLOTS,
        executors=[Offer(name=executor, capabilities=CAPABILITIES) for executor in executors],
        transports=[Offer(name=each) for each in Transport if not each.in_browser],
        sandbox_problem=sandbox_problem,
    )


RUNNERS = {
    runner.name: runner
    for runner in (
        _runner("full", "codex", "claude", "command"),
        _runner("claude", "claude", "command"),
        _runner("bare", "codex", "command", sandbox_problem="It has no sandbox."),
    )
}
ANNOUNCEMENTS = {name: json.dumps(formats.dump(runner)) for name, runner in RUNNERS.items()}


def _stay_idle(_thread):
    """Simulated processes do the work of the heartbeat's threads."""


class Host:
    """A runner, or else a control worker."""

    def __init__(self, world, name):
        self.world, self.name, self.runner = world, name, RUNNERS.get(name)
        own = [routing.CONTROL, routing.machine_queue(name)]
        self.queues = [self.runner.queue] if self.runner else own
        self.offers = self.runner.offers if self.runner else own
        self.worker, self.processes = None, []

    def start(self):
        if self.processes:
            return
        world = self.world
        with mock.patch.object(threading.Thread, "start", _stay_idle):
            heartbeat = Heartbeat(world.engine.database, world.engine.leases)
        role = routing.RUNNER if self.runner else routing.CONTROL
        worker = Worker(world.engine, role, self.offers, runner=self.name, heartbeat=heartbeat)

        def take_jobs():
            while True:
                world.redis.take_message(self.queues)
                with suppress(DatabaseDown):  # Celery logs it, and the sweep finds the job
                    while worker.work(KINDS):
                        pass

        def repeat(action):
            while True:
                current().sleep(world.dice.uniform(0.1, 0.5))
                if claims := list(heartbeat._fenced):
                    with suppress(RedisError, DatabaseDown):
                        action(claims)

        def announce():
            while True:
                world.postgres.runners[self.name] = world.scheduler.now, ANNOUNCEMENTS[self.name]
                current().sleep(LEASE / 3)

        threads = [partial(repeat, heartbeat._renew), partial(repeat, heartbeat._check_fences)]
        threads += [announce] if self.runner else []
        self.worker = worker
        self.processes = [world.start(f"{worker.name}/{n}", take_jobs) for n in range(SLOTS)]
        self.processes += [world.start(worker.name, thread) for thread in threads]

    def start_after(self, seconds):
        current().sleep(seconds)
        self.start()

    def crash(self):
        while self.processes:
            self.world.scheduler.kill(self.processes.pop())

    def freeze(self, seconds):
        for process in self.processes:
            process.freeze(seconds)

    def stop(self):
        """As `relay runner stop` does: its jobs save their work, and are given back."""
        engine, names = self.world.engine, [self.worker.name]
        self.worker.draining = True
        with suppress(DatabaseDown):
            sweep.suspend(engine, names)
        self.crash()
        self.world.postgres.runners.pop(self.name, None)
        with suppress(DatabaseDown):
            sweep.release(engine, names)


class Fleet:
    def __init__(self, world):
        self.world = world
        self.hosts = [Host(world, name) for name in (MACHINE, "other", *RUNNERS)]
        for host in self.hosts:
            if not host.runner or world.chance(0.8):
                host.start()
        self.killer = world.pick(*KILLERS) if world.chance(0.1) else None
        world.start("beat", self._beat)

    def suffer_job(self):
        """In some episodes one subject kills each worker that runs it, even once faults stop."""
        if current().claim.owner == self.killer:
            host = next(host for host in self.hosts if current() in host.processes)
            self.world.count_fault("job kills its worker")
            self.world.start(FAULTY, host.crash)
            self.world.start(FAULTY, host.start, delay=0.5)
            current().wait()

    def afflict(self):
        """Make one thing go wrong, most often with a machine that holds a job."""
        world = self.world
        holders = {job.worker for job in world.postgres.jobs.values()}
        up = [host for host in self.hosts if host.processes and not host.worker.draining]
        busy = [host for host in up if host.worker.name in holders]
        host, seconds = world.pick(*busy * 4, *up, None), world.dice.uniform(0, 3 * LEASE)
        kinds = {"Redis wiped": 2, "Redis down": 1, "Postgres down": 1}
        kind = world.weighted(kinds | ({"crash": 5, "freeze": 5, "stop": 3} if host else {}))
        world.count_fault(kind, f"of {host.name}" if kind not in kinds else "")
        match kind:
            case "Redis wiped":
                world.redis.wipe()
            case "Redis down":
                world.redis.down_until = world.scheduler.now + seconds / 2
            case "Postgres down":
                world.postgres_down_until = world.scheduler.now + seconds / 3
                world.postgres.claimants.clear()
            case "freeze":
                host.freeze(seconds)
            case "crash":
                host.crash()
                host.start_after(seconds)
            case "stop":
                host.stop()
                host.start_after(seconds)

    def restore(self):
        for host in self.hosts:
            host.start()

    def _beat(self):
        while True:
            with suppress(DatabaseDown, RedisError):
                sweep.sweep(self.world.engine)
            current().sleep(LEASE / 3)

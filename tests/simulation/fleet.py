"""The machines: their real workers, beat with the real sweep, and what can go wrong with them."""

import json
from contextlib import contextmanager, suppress

from redis import RedisError

from relay.contracts.conversation import Transport
from relay.engine import routing, sweep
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


class Heartbeat:
    """Stands in for the real one's threads. It notices a lost claim or a new version late."""

    def __init__(self, world):
        self._world, self._leases = world, world.engine.leases
        self._claims, self._locking, self._unsaved = [], [], []

    @contextmanager
    def running(self, claim):
        def stopped():
            job = self._world.postgres.jobs.get(claim.owner)
            return (job and job.claim) != claim and self._world.chance(0.3)

        self._claims.append(claim)
        with suppress(RedisError):
            self._leases.renew([claim])
        try:
            yield stopped
        finally:
            self._claims.remove(claim)
            with suppress(RedisError):
                if claim in self._locking:
                    self._locking.remove(claim)
                    self._leases.unlock(claim)
                self._leases.release(claim)

    @contextmanager
    def unsaved_work(self, claim):
        def asked():
            with suppress(RedisError):
                return self._leases.asked_to_suspend([claim])

        self._unsaved.append(claim)
        try:
            yield asked
        finally:
            self._unsaved.remove(claim)
            with suppress(RedisError):
                self._leases.confirm_suspended(claim)

    def version(self, claim):
        return self._world.postgres.versions[claim.owner] if self._world.chance(0.7) else 0

    def lock(self, claim, *, contested):
        try:
            if (contested and not self._leases.settled()) or not self._leases.lock(claim):
                return False
        except RedisError:
            if contested:
                return False
        self._locking.append(claim)
        return True

    def renew(self):
        self._leases.renew(self._claims)
        for claim in self._locking:
            self._leases.lock(claim)
        for claim in self._leases.asked_to_suspend(self._claims):
            if claim not in self._unsaved:
                self._leases.confirm_suspended(claim)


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
        world, heartbeat = self.world, Heartbeat(self.world)
        role = routing.RUNNER if self.runner else routing.CONTROL
        worker = Worker(world.engine, role, self.offers, runner=self.name, heartbeat=heartbeat)

        def take_jobs():
            while True:
                world.redis.take_message(self.queues)
                with suppress(DatabaseDown):  # Celery logs it, and the sweep finds the job
                    while worker.work(KINDS):
                        pass

        def pulse():
            while True:
                if self.runner:
                    world.postgres.runners[self.name] = (
                        world.scheduler.now,
                        ANNOUNCEMENTS[self.name],
                    )
                with suppress(RedisError):
                    heartbeat.renew()
                current().sleep(LEASE / 6)

        self.worker = worker
        self.processes = [world.start(f"{worker.name}/{n}", take_jobs) for n in range(SLOTS)]
        self.processes.append(world.start(worker.name, pulse))

    def start_after(self, seconds):
        current().sleep(seconds)
        self.start()

    def crash(self):
        while self.processes:
            self.world.scheduler.kill(self.processes.pop())

    def freeze(self, seconds):
        for process in self.processes:
            process.frozen_until = self.world.scheduler.now + seconds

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

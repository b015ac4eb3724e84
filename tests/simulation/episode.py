"""An episode: a new world in which people work while things go wrong, until all is at rest."""

import hashlib
import itertools
import traceback
from collections import Counter
from dataclasses import dataclass

from relay.contracts.channel import Channel
from relay.engine.routing import CONTROL
from relay.store import formats, registry
from tests.simulation import seams
from tests.simulation.files import WorkingTree
from tests.simulation.fleet import FAULTY, Fleet
from tests.simulation.invariants import PERSON
from tests.simulation.people import REQUESTS, Person
from tests.simulation.postgres import EPOCH
from tests.simulation.scheduler import Violation, current, require
from tests.simulation.world import World

MOST_STEPS_TO_REST, MOST_IDLE_STEPS = 10_000, 300
CHANNEL = Channel(type="console", queue=CONTROL, occasions=("attention", "completed"))


@dataclass(frozen=True)
class Result:
    number: int
    steps: int
    tallies: Counter
    record: list
    broken_rule: str | None = None
    detail: object = None

    @property
    def digest(self):
        """Equal only if the same things happened, at the same times."""
        return hashlib.sha256(repr(self.record).encode()).hexdigest()[:16]


def episodes(seed, numbers=None, make_world=World):
    """Play these episodes of a seed, or else all. Each depends only on the seed and its number."""
    with seams.simulated() as make_engine:
        for number in itertools.count() if numbers is None else numbers:
            world, failure = make_world(f"{seed} {number}"), ()
            try:
                world.scheduler.run(world.start("episode", Episode(world, make_engine).play))
            except Violation as violation:
                failure = violation.args
            except Exception:  # noqa: BLE001 (it is reported with the way to replay it)
                failure = "No request or sweep fails by itself", traceback.format_exc()
            yield Result(number, world.steps, world.tallies, world.record, *failure)


class Episode:
    def __init__(self, world, make_engine):
        self.world, self._make_engine = world, make_engine

    def play(self):
        world = self.world
        world.engine, world.working_tree = self._make_engine(), WorkingTree()
        if world.chance(0.2):
            config = formats.dump(CHANNEL)
            world.channels = [registry.Entry(registry.Kind.CHANNEL, "c", config, True, 1, EPOCH)]
        world.fleet = Fleet(world)
        for _ in range(world.pick(1, 2, 4)):
            Person(world).start(Person.submit)
        self._work_under_faults()
        world.calm = True
        world.note("Faults stop.")
        self._come_to_rest()
        for workflow in world.checker.workflows():
            if not (workflow.state.status.final or workflow.spec.graph_id):
                Person(world).start(Person.cancel, workflow.id)
        self._come_to_rest()
        for workflow in world.checker.workflows():
            require(workflow.state.status.final, "What rests can be cancelled", workflow.id)

    def _work_under_faults(self):
        world = self.world
        weights = {request: usual * world.pick(0.2, 1, 1, 2) for request, usual in REQUESTS.items()}
        fault_rate = world.pick(0, 0.02, 0.05, 0.15)
        for _ in range(world.pick(40, 80, 160)):
            current().sleep(world.dice.expovariate(5))
            if world.chance(fault_rate):
                world.start(FAULTY, world.fleet.afflict)
            else:
                Person(world).start(world.weighted(weights))
            if world.chance(0.1):
                self._skip_delays()

    def _come_to_rest(self):
        world, began = self.world, self.world.steps
        while self._has_process(FAULTY):
            current().sleep(0.5)
        world.fleet.restore()
        while self._has_process(PERSON) or self._awake_jobs():
            idle = world.steps - max(began, world.checker.last_commit)
            is_in_time = world.steps - began < MOST_STEPS_TO_REST and idle < MOST_IDLE_STEPS
            require(is_in_time, "Without faults, all comes to rest", self._awake_jobs())
            self._skip_delays()
            current().sleep(0.2)
        world.checker.check_at_rest()

    def _has_process(self, name):
        return any(process.name.startswith(name) for process in self.world.scheduler.processes)

    def _awake_jobs(self):
        """All but those that sleep for other subjects, and a schedule's between its slots."""
        subjects, now = self.world.checker.subjects, self.world.scheduler.now
        return [
            job
            for job in self.world.postgres.jobs.values()
            if job.worker
            or job.due_at <= now
            or not (job.waits_for or getattr(subjects[job.owner].spec, "standing", False))
        ]

    def _skip_delays(self):
        """If all jobs only wait for their time, go on to the first, as after a laptop's sleep."""
        jobs, scheduler = self._awake_jobs(), self.world.scheduler
        if jobs and not any(job.worker for job in jobs):
            scheduler.now = max(scheduler.now, min(job.due_at for job in jobs) + 0.001)

"""One episode's servers, dice and record, and the network between a process and Postgres."""

import random
from collections import Counter
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from relay.base.errors import DiskFull, Fenced, TryLater, Unavailable
from relay.engine import subjects
from relay.store.database import DatabaseDown
from tests.simulation import workload
from tests.simulation.invariants import Checker
from tests.simulation.postgres import Postgres
from tests.simulation.queries import STATEMENTS
from tests.simulation.redis import Redis
from tests.simulation.scheduler import Process, Scheduler, current, here

SIMULATED = "Simulated."
"""The message of each failure that a job is made to have. Any other is a finding."""
RATES = {
    "request lost": 0.02,
    "commit in doubt": 0.06,
    "commit repeated": 0.05,
    "commit late": 0.02,
    "message lost": 0.2,
    "stall": 0.02,
    "job deferred": 0.05,
    "job blocked": 0.03,
    "disk full": 0.01,
}
"""The usual chance of each fault, wherever it can strike."""


@dataclass
class Connection:
    applied: list = field(default_factory=list)
    """Each event that a batch on this connection has applied."""
    invalidated = False

    def exec_driver_sql(self, statement, parameters):
        return here().read(self.exec_driver_sql, STATEMENTS[statement], *parameters)


class Database:
    def autocommit(self):
        return nullcontext(Connection())

    begin = autocommit

    def with_own_connection(self):
        return self


class World:
    def __init__(self, name, make_postgres=Postgres):
        self.dice, self.scheduler = random.Random(name), Scheduler()
        self.postgres, self.redis = make_postgres(self.scheduler), Redis(self)
        self.checker = Checker(self)
        self.engine = self.fleet = self.working_tree = None
        self.channels = []
        self.steps, self.tallies, self.record = 0, Counter(), []
        # Each episode has its own mix, since some faults hide what others would find.
        self.rates = {name: rate * self.pick(0, 0, 0.5, 1, 2) for name, rate in RATES.items()}
        if self.chance(0.08):
            self.rates["job deferred"] = 0.9
        self.usual_kind = self.weighted(workload.KINDS)
        self.calm = False
        self.postgres_down_until = 0.0
        self._names = Counter()

    def chance(self, probability):
        return self.dice.random() < probability

    def pick(self, *choices):
        return choices[int(self.dice.random() * len(choices))]

    def weighted(self, weights):
        return self.dice.choices(tuple(weights), weights.values())[0]

    def new_name(self, prefix):
        self._names[prefix] += 1
        return f"{prefix}{self._names[prefix]}"

    def start(self, name, action, delay=0.0):
        return self.scheduler.start(Process(self, name, action), delay)

    def note(self, text):
        self.record.append((self.steps, self.scheduler.now, current().name, text))

    def fault(self, name):
        """Whether this fault strikes now."""
        if strikes := not self.calm and self.dice.random() < self.rates[name]:
            self.count_fault(name)
        return strikes

    def count_fault(self, name, detail=""):
        self.tallies["fault", name] += 1
        self.note(f"FAULT {name} {detail}")

    def subject(self, owner):
        row = self.postgres.subject_row(owner)
        return row and subjects.from_row(self.engine.features, row)

    def work(self, stopped=lambda: False):
        """Spend the time of a command or of a model's answer, which may fail."""
        self.fleet.suffer_job()
        current().sleep(self.dice.expovariate(8))
        if stopped():
            raise Fenced("The job was stopped.")
        if self.fault("job deferred"):
            raise TryLater(SIMULATED, self.pick(None, None, 2, 400))
        if self.fault("job blocked"):
            raise Unavailable(SIMULATED)
        if self.fault("disk full"):
            raise DiskFull(SIMULATED)

    def read(self, query, model, *given, **options):
        self._send()
        self._count_step("read")
        self.note(f"reads {query.__name__}")
        return model(self.postgres, *given, **options)

    def claim(self, kinds, offers, worker):
        self._send()
        self._count_step("claim")
        claimed = self.postgres.claim(kinds, frozenset(offers), worker, self.dice.choice)
        if claimed is None:
            self.note("finds no job")
            return None
        claim = current().claim = claimed[0]
        self.postgres.claimants[claim.job_id] = current()
        self.note(f"claims {claim.kind} of {claim.owner} (job {claim.job_id}.{claim.generation})")
        self._answer()
        return claimed

    def commit(self, connection, changes, runners_within=None):
        sender = current()
        claim, applied = sender.claim, list(connection.applied)

        def arrive():
            self._count_step("commit")
            with self.checker.around_commit(changes, applied, claim) as outcome:
                outcome.append(self.postgres.commit(changes, runners_within))
            return outcome[0]

        def arrive_later():
            def unanswered():
                with suppress(Fenced):
                    arrive()

            self.start(f"{sender.name}, late", unanswered, delay=self.dice.expovariate(1))

        self._send()
        if self.fault("commit late"):
            arrive_later()
            raise DatabaseDown(SIMULATED)
        result = arrive()
        if self.fault("commit repeated"):
            arrive_later()
        self._answer()
        return result

    def _send(self):
        """Others run while a request is on its way, and so between any two round trips."""
        stall = self.dice.uniform(0, 3) if self.fault("stall") else 0
        current().sleep(self.dice.expovariate(50) + stall)
        if self.postgres_down_until > self.scheduler.now or self.fault("request lost"):
            raise DatabaseDown(SIMULATED)

    def _answer(self):
        if self.chance(0.2):
            current().sleep(self.dice.expovariate(20))
        if self.fault("commit in doubt"):
            raise DatabaseDown(SIMULATED)

    def _count_step(self, kind):
        self.steps += 1
        self.tallies["step", kind] += 1

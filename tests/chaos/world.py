"""A small fleet on real servers, with the ledger that watches it."""

import subprocess
import sys
import threading
import time
import uuid
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress

from relay.base.errors import Refused, Unavailable
from relay.base.settings import Settings
from relay.client import Client
from relay.engine.context import retry_on_outage
from tests.chaos import ledger, workload
from tests.support.model_server import ModelServer, finding, reviews
from tests.support.servers import Servers
from tests.support.things import KEY, PATH, REPOSITORY, eventually

MEMBERS = ("runner-1", "runner-2", "control-1", "control-2", "beat-1", "beat-2")
STUCK_SECONDS = 60


@contextmanager
def world_in(folder, *, seed=0, lease=2, sabotage=""):
    with ExitStack() as stack:
        yield World(stack, folder, seed, lease, sabotage)


class World:
    def __init__(self, stack, folder, seed, lease, sabotage):
        self.folder, self.seed, self.lease = folder, seed, lease
        self.marker = f"9000.{uuid.uuid4().int % 10**12}"
        self.servers = stack.enter_context(Servers(folder / "servers"))
        self.model = stack.enter_context(ModelServer((), [reviews(finding()) | {"delay": 0.3}]))
        self.variables = {
            **self.servers.variables,
            "HOME": str(folder / "user"),
            "PATH": PATH,
            "RELAY_HOME": str(folder / "home"),
            "RELAY_LEASE_SECONDS": str(lease),
            "RELAY_LOG_FORMAT": "json",
            "RELAY_DECIDER": "rules",
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{self.model.url}/v1",
            "CHAOS_SABOTAGE": sabotage,
        }
        (folder / "user").mkdir()
        settings = Settings.load(self.variables)
        self.client = stack.enter_context(Client.connect(settings, migrate=True))
        self.sql(ledger.STALE_WRITES)
        halves = workload.halves(workload.make_workspaces(folder))
        self.arrivals = stack.enter_context(closing(ledger.Arrivals(halves)))
        self.workload = workload.Workload(self.client, folder, self.marker)
        self.submitted = {"workflow": set(), "review": set()}
        self.processes, self.tally = {}, Counter()
        self.turns = defaultdict(threading.Lock)
        """Whoever stops or starts a member or a server holds its lock."""
        self.bereaved = set()
        """Processes whose runner or worker was killed."""
        stack.callback(self.stop)

    def start_fleet(self):
        """Runners first: a review that finds none fails at once, which would test nothing."""

        def announced():
            self.attend()
            return set(MEMBERS[:2]) <= {name for (name,) in self.sql("SELECT name FROM runners")}

        self.start(*MEMBERS[:2])
        eventually(announced)
        self.start(*MEMBERS[2:])

    def start(self, *names):
        for name in names:
            role, self.tally["starts"] = name.partition("-")[0], self.tally["starts"] + 1
            own = {"CHAOS_SEED": f"{self.seed} {self.tally['starts']}"}
            if role == "runner":
                own |= {"RELAY_HOME": str(self.folder / name), "RELAY_RUNNER_NAME": name}
            self.processes[name] = self.spawn(name, "tests.chaos.afflicted", role, **own)

    def spawn(self, name, module, *args, **variables):
        with (self.folder / f"{name}.log").open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", module, *map(str, args)],
                cwd=REPOSITORY,
                env=self.variables | variables,
                stdout=log,
                stderr=log,
            )

    def stop(self):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def sql(self, statement, *parameters):
        def run():
            with self.client.database.begin() as connection:
                result = connection.exec_driver_sql(statement, parameters or None)
                return result.all() if result.returns_rows else None

        return retry_on_outage(run, lambda: False)

    def submit(self, kind, number):
        def accepted():
            self.attend()
            with suppress(Unavailable):  # no Postgres, or no runner for a review
                return getattr(self.workload, kind)(number)

        eventually(accepted, 120)
        self.submitted[kind].add(number)

    def jobs(self):
        return self.sql("SELECT count(*) FROM jobs")[0][0]

    def attend(self):
        """As a supervisor and an operator would: restart what exits, resume what is parked."""
        self.arrivals.update()
        for name in list(self.processes):
            if self.turns[name].acquire(blocking=False):
                if self.processes[name].poll() is not None:
                    self.tally["exits, as on starting in an outage"] += 1
                    self.start(name)
                self.turns[name].release()
        parked = "SELECT run_id FROM attention WHERE resolved_at IS NULL AND type = 'RECOVERY'"
        for (run_id,) in self.sql(parked):
            with suppress(Refused, Unavailable):
                self.client.resume(run_id)
                self.tally["workflows parked after three losses, and resumed"] += 1

    def settle(self):
        """Return once there is no job, or nothing has moved for far longer than any lease."""
        moved, since = None, time.monotonic()
        while time.monotonic() - since < STUCK_SECONDS:
            jobs = self.jobs()
            self.attend()
            if not jobs and not self.jobs():
                return
            if moved != (moved := self.sql("SELECT sum(cursor) FROM owners")):
                since = time.monotonic()
            time.sleep(0.2)

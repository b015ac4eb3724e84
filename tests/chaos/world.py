"""A small fleet on real servers, with the witnesses that watch it."""

import threading
import time
import traceback
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import product
from pathlib import Path

import relay
from relay.base.errors import DiskFull, Unavailable
from relay.base.settings import Settings
from relay.engine.context import retry_on_outage
from relay.worker.features import create_engine
from relay.workflows import signing
from tests.chaos import isolation, ledger
from tests.chaos.logs import Logs
from tests.chaos.members import MEMBERS, RUNNERS, Members
from tests.chaos.model import Model
from tests.chaos.receiver import Receiver
from tests.chaos.release import Release
from tests.chaos.watcher import Watcher
from tests.chaos.workspaces import Workspaces
from tests.support import forks
from tests.support.machine import PATIENCE, RELAY, with_claude, with_model
from tests.support.servers import MAKERS, Servers
from tests.support.things import CLAUDE, CODEX, PATH, REPOSITORY, eventually

DISKS = ("home", *RUNNERS, "workspaces", "servers")
MOST_CASES = 20


@contextmanager
def world_in(folder, **options):
    with ExitStack() as stack:
        yield World(stack, folder, **options)


class World:
    def __init__(
        self, stack, folder, *, seed=0, lease=2, sabotage="", isolated=False, on_release=False
    ):
        """`lease` may be None, for the default. `isolated` needs `isolation.enter` first."""
        self.folder, self.seed, self.marker = folder, seed, f"9000.{uuid.uuid4().int % 10**12}"
        self.tally, self.findings, self._counting = Counter(), [], threading.Lock()
        self.closing = threading.Event()
        """Set when the run is over or was interrupted, so that no thread goes on waiting."""
        self.turns = defaultdict(threading.Lock)
        """Whoever stops or starts a member or a server, or fills a disk, holds its lock."""
        (folder / "user").mkdir(parents=True)
        self.disks = self.network = self.release = None
        if isolated:
            self.disks = isolation.Disks(folder, DISKS)
            stack.callback(lambda: self.disks.close(DISKS[-2:] if self.findings else ()))
            self.network = stack.enter_context(closing(isolation.Network(product(RUNNERS, MAKERS))))
        self.servers = stack.enter_context(self._servers())
        self.model, self.receiver = stack.enter_context(Model()), stack.enter_context(Receiver())
        self.variables = self._variables(lease, sabotage)
        settings = Settings.load(self.variables)
        self.lease, self.keys = settings.lease_seconds, self._keys()
        self.client = relay.Client(stack.enter_context(closing(create_engine(settings))), None)
        self.members = stack.enter_context(closing(Members(self)))
        self.upgraded = threading.Event()
        """Until it is set, the schema is the release's, and `client` must not be used."""
        self.release_ended_at = float("inf") if on_release else 0
        if on_release:
            self.release = stack.enter_context(closing(Release(self)))
            self.release.call("command", folder, "runtime", "init")
        else:
            self.client.database.migrate()
            self.upgraded.set()
        self.sql(ledger.STALE_WRITES)
        self.arrivals, self.logs = stack.enter_context(closing(ledger.Arrivals())), Logs(folder)
        self.workspaces = Workspaces(
            folder, self.arrivals, self.turns["disk of workspaces"], self.receiver.server_port
        )
        self.has_channel = False
        self.known = set()
        """The workflows and runs that a case has started."""
        self.open_cases, self.late_cases = set(), []
        self.kept_cases = None
        """If it is a list, each case that ends is added, and keeps its workspace."""
        self._pool = stack.enter_context(ThreadPoolExecutor(MOST_CASES))
        self.watcher = stack.enter_context(closing(Watcher(self)))
        stack.callback(self.closing.set)

    def _servers(self):
        servers = Servers(self.folder / "servers")
        if self.network:
            rules = self.folder / "pg_hba.conf"
            rules.write_text("local all all scram-sha-256\nhost all all all scram-sha-256\n")
            servers.options["postgres"] += ["-c", "listen_addresses=*", "-c", f"hba_file={rules}"]
            servers.options["redis"] += ["--port", "6379"]
        return servers

    def _variables(self, lease, sabotage):
        return {
            **self.servers.variables,
            **with_model(self.model),
            **with_claude(self.model),
            **({"RELAY_LEASE_SECONDS": str(lease)} if lease else {}),
            "HOME": str(self.folder / "user"),
            "PATH": PATH,
            "RELAY_HOME": str(self.folder / "home"),
            "RELAY_CODEX_BIN": CODEX,
            "RELAY_CLAUDE_BIN": CLAUDE,
            "RELAY_CHECKPOINT_SECONDS": "1",
            "RELAY_LOG_FORMAT": "json",
            "CHAOS_SABOTAGE": sabotage,
        }

    def _keys(self):
        """Each machine's public key, as `relay key` prints it."""
        homes = (Settings.load({"RELAY_HOME": str(self.folder / n)}) for n in ("home", *RUNNERS))
        (file := self.folder / "keys.pub").write_text("".join(map(signing.public_key_text, homes)))
        return signing.read_public_keys(file)

    def urls_for(self, runner):
        if not self.network:
            return {}
        password = self.servers.layout.password()
        postgres, redis = (self.network.addresses[runner, name] for name in ("postgres", "redis"))
        return {
            "RELAY_DATABASE_URL": f"postgresql://relay:{password}@{postgres}/postgres",
            "RELAY_REDIS_URL": f"redis://:{password}@{redis}",
        }

    def start_fleet(self):
        """Runners first: a review that finds none fails at once, which would test nothing."""
        checkout = REPOSITORY if self.upgraded.is_set() else self.release.checkout
        for name in MEMBERS:
            with self.turns[name]:
                self.members.start(name, checkout)
            if name == RUNNERS[-1]:
                self.await_runners()

    def await_runners(self):
        heard, since = "SELECT name FROM runners WHERE seen_at > to_timestamp(%s)", time.time()
        eventually(lambda: {*RUNNERS} <= {*self.column(heard, since)}, 180)

    # The record.

    def count(self, name, amount=1):
        with self._counting:
            self.tally[name] += amount

    def report(self, *findings):
        for finding in () if self.closing.is_set() else findings:
            self.findings.append(finding)
            print(f"FINDING {time.strftime('%T')} {finding}", flush=True)

    def sql(self, statement, *parameters):
        def run():
            with self.client.database.autocommit() as connection:
                result = connection.exec_driver_sql(statement, parameters or None)
                return result.all() if result.returns_rows else None

        return retry_on_outage(run, self.closing.is_set)

    def column(self, statement, *parameters):
        return [value for (value,) in self.sql(statement, *parameters)]

    def was_full(self, disks, since, until):
        return bool(self.disks) and self.disks.was_full(disks, since, until)

    # What a user does. Each is safe to repeat, as it must be for one whose command died.

    def persist(self, action):
        """Repeat it through an outage, and while a disk that it needs is full."""
        deadline = time.monotonic() + 2 * PATIENCE
        while True:
            began = time.time()
            try:
                return action()
            except (Unavailable, DiskFull, OSError) as error:
                is_excused = not isinstance(error, OSError) or self.was_full(
                    DISKS, began, time.time()
                )
                if not is_excused or time.monotonic() > deadline or self.closing.is_set():
                    raise
            time.sleep(0.5)

    def await_upgrade(self):
        if not self.upgraded.is_set():
            self.watcher.until(lambda _: self.upgraded.is_set(), "the upgrade")

    def call(self, action, *arguments, **options):
        """Call a method of `client`, once the fleet is upgraded."""
        self.await_upgrade()
        return self.persist(lambda: action(*arguments, **options))

    def delegate(self, task, root, options):
        def action():
            if self.upgraded.is_set():
                return self.client.delegate(task, root, relay.Options(**options))
            return self.release.call("delegate", task, isinstance(task, Path), root, options)

        return self.persist(action)

    def review(self, ask):
        def action():
            if self.upgraded.is_set():
                return self.client.reviews.submit(relay.Ask(**ask)).id
            return self.release.call("review", ask)

        return self.persist(action)

    def command(self, *arguments, cwd="/"):
        def action():
            if not self.upgraded.is_set():
                return self.release.call("command", cwd, *arguments)
            argv = [RELAY, *map(str, arguments)]
            code, _, said = forks.run(argv, cwd, self.variables, "", PATIENCE)
            assert "Traceback" not in said, said  # no fault excuses a crash
            if code:
                raise Unavailable(said)
            return None

        self.persist(action)

    # Cases.

    def begin(self, case):
        self.open_cases.add(case)
        self._pool.submit(self._live, case)

    def _live(self, case):
        try:
            case.live()
        except Exception:  # noqa: BLE001 (the other cases go on)
            self.report(f"failed: {case}: {traceback.format_exc()}")
        finally:
            self.open_cases.remove(case)

    def settle(self):
        """Return once every case has ended or given up."""
        while self.open_cases:
            time.sleep(0.05)

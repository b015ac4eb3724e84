"""Takes a name for a runner, and keeps its announcement current."""

import itertools
import logging
import os
import secrets
import time
from contextlib import ExitStack, suppress

from relay.base import clock
from relay.base.errors import Refused
from relay.base.files import locked
from relay.base.settings import Settings
from relay.engine import outbox, runners
from relay.engine.steps import Engine
from relay.store.database import check_revision
from relay.worker.runner import describe
from relay.worker.worker import Worker

log = logging.getLogger(__name__)

TICK = 0.1
NO_MESSAGES = (
    "It has a free slot and a job is due, but no message reaches it. Check its way to Redis."
)


class NameTaken(Refused):
    def __init__(self, name: str) -> None:
        super().__init__(f"A runner named {name} is already up. Choose another with --name.")


def reserve_name(stack: ExitStack, settings: Settings) -> tuple[str, int]:
    """Lock a runner's name on this machine: the given one, or else the first free number."""
    folder = settings.home.machine / "runners"
    folder.mkdir(exist_ok=True)
    numbered = (f"{settings.home.machine_name}-{number}" for number in itertools.count(1))
    for name in [settings.runner_name] if settings.runner_name else numbered:
        with suppress(BlockingIOError):
            return name, stack.enter_context(locked(folder / f"{name}.lock", wait=False))
    raise NameTaken(name)


class Announcer:
    def __init__(self, engine: Engine, worker: Worker, name: str) -> None:
        self._engine, self._worker = engine, worker
        self.runner = describe(engine.settings, worker.executors, name).but(
            instance=secrets.token_hex(8)
        )
        self._announced_at = 0.0
        """By the wall clock: like the one in Postgres, it goes on while this machine sleeps."""
        self._waiting: tuple[int, float] | None = None
        """`worker.calls` and the time when a job was first seen waiting beside a free slot."""

    def join(self, lock: int) -> None:
        """Take the name in the fleet, or raise NameTaken if another runner keeps announcing it.

        The lock file names the last holder on this machine, which must be dead by now.
        """
        name, first_seen = self.runner.name, None
        dead = os.pread(lock, 100, 0).decode(errors="replace").split()[:1]
        while True:
            with self._engine.database.begin() as connection:
                check_revision(connection)
                runners.evict(connection, name, dead, self._engine.settings.lease_seconds)
                if runners.announce(connection, self.runner):
                    os.pwrite(lock, f"{self.runner.instance}\n".encode(), 0)
                    self._worker.offers = self.runner.offers
                    return
                seen = runners.last_seen(connection, name)
            if first_seen is None:
                first_seen = seen
                log.info("The name %s is in use. Waiting to see whether its holder lives.", name)
            elif seen and seen != first_seen:
                raise NameTaken(name)
            time.sleep(5 * TICK)

    def refresh(self) -> None:
        """Announce three times a lease, and at once on draining or when variables change."""
        settings, runner, worker = self._engine.settings, self.runner, self._worker
        if (
            abs(time.time() - self._announced_at) < settings.lease_seconds / 3
            and settings.home.variables_digest() == runner.variables_digest
            and worker.draining == runner.draining
        ):
            return
        runner = describe(settings, worker.executors, runner.name).but(
            instance=runner.instance, draining=worker.draining
        )
        worker.offers = runner.offers
        with self._engine.database.autocommit() as connection:
            check_revision(connection)
            wanted = worker.busy < runner.slots and outbox.is_due(connection, runner.offers)
            runner = runner.but(problem=NO_MESSAGES if self._misses_messages(wanted) else None)
            if not runners.announce(connection, runner):
                raise NameTaken(runner.name)
        if runner.problem and not self.runner.problem:
            log.warning("This runner is unhealthy. %s", runner.problem)
        self.runner, self._announced_at = runner, time.time()

    def _misses_messages(self, wanted: bool) -> bool:
        """Whether a job has been due for a whole lease without the worker looking for one."""
        calls, now = self._worker.calls, clock.awake()
        if not wanted or self._worker.draining:
            self._waiting = None
            return False
        if self._waiting is None or self._waiting[0] != calls:
            self._waiting = (calls, now)
        return now - self._waiting[1] >= self._engine.settings.lease_seconds

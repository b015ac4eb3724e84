"""Joins a runner to the fleet, keeps it announced, and drains it when it is told to stop."""

import logging
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from relay.base import clock
from relay.base.errors import RelayError
from relay.engine import runners
from relay.engine.sweep import release, suspend
from relay.store.database import DatabaseDown, NewerSchema
from relay.worker.announcer import TICK, Announcer, NameTaken
from relay.worker.worker import Worker

log = logging.getLogger(__name__)

UNWIND_SECONDS = 3
LOOK_SECONDS = 0.25
"""How soon a runner announces that it drains, or that it has a command's variables."""
LONGEST_PAUSE = 1  # a signal that another thread receives is handled only when this one wakes


class RunnerLifecycle:
    def __init__(self, worker: Worker, lock: int) -> None:
        """Join the fleet. `lock` is the one that reserves the worker's name on this machine."""
        self.worker, self._engine, name = worker, worker.engine, worker.runner
        self._announcer = Announcer(worker.engine, worker, name)
        self._announcer.join(lock)
        self.runner = self._announcer.runner
        self._drain_seconds = worker.engine.settings.drain_seconds
        self._fatal_error: RelayError | None = None
        self._news: SimpleQueue[None] = SimpleQueue()
        """Ends a `_pause`. Unlike an Event, it may be used in a signal handler."""
        self._leaving = threading.Event()
        self._announcing = threading.Thread(target=self._keep_announcing, daemon=True)
        self._announcing.start()
        log.info("Runner %s is up, with %s slots.", name, self.runner.slots)

    def stop(self) -> None:
        """The first call drains, and a second cuts that short. Safe in a signal handler."""
        self._drain_seconds = 0 if self.worker.draining else self._drain_seconds
        self.worker.draining = True
        self._news.put(None)

    def wait(self) -> None:
        """Return once the runner has drained and withdrawn. Raises if it may not stay."""
        while not self.worker.draining:
            self._pause(LONGEST_PAUSE)
        log.info("Draining, with %s jobs in hand. A second signal stops them.", self.worker.busy)
        began = clock.awake()
        while self.worker.busy and clock.awake() - began < self._drain_seconds:
            self._pause(TICK)
        try:
            self._leave()
        except DatabaseDown as error:
            log.warning("The runner leaves unannounced, and its jobs will lapse: %s", error)
        log.info("Runner %s has stopped.", self.runner.name)

    def _pause(self, seconds: float) -> None:
        """Sleep. Raise if the name or the schema is no longer this runner's to use."""
        with suppress(Empty):
            self._news.get(timeout=seconds)
        if self._fatal_error:
            raise self._fatal_error

    def _leave(self) -> None:
        """Let the running jobs save their work, requeue and so stop them, and withdraw the name."""
        suspend(self._engine, [self.worker.name])
        self._leaving.set()
        deadline = clock.awake() + UNWIND_SECONDS
        release(self._engine, [self.worker.name], dead=False)
        while self.worker.busy and clock.awake() < deadline:
            time.sleep(TICK)
            release(self._engine, [self.worker.name], dead=False)  # a claim may have been under way
        self._announcing.join(UNWIND_SECONDS)
        with self._engine.database.begin() as connection:
            runners.withdraw(connection, self.runner.name)

    def _keep_announcing(self) -> None:
        while not self._leaving.wait(LOOK_SECONDS):
            try:
                self._announcer.refresh()
            except (NameTaken, NewerSchema) as error:
                self._fatal_error = error
                self._news.put(None)
                return
            except Exception as error:  # noqa: BLE001 (a runner that falls silent gets no more work)
                log.warning("The runner could not announce itself: %s", error)
                self._leaving.wait(1)

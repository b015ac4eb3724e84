"""Keeps a runner's announcement current."""

import logging
import time

from relay.handlers.runner import describe
from relay.handlers.worker import Worker
from relay.jobs import runners
from relay.jobs.routing import Runner

log = logging.getLogger(__name__)

TICK = 0.1


def keep_announcing(worker: Worker, runner: Runner) -> None:
    """Announce three times a lease, and at once when a command hands over new variables."""
    engine, due = worker.engine, 0.0
    while True:
        try:
            if (
                time.monotonic() >= due
                or engine.settings.home.variables_digest() != runner.variables_digest
            ):
                runner = describe(engine.settings, worker.executors, runner.queue)
                worker.offers = runner.offers
                due = 0.0
                with engine.database.begin() as connection:
                    runners.announce(connection, runner)
                due = time.monotonic() + engine.settings.lease_seconds / 3
        except Exception as error:  # noqa: BLE001 (a runner that falls silent gets no more work)
            log.warning("The runner could not announce itself: %s", error)
            time.sleep(1)
        time.sleep(TICK)

"""Works off what is due in this process, for `relay service once`."""

import os
import time
from contextlib import closing

from relay.engine import outbox, routing
from relay.engine.steps import Engine
from relay.engine.sweep import sweep
from relay.triggers import service as trigger_service
from relay.worker import runner
from relay.worker.features import KINDS
from relay.worker.worker import Worker


def work_off(engine: Engine) -> int:
    """Return how many jobs ran here, once none that it could do is due and none is running."""
    with closing(Worker(engine, f"once-{os.getpid()}", offers=())) as worker:
        own = runner.describe(engine.settings, worker.executors)
        worker.offers = {
            *own.offers,
            routing.CONTROL,
            routing.machine_queue(engine.settings.home.machine_id),
        }
        with engine.database.begin() as connection:
            worker.skipped = trigger_service.standing(
                connection
            )  # or their polls would never let it end
        done = sum(_look_once(worker, owner) for owner in worker.skipped)
        while True:
            sweep(engine)
            while worker.work(KINDS):
                done += 1
            with engine.database.begin() as connection:
                if not outbox.under_way(connection, worker.offers, worker.left_alone()):
                    return done
            time.sleep(engine.settings.sweep_seconds)


def _look_once(worker: Worker, owner: str) -> bool:
    """Run a schedule's or a source's system job now, after whoever is running it."""
    while True:
        with worker.engine.database.begin() as connection:
            if not outbox.hurry(connection, owner, worker.offers):
                return False
        if worker.work(KINDS, owner):
            return True
        sweep(worker.engine)
        time.sleep(worker.engine.settings.sweep_seconds)

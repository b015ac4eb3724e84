"""Works off what is due in this process, for `relay service once`."""

import os
import time
from contextlib import closing

from relay.engine import Engine
from relay.handlers import runner
from relay.handlers.sweep import sweep
from relay.handlers.worker import Worker
from relay.jobs import outbox, routing
from relay.subjects import KINDS


def work_off(engine: Engine) -> int:
    """Return how many jobs ran here, once none that it could do is due and none is running."""
    done = 0
    with closing(Worker(engine, f"once-{os.getpid()}", offers=())) as worker:
        own = runner.describe(engine.settings, worker.executors)
        worker.offers = {
            *own.offers,
            routing.CONTROL,
            routing.machine_queue(engine.settings.home.machine_id),
        }
        while True:
            sweep(engine)
            while worker.work(KINDS):
                done += 1
            with engine.database.begin() as connection:
                if not outbox.under_way(connection, worker.offers):
                    return done
            time.sleep(engine.settings.sweep_seconds)

"""Runs every due job in this process, for `relay service once`."""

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
    """Run jobs until none that this machine can do is due or running. Returns how many ran."""
    with closing(Worker(engine, f"once-{os.getpid()}", offers=())) as worker:
        own = runner.describe(engine.settings, worker.executors)
        worker.offers = {
            *own.offers,
            routing.CONTROL,
            routing.machine_queue(engine.settings.home.machine_id),
        }
        with engine.database.begin() as connection:
            # Schedules and sources are always due again, so each is run only once.
            worker.skipped = trigger_service.system_job_ids(connection)
        done = sum(_look_once(worker, owner) for owner in worker.skipped)
        while True:
            stuck = sweep(engine)
            while worker.work(KINDS):
                done += 1
            with engine.database.begin() as connection:
                if not outbox.under_way(connection, worker.offers, [*worker.left_alone(), *stuck]):
                    return done
            time.sleep(engine.settings.sweep_seconds)


def _look_once(worker: Worker, owner: str) -> bool:
    """Run a schedule's or a source's job now, waiting if another worker has it."""
    while True:
        with worker.engine.database.begin() as connection:
            if not outbox.hurry(connection, owner, worker.offers):
                return False
        if worker.work(KINDS, owner):
            return True
        if owner in sweep(worker.engine):
            return False
        time.sleep(worker.engine.settings.sweep_seconds)

"""Runs the sweep, never as a job, so that it waits behind nothing. Old records are pruned too."""

import logging
import os
import threading
import time
from datetime import UTC, datetime
from typing import Any

from celery import Celery
from celery.beat import ScheduleEntry, Scheduler, Service
from redis import RedisError

from relay.base.settings import Settings
from relay.engine.steps import Engine
from relay.engine.sweep import sweep
from relay.ops.retention.schedule import keep_records_pruned
from relay.store.database import DatabaseDown
from relay.worker.features import create_engine
from relay_tasks.app import touch_health_file

log = logging.getLogger(__name__)


class InProcess(Scheduler):
    def apply_entry(self, entry: ScheduleEntry, producer: Any = None) -> None:
        self.app.tasks[str(entry.task)]()

    @property
    def producer(self) -> Any:
        """Return no producer: nothing is published, so beat need not wait for the broker."""


def run(app: "Celery[Any]", engine: Engine) -> None:
    """Be a fleet's beat, in a process of its own. Its schedule is part of a released interface."""

    @app.task(name="relay.sweep", shared=False)
    def sweep_task() -> None:
        _try_sweep(engine)

    seconds = engine.settings.sweep_seconds
    long_ago = datetime.fromtimestamp(0, UTC)  # so that the first sweep is at once
    app.conf.update(
        beat_schedule={
            "sweep": {"task": "relay.sweep", "schedule": seconds, "last_run_at": long_ago}
        },
        beat_max_loop_interval=seconds,
        result_expires=None,
    )
    keep_records_pruned(engine)
    Service(app, scheduler_cls=InProcess).start()


def run_on_a_thread(settings: Settings) -> None:
    """Do beat's work in this process, on connections of its own, as the local stack does."""
    engine = create_engine(settings)

    def keep_sweeping() -> None:
        try:
            while True:
                _try_sweep(engine)
                time.sleep(settings.sweep_seconds)
        except Exception:
            log.exception("The sweep failed.")
            os._exit(1)  # the supervisor restarts the process, and names the cause

    keep_records_pruned(engine)
    threading.Thread(target=keep_sweeping, name="sweep", daemon=True).start()


def _try_sweep(engine: Engine) -> None:
    try:
        sweep(engine)
        touch_health_file(engine.settings, "beat")
    except (DatabaseDown, RedisError) as error:
        log.warning("The sweep is put off: %s", error)

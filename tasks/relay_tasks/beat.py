"""Beat, which runs the sweep in its own process so that it never waits behind other work."""

import logging
from datetime import UTC, datetime
from typing import Any

from celery import Celery
from celery.beat import ScheduleEntry, Scheduler, Service
from redis import RedisError

from relay.engine.steps import Engine
from relay.engine.sweep import sweep
from relay.ops.retention.schedule import keep_records_pruned
from relay.store.database import DatabaseDown
from relay_tasks.app import touch_health_file

log = logging.getLogger(__name__)


class InProcess(Scheduler):
    def apply_entry(self, entry: ScheduleEntry, producer: Any = None) -> None:
        try:
            self.app.tasks[str(entry.task)]()
        except (DatabaseDown, RedisError) as error:
            log.warning("%s is put off: %s", entry.name, error)

    @property
    def producer(self) -> Any:
        """Return no producer: nothing is published, so beat need not wait for the broker."""


def run(app: "Celery[Any]", engine: Engine) -> None:
    @app.task(name="relay.sweep", shared=False)
    def sweep_task() -> None:
        sweep(engine)
        touch_health_file(engine.settings, "beat")

    seconds = engine.settings.sweep_seconds
    long_ago = datetime.fromtimestamp(0, UTC)  # sweep at once: `relay up` waits for the pulse
    app.conf.update(
        beat_schedule={
            "sweep": {"task": "relay.sweep", "schedule": seconds, "last_run_at": long_ago}
        },
        beat_max_loop_interval=seconds,
        result_expires=None,
    )
    keep_records_pruned(engine)
    Service(app, scheduler_cls=InProcess).start()

"""The Celery app. A message only tells a worker to look for jobs, so none is held or answered."""

import os
from contextlib import suppress
from typing import Any

from celery import Celery, signals
from celery.concurrency.thread import TaskPool
from kombu.transport.redis import Channel

from relay.base.settings import Settings
from relay.engine.doorbell import TRANSPORT_OPTIONS, broker_url, task_name
from relay.ops.retention.schedule import keep_caches_pruned
from relay.ops.stack.children import pulsing_pid
from relay.worker.features import KINDS
from relay.worker.worker import Worker


class WakingPool(TaskPool):
    """Wakes the event loop as a task ends. It would not notice the free thread for a second."""

    def register_with_event_loop(self, loop: Any) -> None:
        self._loop = loop

    def on_apply(self, *args: Any, **kwargs: Any) -> Any:
        result: Any = super().on_apply(*args, **kwargs)
        result.f.add_done_callback(lambda _: self._loop.call_soon(lambda: None))
        return result


def create_app(settings: Settings) -> "Celery[Any]":
    assert settings.redis_url
    Channel.do_restore = False  # the sweep replaces a lost message; kombu would dump it to a file
    app: Celery[Any] = Celery("relay")
    app.conf.update(
        broker_url=broker_url(settings.redis_url),
        # No message is ever delivered again, so Redis need not keep those that were taken.
        broker_transport_options={**TRANSPORT_OPTIONS, "ack_emulation": False},
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        # A worker that holds an unacknowledged message crashes when Redis restarts.
        task_acks_late=False,
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        task_ignore_result=True,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


def touch_health_file(settings: Settings, role: str) -> None:
    """Touch the role's `.pulse` file, whose modification time a health check reads."""
    with suppress(OSError):
        # Truncating it would make ext4 write to the disk each time.
        if pulsing_pid(file := settings.home.pulse_file(role)) == os.getpid():
            file.touch()
        else:
            file.write_text(str(os.getpid()))


def register_tasks(app: "Celery[Any]", worker: Worker) -> None:
    """Register a task for each kind of job. Each runs due jobs until none is left."""

    signals.worker_init.connect(lambda **_: keep_caches_pruned(worker.engine), weak=False)
    settings, role = worker.engine.settings, worker.name.partition("@")[0]
    signals.heartbeat_sent.connect(lambda **_: touch_health_file(settings, role), weak=False)
    for kind in KINDS:

        @app.task(name=task_name(kind), shared=False)
        def take_jobs() -> None:
            while worker.work(KINDS):
                pass

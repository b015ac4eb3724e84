"""Reports jobs to Flower. Celery's own task events would show only wake-ups, which name no job."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from celery import Celery
from kombu.exceptions import KombuError
from redis import RedisError

from relay.engine.doorbell import task_name
from relay.engine.heartbeat import Heartbeat
from relay.engine.outbox import JobClaim
from relay.engine.steps import Engine

log = logging.getLogger(__name__)

MOST_UNSENT = 1000
BATCH_SECONDS = 0.25
IN_ONE_MESSAGE: dict[str, Any] = {
    "buffer_group": {"task"},
    "buffer_limit": MOST_UNSENT,
    "buffer_while_offline": False,
}


class ReportingHeartbeat(Heartbeat):
    """A heartbeat that also sends Flower an event as each job starts and ends.

    It sends from its own thread and drops what Redis will not take, so no job waits.
    """

    def __init__(self, engine: Engine, app: "Celery[Any]", hostname: str) -> None:
        super().__init__(engine.database, engine.leases)
        self._unsent: queue.Queue[tuple[str, dict[str, Any]]] = queue.Queue(MOST_UNSENT)
        threading.Thread(target=self._send_all, args=(app, hostname), daemon=True).start()

    @contextmanager
    def running(self, claim: JobClaim) -> Iterator[Callable[[], bool]]:
        began = time.monotonic()
        self._report("task-received", claim)
        self._report("task-started", claim)
        try:
            with super().running(claim) as stopped:
                yield stopped
        finally:
            self._report("task-succeeded", claim, runtime=time.monotonic() - began)

    def _report(self, event: str, claim: JobClaim, **more: float) -> None:
        job = {
            "uuid": f"job-{claim.job_id}-{claim.generation}",
            "name": task_name(claim.kind),
            "args": claim.owner,
        }
        with suppress(queue.Full):
            self._unsent.put_nowait((event, {**job, **more}))

    def _send_all(self, app: "Celery[Any]", hostname: str) -> None:
        connection = app.connection_for_write(transport_options={"max_retries": 0})
        while True:
            waiting = [self._unsent.get()]
            waiting += [self._unsent.get() for _ in range(self._unsent.qsize())]
            try:
                sender = app.events.Dispatcher(connection, hostname, **IN_ONE_MESSAGE)
                for event, fields in waiting:
                    sender.send(event, **fields)
                sender.flush()
            except (RedisError, KombuError, OSError) as error:
                log.debug("Flower misses %s events: %s", len(waiting), error)
                connection.collect()
            time.sleep(BATCH_SECONDS)

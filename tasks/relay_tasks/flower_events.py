"""Reports jobs to Flower. Celery's own task events would show only wake-ups, which name no job."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from celery import Celery
from kombu.exceptions import KombuError
from redis import RedisError, ResponseError

from relay.engine.doorbell import task_name
from relay.engine.heartbeat import Heartbeat
from relay.engine.outbox import JobClaim
from relay.engine.steps import Engine

log = logging.getLogger(__name__)

MOST_UNSENT = 1000
BATCH_SECONDS = 0.25
IN_ONE_MESSAGE: dict[str, Any] = {
    "buffer_group": {"task"},
    "buffer_limit": 2 * MOST_UNSENT,
    "buffer_while_offline": False,
}


class ReportingHeartbeat(Heartbeat):
    """A heartbeat that also sends Flower an event as each job starts and ends.

    It sends from its own thread and drops what Redis will not take, so no job waits.
    """

    def __init__(self, engine: Engine, app: "Celery[Any]", hostname: str) -> None:
        super().__init__(engine.database, engine.leases)
        self._unsent: deque[tuple[JobClaim, float | None]] = deque(maxlen=MOST_UNSENT)
        """Each job that has started, and with its time in seconds, each that has ended."""
        self._has_unsent = threading.Event()
        threading.Thread(target=self._send_all, args=(app, hostname), daemon=True).start()

    @contextmanager
    def running(self, claim: JobClaim) -> Iterator[Callable[[], bool]]:
        began = time.monotonic()
        self._report(claim, None)
        try:
            with super().running(claim) as stopped:
                yield stopped
        finally:
            self._report(claim, time.monotonic() - began)

    def _report(self, claim: JobClaim, runtime: float | None) -> None:
        self._unsent.append((claim, runtime))
        if not self._has_unsent.is_set():
            self._has_unsent.set()

    def _send_all(self, app: "Celery[Any]", hostname: str) -> None:
        connection = app.connection_for_write(transport_options={"max_retries": 0})
        while self._has_unsent.wait():
            self._has_unsent.clear()
            waiting = [self._unsent.popleft() for _ in range(len(self._unsent))]
            try:
                if self._may_be_heard():
                    sender = app.events.Dispatcher(connection, hostname, **IN_ONE_MESSAGE)
                    for claim, runtime in waiting:
                        _send(sender, claim, runtime)
                    sender.flush()
            except (RedisError, KombuError, OSError) as error:
                log.debug("Flower misses %s events: %s", len(waiting), error)
                connection.collect()
            time.sleep(BATCH_SECONDS)

    def _may_be_heard(self) -> bool:
        """Flower subscribes to a pattern, and Redis keeps no event for one that comes later."""
        try:
            return bool(self._leases.redis.pubsub_numpat())
        except ResponseError:  # this user may not ask
            return True


def _send(sender: Any, claim: JobClaim, runtime: float | None) -> None:
    job = {
        "uuid": f"job-{claim.job_id}-{claim.generation}",
        "name": task_name(claim.kind),
        "args": claim.owner,
    }
    if runtime is None:
        sender.send("task-received", **job)
        sender.send("task-started", **job)
    else:
        sender.send("task-succeeded", **job, runtime=runtime)

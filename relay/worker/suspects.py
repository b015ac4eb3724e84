"""Runs one suspect at a time: a job that has lost its worker several times in a row.

A job that kills its worker takes the others on that worker with it, until they are suspects too.
From then on they never run beside it, so only its own count reaches the limit.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from relay.engine.context import JobContext

WAIT_SECONDS = 2


class Suspects:
    def __init__(self) -> None:
        self._running: dict[int, JobContext[Any]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def turn(self, job: JobContext[Any]) -> Iterator[bool]:
        """Yield whether the job may run now. If not, it has been put back in the queue."""
        if not job.subject.is_suspect:
            yield True
        elif not self._admit(job):
            job.requeue(WAIT_SECONDS)
            yield False
        else:
            try:
                yield True
            finally:
                with self._lock:
                    del self._running[id(job)]

    def _admit(self, job: JobContext[Any]) -> bool:
        with self._lock:
            # One that has made progress since it began is no suspect any more.
            if any(other.subject.is_suspect for other in self._running.values()):
                return False
            self._running[id(job)] = job
            return True

"""One thread that polls for all who wait, at a cost that does not grow with history."""

import threading
import time
import traceback
from dataclasses import dataclass

from relay.workflows.state import Status

TICK = 0.2
STILL_SECONDS = 60
"""Far longer than any lease. If no job has moved for this long, none will."""
LONGEST_WAIT = 900
OPEN = [status.value for status in Status if not status.final]
LOOK = """
SELECT ARRAY(SELECT run_id FROM workflows WHERE status = ANY(%s)),
    ARRAY(SELECT owner FROM jobs),
    ARRAY(SELECT run_id FROM attention WHERE resolved_at IS NULL AND type <> 'CAPABILITY'),
    (SELECT ARRAY[max(job_id), sum(generation)] FROM jobs),
    EXISTS(SELECT FROM jobs WHERE due_at BETWEEN now() AND now() + interval '1 hour')
"""


class Stuck(Exception):
    pass


@dataclass(frozen=True)
class Sight:
    taken_at: float = 0
    open_workflows: frozenset = frozenset()
    with_job: frozenset = frozenset()
    asking: frozenset = frozenset()
    """Those with an Attention that does not resolve by itself."""


class Watcher:
    def __init__(self, world):
        self._world, self._sight, self._moved_at = world, Sight(), time.monotonic()
        self._changed, self._closed = threading.Condition(), world.closing
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def until(self, condition, what):
        """Wait until `condition` holds for a `Sight` that is newer than this call."""
        began = time.monotonic()
        with self._changed:
            while not (self._sight.taken_at > began and (found := condition(self._sight))):
                now = time.monotonic()
                is_still = now - max(began, self._moved_at) > STILL_SECONDS
                if is_still or now - began > LONGEST_WAIT or self._closed.is_set():
                    raise Stuck(f"stuck: {what}")
                self._changed.wait(1)
        return found

    def close(self):
        self._thread.join()

    def _watch(self):
        world, before = self._world, None
        while not self._closed.wait(TICK):
            try:
                world.members.supervise()
                world.members.sample_cpu(world.servers.processes)
                world.arrivals.update()
                world.report(*world.logs.findings())
                now = time.monotonic()
                [(*sets, jobs, is_delayed)] = world.sql(LOOK, OPEN)
            except Exception:  # noqa: BLE001 (or every case would wait in vain)
                world.report(f"failed: the watcher: {traceback.format_exc()}")
                self._closed.set()
                return
            with self._changed:
                if is_delayed or before != (before := jobs):
                    self._moved_at = time.monotonic()
                self._sight = Sight(now, *map(frozenset, sets))
                self._changed.notify_all()

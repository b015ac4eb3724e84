"""A clock for timeouts and budgets, which leaves out the time that this process was not running.

`time.monotonic` stops while a laptop sleeps, but not in a paused VM or under SIGSTOP. There every
deadline would pass at once on waking, though nothing had the chance to meet it.
"""

import os
import threading
import time
from dataclasses import dataclass, field

TICK = 0.5
LONGEST_GAP = 1.0
"""A thread reads the clock on every tick, so a longer gap means that the process was frozen."""


class _Clock:
    def __init__(self) -> None:
        self._last, self._frozen = time.monotonic(), 0.0
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock, self._ticking = threading.Lock(), False

    def read(self) -> float:
        with self._lock:
            now = time.monotonic()
            if self._ticking:
                self._frozen += max(0, now - self._last - LONGEST_GAP)
            else:
                self._ticking = True
                threading.Thread(target=self._tick, daemon=True).start()
            self._last = now
            return now - self._frozen

    def _tick(self) -> None:
        while True:
            time.sleep(TICK)
            self.read()


_CLOCK = _Clock()


def awake() -> float:
    """Seconds, like `time.monotonic`. A freeze of any length counts as one second at most."""
    return _CLOCK.read()


@dataclass(frozen=True)
class Moment:
    """A point in time by two clocks, which drift apart while the process sleeps or is frozen."""

    _wall: float = field(default_factory=time.time)
    _awake: float = field(default_factory=awake)

    def seconds_asleep_since(self) -> float:
        return time.time() - self._wall - (awake() - self._awake)

"""Readings of the whole machine, which all runs share. They say when a run is worth measuring."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import psutil

_reading = threading.Lock()
_latest: list["Reading"] = []


@dataclass(frozen=True)
class Reading:
    time: float
    available_memory: int
    pids: list[int]

    def descendants(self, pid: int) -> list[int]:
        with _reading:
            children = self._children
        found = list(children.get(pid, ()))
        for each in found:
            found += children.get(each, ())
        return found

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        children = defaultdict(list)
        for pid in filter(None, self.pids):  # on macOS, process 0 is its own parent
            with suppress(psutil.Error):
                children[psutil.Process(pid).ppid()].append(pid)
        return children


def reading(newer_than: float) -> Reading:
    """A reading from after that monotonic time."""
    with _reading:
        if not _latest or _latest[0].time <= newer_than:
            now = time.monotonic()
            _latest[:] = [Reading(now, psutil.virtual_memory().available, psutil.pids())]
        return _latest[0]

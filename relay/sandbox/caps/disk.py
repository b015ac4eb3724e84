"""Measures what a run has written, and stops it before the disk is full."""

import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from relay.base import limits
from relay.base.errors import DiskFull
from relay.sandbox.caps.values import Caps
from relay.sandbox.spec import SandboxSpec

BLOCK, SMALLEST_FILE = 512, 4 * limits.KIB
PATIENCE_SECONDS = 5
"""How long a run goes on beside a disk that another has filled, whose files may yet be removed."""


class DiskMeter:
    def __init__(self, caps: Caps, sandbox_spec: SandboxSpec, more: Sequence[Path]) -> None:
        self._cap, self._disk, self._spec = caps.disk, caps.home_disk, sandbox_spec
        self._folders = [sandbox_spec.top, sandbox_spec.scratch, *more]
        self._started = time.time()
        self._free_at_start = self._free_when_measured = self._free = self._disk.free()
        self._written = 0
        self._is_filling = False
        self._full_since: float | None = None
        self._was_full = False

    def may_be_over(self) -> bool:
        """Read the free space. True if it fell by half of what the run had left, or runs out."""
        earlier, self._free = self._free, self._disk.free()
        is_full = self._free < self._disk.reserve
        self._is_filling = self._free - 2 * max(earlier - self._free, 0) < self._disk.reserve
        self._full_since = (self._full_since or time.monotonic()) if is_full else None
        self._was_full |= is_full
        fall = self._free_when_measured - self._free
        return self._is_filling or 2 * fall >= self._cap.value - self._written

    def measure(self, pids: Sequence[int], meanwhile: Callable[[], None]) -> None:
        """Add up the run's files. That can take seconds, so it often calls `meanwhile`."""
        files = {each.st_ino: _size(each) for _, each in self._written_files(meanwhile)}
        files |= {each.st_ino: _size(each) for each in self._deleted_files(pids)}
        self._written, self._free_when_measured = sum(files.values()), self._free

    def check(self) -> None:
        if self._written > self._cap.value:
            raise self._cap.exceeded()
        fall = self._free_at_start - self._free
        if self._is_filling and 2 * self._written >= fall > self._disk.reserve / 4:
            raise DiskFull(
                f"Stopped, as it was filling the disk of {self._disk.folder}: it wrote "
                f"{limits.spell(self._written)}, and {limits.spell(self._free)} was left."
            )
        if self._full_since and time.monotonic() - self._full_since > PATIENCE_SECONDS:
            raise self._full()

    def check_failure(self) -> None:
        """A run that failed beside a full disk says nothing about the code."""
        if self._was_full:
            raise self._full()

    def remove_large_files(self) -> None:
        """Free most of the space at once, when the run is dead.

        Small files may be its work, and the loss of a tracked one would count as its change.
        """
        tracked = {f"{self._spec.copy}/{name}" for name in self._spec.tracked()}
        sessions = f"{self._spec.folder('state')}/"
        sizes = ((_size(status), path) for path, status in self._written_files(lambda: None))
        files = sorted(sizes, reverse=True)
        left = total = sum(size for size, _ in files)
        for size, path in files:
            if size < max(limits.MIB, total / 1000) or left < self._written / 10:
                break
            if path in tracked or (path.startswith(sessions) and size <= limits.SESSION):
                continue
            with suppress(OSError):
                os.unlink(path)
            left -= size

    def _full(self) -> DiskFull:
        return DiskFull(self._disk.problem() or f"The disk of {self._disk.folder} was full.")

    def _written_files(self, meanwhile: Callable[[], None]) -> Iterator[tuple[str, os.stat_result]]:
        """What changed since the start, so that no run has to begin with a count of its copy."""
        pending = list(map(str, self._folders))
        while pending:
            meanwhile()
            with suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        is_folder = stat.S_ISDIR(status.st_mode)
                        pending += [entry.path] if is_folder else []
                        # Archives keep old mtimes. But a link from another copy renews the ctime.
                        is_linked = status.st_nlink > 1 and not is_folder
                        if (status.st_mtime if is_linked else status.st_ctime) >= self._started:
                            yield entry.path, status

    def _deleted_files(self, pids: Sequence[int]) -> Iterator[os.stat_result]:
        """Files that take space only because they are open. Only Linux shows them."""
        devices = {folder.stat().st_dev for folder in self._folders if folder.exists()}
        for pid in pids:
            with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
                for entry in entries:
                    with suppress(OSError):
                        status = entry.stat()
                        is_deleted = status.st_dev in devices and status.st_nlink == 0
                        if is_deleted and status.st_ctime >= self._started:
                            yield status


def _size(status: os.stat_result) -> int:
    return max(status.st_blocks * BLOCK, SMALLEST_FILE)

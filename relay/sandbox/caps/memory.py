"""Measures a run's memory and processes, where no cgroup does."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from relay.base import limits
from relay.sandbox.caps.machine import Reading
from relay.sandbox.caps.values import Caps

PROPORTIONAL = re.compile(r"^(Pss_Anon|Pss_Shmem|SwapPss): +(\d+) kB$", re.MULTILINE)
TMPFS = re.compile(rb"^\d+ \d+ (\S+) \S+ (\S+) rw.* - tmpfs ", re.MULTILINE)


class MemoryMeter:
    def __init__(self, caps: Caps, pid: int) -> None:
        self._caps, self._pid = caps, pid
        self._mounts: dict[bytes, int] = {}
        """The run's tmpfs mounts, by device. They are held open, to be measured after its end."""
        self._last: Reading | None = None
        self._memory = self._processes = 0

    def may_be_over(self, machine: Reading) -> bool:
        """Whether the whole machine has grown by half of what the run had left."""
        if self._last is None:
            return True
        memory = self._last.available_memory - machine.available_memory
        processes = len(machine.pids) - len(self._last.pids)
        return (
            2 * memory >= self._caps.memory.value - self._memory
            or 2 * processes >= self._caps.processes.value - self._processes
        )

    def check(self, machine: Reading) -> None:
        pids = machine.descendants(self._pid)
        self._last, self._processes, resident = machine, 0, dict[int, int]()
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                resident[pid] = process.memory_info().rss
                self._processes += process.num_threads()
        if self._processes > self._caps.processes.value:
            raise self._caps.processes.exceeded()
        self._open_mounts(pids)
        in_files = self._in_files()
        self._memory = sum(resident.values()) + in_files
        if self._memory >= self._caps.memory.value:  # only then is the exact figure worth its cost
            shares = [_share(pid, size) for pid, size in resident.items()]
            # Shared memory that is mapped may be those very files.
            self._memory = sum(own for own, _ in shares) + max(in_files, sum(s for _, s in shares))
        if self._memory >= self._caps.memory.value:
            raise self._caps.memory.exceeded()

    def check_at_exit(self) -> None:
        """A tmpfs is as large as the cap, so a command that fills one fails by itself."""
        if self._in_files() >= self._caps.memory.value:
            raise self._caps.memory.exceeded()

    def close(self) -> None:
        while self._mounts:
            os.close(self._mounts.popitem()[1])

    def _in_files(self) -> int:
        sizes = map(os.fstatvfs, self._mounts.values())
        return sum((size.f_blocks - size.f_bfree) * size.f_frsize for size in sizes)

    def _open_mounts(self, pids: Sequence[int]) -> None:
        """Find each tmpfs that only the run has, also in a sandbox that the agent has nested."""
        namespaces = {}
        for pid in pids:
            with suppress(OSError):
                namespaces[os.readlink(f"/proc/{pid}/ns/mnt")] = pid
        if not namespaces:
            return
        self.close()
        of_machine = _tmpfs_mounts(os.getpid())
        for pid in namespaces.values():
            for device, place in _tmpfs_mounts(pid).items():
                if device not in of_machine and device not in self._mounts:
                    with suppress(OSError):
                        self._open(device, b"/proc/%d/root%s" % (pid, place))

    def _open(self, device: bytes, path: bytes) -> None:
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        found = os.fstat(folder).st_dev
        if device == b"%d:%d" % (os.major(found), os.minor(found)):
            self._mounts[device] = folder
        else:  # another mount covers it
            os.close(folder)


def _tmpfs_mounts(pid: int) -> dict[bytes, bytes]:
    """Each device's first mount point."""
    with suppress(OSError):
        return dict(reversed(TMPFS.findall(Path(f"/proc/{pid}/mountinfo").read_bytes())))
    return {}


def _share(pid: int, resident: int) -> tuple[int, int]:
    """A process's share of private and of shared memory. Mapped files can be dropped, so are free.

    Only Linux divides pages among those who share them. Elsewhere, those that it alone has count.
    """
    with suppress(OSError):
        found = dict(PROPORTIONAL.findall(Path(f"/proc/{pid}/smaps_rollup").read_text()))
        if "Pss_Anon" in found:
            own = int(found["Pss_Anon"]) + int(found["SwapPss"])
            return own * limits.KIB, int(found["Pss_Shmem"]) * limits.KIB
    try:
        return psutil.Process(pid).memory_full_info().uss, 0
    except psutil.AccessDenied:
        return resident, 0
    except psutil.Error:
        return 0, 0

"""Holds one run to its caps. Every sandbox starts its program through a `Guard`."""

import shlex
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from relay.base.errors import DiskFull
from relay.sandbox.caps import cgroups, machine
from relay.sandbox.caps.cgroups import Cgroup
from relay.sandbox.caps.disk import DiskMeter
from relay.sandbox.caps.memory import MemoryMeter
from relay.sandbox.caps.values import Caps
from relay.sandbox.process import CapExceeded, Process
from relay.sandbox.spec import SandboxSpec

TICK = 0.25
PAUSES = (0.5, 1, 2, 4, 8, 16)
"""Between two measurements, as a run gets older. Growth of the whole machine cuts a pause short."""
DISK_PAUSE_FACTOR = 100
"""A count of files is followed by a pause at least this much longer than it took."""
OOM_SCORE = Path("/proc/self/oom_score_adj")


class Guard:
    """Enter it, start `command(argv)`, and `watch` that process. Leave it once that is closed.

    Make it once the lent folders are copied, or they count as written by the run.
    Past a cap the process is killed, and its `chunks` raises CapExceeded, or else DiskFull.
    `folders` are those that the run can write to, besides its copy and its scratch folder.
    """

    def __init__(self, sandbox_spec: SandboxSpec, *folders: Path) -> None:
        self._caps, self._cleanup = sandbox_spec.caps, ExitStack()
        self._cgroup: Cgroup | None = None
        if caps := self._caps:
            self._disk = DiskMeter(caps, sandbox_spec, folders)

    def __enter__(self) -> Self:
        if (caps := self._caps) and (parent := cgroups.delegated()):
            self._cgroup = Cgroup.create(parent, caps.memory.value, caps.processes.value)
            self._cleanup.callback(self._cgroup.remove)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def command(self, argv: Sequence[str]) -> list[str]:
        """`argv`, in the run's cgroup, and ahead of the stack when the kernel must free memory."""
        if self._caps is None or not OOM_SCORE.exists():
            return list(argv)
        script = f"{{ echo 500 > {OOM_SCORE}; }} 2> /dev/null; "
        if self._cgroup:
            script += f"echo $$ > {shlex.quote(str(self._cgroup.path / 'cgroup.procs'))} && "
        return ["/bin/sh", "-c", f'{script}exec "$@"', "relay", *argv]

    def watch(self, process: Process) -> None:
        if self._caps:
            watch = _Watch(self._caps, process, self._cgroup, self._disk)
            process.on_exit = self._cleanup.enter_context(closing(watch)).conclude


class _Watch:
    """A thread of its own, as whoever reads the process may be waiting for the database."""

    def __init__(self, caps: Caps, process: Process, cgroup: Cgroup | None, disk: DiskMeter):
        self._caps, self._process, self._cgroup, self._disk = caps, process, cgroup, disk
        self._memory = MemoryMeter(caps, process.pid)
        self._started = self._ticked = self._memory_due = time.monotonic()
        self._disk_due = self._started + 1
        self._error: Exception | None = None
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def conclude(self) -> None:
        """Raise what stopped the run, or what it did since the last measurement."""
        self._stop()
        if self._error:
            raise self._error
        if self._cgroup:
            self._cgroup.check(self._caps)
        self._memory.check_at_exit()
        if self._disk.may_be_over():
            self._check_disk([])
        if self._process.exit_code != 0:
            self._disk.check_failure()

    def close(self) -> None:
        self._stop()
        self._memory.close()

    def _stop(self) -> None:
        self._ended.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._ended.wait(TICK):
                self._check_memory()
                if self._disk.may_be_over() or time.monotonic() >= self._disk_due:
                    reading = machine.reading(max(time.monotonic() - TICK, self._started))
                    self._check_disk(reading.descendants(self._process.pid))
        except Exception as error:  # noqa: BLE001 (no run goes on unwatched; `conclude` raises it)
            self._error = error
            self._process.kill()

    def _check_memory(self) -> None:
        if (now := time.monotonic()) - self._ticked < TICK / 2:
            return
        self._ticked = now
        if self._cgroup:
            self._cgroup.check(self._caps)
            return
        reading = machine.reading(max(now - TICK, self._started))
        if now >= self._memory_due or self._memory.may_be_over(reading):
            self._memory.check(reading)
            self._memory_due = self._due_after(now)

    def _check_disk(self, pids: Sequence[int]) -> None:
        began = time.thread_time()
        self._disk.measure(pids, self._check_memory)
        try:
            self._disk.check()
        except (CapExceeded, DiskFull):
            self._process.kill()
            self._disk.remove_large_files()
            raise
        cost = time.thread_time() - began
        self._disk_due = self._due_after(time.monotonic() + DISK_PAUSE_FACTOR * cost)

    def _due_after(self, moment: float) -> float:
        """A multiple of the pause, so that all runs share one list of the machine's processes."""
        pause = max((p for p in PAUSES if 2 * p <= moment - self._started), default=PAUSES[0])
        return (moment // pause + 1) * pause

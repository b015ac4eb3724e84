"""Starts Python programs as forks of the supervisor, which has done their imports.

They start at once, and share that memory. Only Linux does this: macOS's libraries do not survive a
fork.
"""

import ctypes
import gc
import importlib
import logging
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from relay.base import system
from relay.contracts.values import Value
from relay.executors.registry import plugin_entry_points

COMMAND = "relay-command"
PROGRAMS = {"relay_tasks": "relay_tasks.forked", COMMAND: "relay.cli.handed_over"}
"""The module of each. It has a `main`, and a `preload` that opens nothing and starts no thread."""


@dataclass
class Fork:
    """A forked process, with the part of `subprocess.Popen` that the supervisor uses."""

    pid: int
    returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def wait(self, timeout: float = float("inf")) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.005)
        return code


class Forker:
    def __init__(self) -> None:
        self._files: list[str] = []
        self._installation: object = None

    def preload(self) -> None:
        if system.MACOS:
            return
        for module in PROGRAMS.values():
            importlib.import_module(module).preload()
        _build_validators(Value)
        plugin_entry_points()
        files = (vars(module).get("__file__") for module in list(sys.modules.values()))
        self._files = list(filter(None, files))
        self._installation = self._on_disk()

    def is_current(self) -> bool:
        """Whether a fork would run the code that is installed now. An upgrade ends that."""
        return self._installation is not None and self._installation == self._on_disk()

    def start(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        *,
        output: int,
        pass_fds: Collection[int],
        in_child: Callable[[], object] = lambda: None,
    ) -> Fork:
        """Run one of the `PROGRAMS` with arguments, in a session of its own."""
        gc.freeze()  # a collection would write to every object, and so copy all shared memory
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            if pid := os.fork():
                return Fork(pid)

            def start_afresh() -> None:
                os.setsid()
                in_child()
                _reset_descriptors(output, pass_fds)
                _reset_signals()
                _reset_logging()
                _set_title(" ".join(argv))
                os.chdir("/")
                os.environ.clear()
                os.environ.update(variables)

            _run_and_exit(argv, start_afresh)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def _on_disk(self) -> list[object]:
        """What changes when a loaded module does, or a package is installed or removed."""
        found: list[object] = []
        for file in self._files:
            with suppress(OSError):
                status = os.stat(file)
                found.append((status.st_mtime_ns, status.st_size, status.st_ino))
        for folder in sys.path:
            with suppress(OSError):
                found.append({n for n in os.listdir(folder) if n.endswith((".dist-info", ".pth"))})
        return found


def _build_validators(model: type[Value]) -> None:
    model.model_rebuild(raise_errors=False)
    for subclass in model.__subclasses__():
        _build_validators(subclass)


def _run_and_exit(argv: Sequence[str], start_afresh: Callable[[], None]) -> NoReturn:
    """Never return, since the frames below are the supervisor's and would stop its servers."""
    code = 1
    try:
        start_afresh()
        code = sys.modules[PROGRAMS[argv[0]]].main(*argv[1:]) or 0
    except BaseException:  # noqa: BLE001 (as Python does with any that nothing has caught)
        traceback.print_exc()
    finally:
        os._exit(code)


def _reset_descriptors(output: int, kept: Collection[int]) -> None:
    """Let go of the supervisor's locks and connections.

    Their numbers stay taken, so an object that still has one cannot reach a file opened later.
    """
    null = os.open(os.devnull, os.O_RDWR)
    for source, number in ((null, 0), (output, 1), (output, 2)):
        os.dup2(source, number)
    for number in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, null, *kept}:
        os.dup2(null, number, inheritable=False)


def _reset_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _reset_logging() -> None:
    logging.root.handlers.clear()
    logging.getLogger("relay").setLevel(logging.NOTSET)
    logging.captureWarnings(False)


def _set_title(title: str) -> None:
    """Write over the supervisor's arguments, where `ps` reads them. See proc_pid_stat(5)."""
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    start, end = map(int, fields[45:47])
    if size := end - start:
        ctypes.memmove(start, title.encode()[: size - 1].ljust(size, b"\0"), size)

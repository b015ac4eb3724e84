"""One process that the supervisor keeps running, and how to tell that it keeps crashing."""

import ctypes
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from relay.base import system
from relay.contracts.values import tail
from relay.ops.stack.forks import Fork, Forker
from relay.ops.stack.layout import CrashLoop, Layout
from relay.store.redaction import Redactor

PR_SET_PDEATHSIG = 1
WATCHER = 'read -r pid && { read -r _; kill -s "$1" "$pid"; }'
# gunicorn forks its worker, and macOS aborts a fork that then uses Objective-C.
ALLOW_FORKS = {"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"}
STOP_SECONDS = 30
RESTART_SECONDS, LONGEST_RESTART_SECONDS = 1, 5
CRASHES_IN_A_LOOP = 2
STABLE_SECONDS = 60
"""A process that has run this long starts its count of crashes anew."""
STARTUP_SECONDS = 5
"""A process with no pulse file counts as working once it has run this long."""
UNAVAILABLE = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"Watch keeps crashing. `relay status` says why.\n"
)


@dataclass
class Child:
    name: str
    argv: list[str]
    variables: dict[str, str]
    stop_signal: signal.Signals
    listener: socket.socket | None = None
    """A socket for the child to serve. The child is started only once someone connects."""
    pulse_file: Path | None = None
    """Where a worker writes its process id once it works."""
    forker: Forker | None = None
    """For a child whose `argv` begins with `PYTHON_MODULE`, and whose imports were preloaded."""
    process: "subprocess.Popen[bytes] | Fork | None" = None
    crash_loop: CrashLoop | None = None
    """Set from the second quick exit in a row until the child works again."""
    _crashes: int = 0
    _started_at: float = float("-inf")
    _restart_at: float = float("-inf")
    _log: Path | None = None
    _log_start: int = 0

    @property
    def may_start(self) -> bool:
        return self.process is None and time.monotonic() >= self._restart_at

    @property
    def is_due(self) -> bool:
        """Whether it should be started now."""
        return self.may_start and (self.listener is None or _is_readable(self.listener))

    def start(self, layout: Layout, children_lock: int, *, foreground: bool = False) -> None:
        kept = [children_lock, *([self.listener.fileno()] if self.listener else [])]
        with layout.open_log(self.name) as log:
            self._log = None if foreground else layout.log_file(self.name)
            self._log_start, self._started_at = log.tell(), time.monotonic()
            output = (sys.stderr if foreground else log).fileno()
            if self.forker and self.forker.is_current():
                self.process = self.forker.start(
                    self.argv[len(system.PYTHON_MODULE) :],
                    self.variables,
                    output=output,
                    pass_fds=kept,
                    in_child=_stopping_with_this_process(self.stop_signal),
                )
            else:
                self.process = spawn(
                    self.argv,
                    self.variables,
                    self.stop_signal,
                    pass_fds=kept,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                )

    def poll(self) -> str | None:
        """Update `crash_loop`. If the process has exited since the last call, return why."""
        if self.process is None:
            return None
        age = time.monotonic() - self._started_at
        if (code := self.process.poll()) is None:
            if self.crash_loop and self._works(self.process.pid, age):
                self.crash_loop = None
            return None
        self.process, cause = None, self._cause(code)
        self._crashes = 1 if age > STABLE_SECONDS else self._crashes + 1
        self._restart_at = self._started_at + RESTART_SECONDS
        if self._crashes >= CRASHES_IN_A_LOOP:
            self.crash_loop = CrashLoop(self.name, cause, str(self._log) if self._log else None)
            self._restart_at = time.monotonic() + min(self._crashes - 1, LONGEST_RESTART_SECONDS)
            self._refuse_waiting_clients()
        return cause

    def stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS)
            self.process.kill()
            self.process.wait()

    def _works(self, pid: int, age: float) -> bool:
        if self.pulse_file is None:
            return age > STARTUP_SECONDS
        return age > STABLE_SECONDS or pulsing_pid(self.pulse_file) == pid

    def _cause(self, code: int) -> str:
        """How it ended and, unless a signal ended it, the last error that it logged."""
        if code < 0:
            return f"ended by signal {-code}"
        lines = []
        if self._log:
            with suppress(OSError), self._log.open("rb") as log:
                log.seek(max(self._log_start, self._log.stat().st_size - 100_000))
                lines = log.read().decode(errors="replace").strip().splitlines()
        errors = [line for line in lines if any(w in line for w in ("Error", "ERROR", "FATAL"))]
        redactor = Redactor()
        redactor.learn_environment(self.variables)
        last_words = [tail(redactor.text(line), 400) for line in (errors or lines)[-1:]]
        return ": ".join([f"exit code {code}", *last_words])

    def _refuse_waiting_clients(self) -> None:
        """Otherwise a browser would wait for ever, and the child be restarted for it for ever."""
        while self.listener and _is_readable(self.listener):
            try:
                client, _ = self.listener.accept()
            except OSError:
                return
            with client, suppress(OSError):
                client.sendall(UNAVAILABLE)
                client.recv(65_536, socket.MSG_DONTWAIT)  # closing on unread data sends a reset


def pulsing_pid(pulse_file: Path) -> int | None:
    """The id of the worker that last wrote this pulse file."""
    with suppress(OSError, ValueError):
        return int(pulse_file.read_text())
    return None


def spawn(
    argv: Sequence[str],
    variables: dict[str, str],
    stop_signal: signal.Signals,
    *,
    pass_fds: Sequence[int],
    stdout: IO[Any] | int,
    stderr: IO[Any] | int,
) -> "subprocess.Popen[bytes]":
    """Start a process that Ctrl-C does not reach, and that gets `stop_signal` if this one dies."""

    def start(in_child: Callable[[], object]) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            argv,
            env={**variables, **(ALLOW_FORKS if system.MACOS else {})},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=pass_fds,
            start_new_session=True,
            preexec_fn=in_child,
        )

    if system.MACOS:
        return _watched(start, stop_signal)
    return start(_stopping_with_this_process(stop_signal))


def _stopping_with_this_process(stop_signal: signal.Signals) -> Callable[[], None]:
    """What a new child must call, on Linux, to get `stop_signal` if this process dies."""
    parent = os.getpid()

    def stop_with_parent() -> None:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(stop_signal), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)

    return stop_with_parent


def _watched(
    start: Callable[..., "subprocess.Popen[bytes]"], stop_signal: signal.Signals
) -> "subprocess.Popen[bytes]":
    """macOS has no signal for a parent's death. A shell sends it, when a pipe of ours closes."""
    watcher = subprocess.Popen(
        ["/bin/sh", "-c", WATCHER, "relay-watcher", stop_signal.name.removeprefix("SIG")],
        env={},
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert watcher.stdin
    lifeline = watcher.stdin.fileno()
    with ExitStack() as stack:
        stack.enter_context(watcher)
        stack.callback(watcher.kill)  # before the process id can become another's
        process = start(lambda: os.write(lifeline, b"%d\n" % os.getpid()))
        stack.callback(process.wait)
        threading.Thread(target=stack.pop_all().close, daemon=True).start()
    return process


def _is_readable(listener: socket.socket) -> bool:
    return bool(select.select([listener], [], [], 0)[0])

"""Talks to a child process without ever blocking on it."""

import os
import re
import selectors
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from relay.base import clock, limits
from relay.base.errors import Fenced

TICK = 0.05
GRACE_SECONDS = 3
CHUNK = 64 * limits.KIB
STDERR_KEPT = 4 * limits.KIB
LEFT_OUT = re.compile(r"^\[(\d{1,18}) bytes left out\]$", re.MULTILINE)
"""Finds the line that `Output` puts in place of what it drops."""


class CutOff(Exception):
    """Relay ended the program, for the reason in the message."""


class TimedOut(CutOff):
    pass


class Stalled(CutOff):
    pass


class CapExceeded(CutOff):
    """It used more memory, processes or disk space than it may. The message is a clause."""


@dataclass
class Watchdog:
    """Raises from `check` once the job is stopped, time is up, or `feed` is overdue."""

    seconds: float
    stall_seconds: float = float("inf")
    stopped: Callable[[], bool] = lambda: False
    on_tick: Callable[[], None] = lambda: None
    _started: float = field(default_factory=clock.awake)
    _last_sign: float = field(default_factory=clock.awake)

    @property
    def elapsed(self) -> float:
        return clock.awake() - self._started

    def feed(self) -> None:
        self._last_sign = clock.awake()

    def check(self) -> None:
        if self.stopped():
            raise Fenced("The job was stopped.")
        if self.elapsed > self.seconds:
            raise TimedOut(f"Timed out after {self.seconds:.0f} s.")
        if clock.awake() - self._last_sign > self.stall_seconds:
            raise Stalled(f"Stalled: no sign of life for {self.stall_seconds:g} s.")
        self.on_tick()


class Process:
    """A running program. `kill` must end it and its descendants, and wait until they are gone."""

    def __init__(self, child: "subprocess.Popen[bytes]", kill: Callable[[], None]) -> None:
        assert child.stdin
        assert child.stdout
        self._child, self._kill = child, kill
        self._killing, self._killed = threading.Lock(), False
        self.on_exit: Callable[[], None] = lambda: None
        """Called by `chunks` after the last output. It may raise why the program ended."""
        self._stdin, self._stdout = child.stdin, child.stdout
        self._unsent, self._last_input = memoryview(b""), False
        self._stderr = b""
        self._selector = selectors.PollSelector()
        for pipe in filter(None, (child.stdout, child.stderr)):
            self._selector.register(pipe, selectors.EVENT_READ)
        os.set_blocking(self._stdin.fileno(), False)

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    @property
    def stderr(self) -> str:
        """The last few KiB of stderr, or of stdout if the two are merged."""
        return self._stderr.decode(errors="replace").strip()

    def send(self, data: bytes, *, last: bool = False) -> None:
        """Queue input, which goes out as the program reads. `last` then closes its stdin."""
        if self._stdin.closed:
            return
        if self._stdin not in self._selector.get_map():
            self._selector.register(self._stdin, selectors.EVENT_WRITE)
        self._unsent, self._last_input = memoryview(bytes(self._unsent) + data), last

    def chunks(self, watchdog: Watchdog) -> Iterator[bytes]:
        """Yield stdout in chunks, until the program has exited and its pipes are drained."""
        yield from self._read(watchdog)
        self.on_exit()

    def _read(self, watchdog: Watchdog) -> Iterator[bytes]:
        while True:
            watchdog.check()
            exited = self.exit_code is not None
            if exited:
                self.kill()  # what it left running would hold the pipes open
            if not self._selector.get_map():
                try:
                    self._child.wait(TICK)
                    return
                except subprocess.TimeoutExpired:
                    continue
            ready = self._selector.select(0 if exited else TICK)
            if exited and not ready:
                return
            for key, _ in ready:
                if key.fileobj is self._stdin:
                    self._write()
                elif not (chunk := os.read(key.fd, CHUNK)):
                    self._selector.unregister(key.fileobj)
                else:
                    if key.fileobj is (self._child.stderr or self._stdout):
                        self._stderr = (self._stderr + chunk)[-STDERR_KEPT:]
                    if key.fileobj is self._stdout:
                        watchdog.feed()
                        yield chunk

    def finish(self, watchdog: Watchdog) -> None:
        """Close stdin, and give the program a few seconds to write its files and exit.

        If it is still running then, `close` kills it.
        """
        self.send(b"", last=True)
        with suppress(TimedOut):
            for _ in self.chunks(Watchdog(GRACE_SECONDS, stopped=watchdog.stopped)):
                pass

    def kill(self) -> None:
        """End it and its descendants. Any thread may call this, at any time."""
        with self._killing:
            if not self._killed:
                self._kill()
                self._killed = True

    def close(self) -> None:
        self.kill()
        self._selector.close()
        for pipe in filter(None, (self._stdin, self._stdout, self._child.stderr)):
            pipe.close()

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._stdin.fileno(), self._unsent[:CHUNK]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent, self._last_input = memoryview(b""), True
        if not self._unsent:
            self._selector.unregister(self._stdin)
            if self._last_input:
                self._stdin.close()


class LineSplitter:
    """Splits on newlines alone, and keeps only the first `limit` bytes of a longer line."""

    def __init__(self, limit: int) -> None:
        self._limit, self._partial = limit, bytearray()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        *whole, rest = chunk.split(b"\n")
        for piece in whole:
            yield bytes(self._partial + piece)[: self._limit]
            self._partial.clear()
        self._partial += rest[: self._limit - len(self._partial)]

    def lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            yield from self.feed(chunk)
        if self._partial:
            yield bytes(self._partial)


class Output:
    """Keeps the start and the end of a stream of any length."""

    def __init__(self, limit: int = limits.OUTPUT) -> None:
        self._head_limit, self._tail_limit = limit // 4, limit - limit // 4
        self._head, self._tail, self._size = bytearray(), bytearray(), 0

    def add(self, chunk: bytes) -> None:
        head_space = self._head_limit - len(self._head)
        self._head += chunk[:head_space]
        self._tail += chunk[head_space:]
        del self._tail[: -self._tail_limit]
        self._size += len(chunk)

    def text(self) -> str:
        head, tail = self._head, self._tail
        if self._size > len(head) + len(tail):
            # Cut between lines: half of a secret would escape redaction.
            head, tail = head[: head.rfind(b"\n") + 1], tail[tail.find(b"\n") + 1 :]
            head += b"[%d bytes left out]\n" % (self._size - len(head) - len(tail))
        return (head + tail).decode(errors="replace")

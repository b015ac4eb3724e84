"""Connects the protocol's asynchronous library to a sandboxed process, with no second thread."""

import asyncio
import json
import math
import selectors
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from typing import Any, TypeVar

from relay.base import limits
from relay.executors.base import MAX_TEXT, Assignment
from relay.sandbox.process import GRACE_SECONDS, LineSplitter, Process, Watchdog

T = TypeVar("T")
USED_UPDATES = ("agent_message_chunk", "tool_call", "tool_call_update")


class Channel:
    """The library's `Transport`: JSON-RPC, one message to a line.

    Once `stopping` is set, the agent has a few seconds to end its turn before its output is cut.
    """

    def __init__(
        self,
        process: Process,
        assignment: Assignment,
        stopping: asyncio.Event,
        check: Callable[[], None],
    ) -> None:
        """`check` is called whenever the assignment's watchdog is, and may raise as that does."""
        self._process, self._assignment, self._stopping = process, assignment, stopping
        self._chunks = process.chunks(Watchdog(math.inf, on_tick=lambda: self._watch(check)))
        self._in_grace = False
        self._splitter = LineSplitter(limits.PROTOCOL_LINE)
        self._lines: Iterator[bytes] = iter(())
        self._inbox = asyncio.Queue[dict[str, Any] | None]()
        self.interruption: Exception | None = None
        """What was raised while reading, which set `stopping`."""

    def run(self, conversation: Awaitable[T]) -> T:
        """Run an event loop, which reads from the process whenever it has nothing else to do."""
        with closing(asyncio.SelectorEventLoop(_WhenIdle(self._read))) as loop:
            return loop.run_until_complete(conversation)

    async def send(self, message: dict[str, Any]) -> None:
        self._process.send(json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        return await self._inbox.get()

    async def close(self) -> None:
        """The sandbox ends the process."""

    def _watch(self, check: Callable[[], None]) -> None:
        self._assignment.watchdog.check()
        check()

    def _read(self) -> None:
        """Handle one line, or wait for more output."""
        if self._stopping.is_set() and not self._in_grace:
            self._chunks, self._in_grace = self._process.chunks(Watchdog(GRACE_SECONDS)), True
        try:
            if (line := next(self._lines, None)) is not None:
                self._deliver(line)
            elif chunk := next(self._chunks, None):
                self._assignment.watchdog.feed()
                self._lines = self._splitter.feed(chunk)
            else:
                self._inbox.put_nowait(None)
        except Exception as error:  # noqa: BLE001 - raised again once the agent has stopped
            if self._in_grace:
                self._inbox.put_nowait(None)
            else:
                self.interruption = error
                self._stopping.set()

    def _deliver(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            message = None
        match message:
            case {"params": {"update": {"sessionUpdate": kind}}} if kind not in USED_UPDATES:
                pass  # the library would log an error for each of a kind that it does not know
            case {"jsonrpc": _}:
                self._inbox.put_nowait(message)
            case _ if line.strip():
                self._assignment.note("output", line[:MAX_TEXT].decode(errors="replace"))


class _WhenIdle(selectors.PollSelector):
    """Calls `wait` in place of blocking. An event loop asks for no wait while it has work."""

    def __init__(self, wait: Callable[[], None]) -> None:
        super().__init__()
        self._wait = wait

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0:
            self._wait()
        return super().select(0)

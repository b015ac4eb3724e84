"""A client for `codex app-server`, which speaks JSON-RPC, one message to a line."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

from relay.base import limits
from relay.sandbox.process import LineSplitter, Process, Watchdog

APPROVALS = ("item/commandExecution/requestApproval", "item/fileChange/requestApproval")


class Rejected(Exception):
    """The server answered a request with an error."""


class Exited(Exception):
    """The server's output ended before the answer came."""


class AppServer:
    """`on_output` gets the lines that are not JSON, and `approve` answers approval requests."""

    def __init__(
        self,
        process: Process,
        watchdog: Watchdog,
        on_output: Callable[[str], None],
        approve: Callable[[dict[str, Any]], str],
    ) -> None:
        self._process, self._watchdog, self._on_output = process, watchdog, on_output
        self._approve = approve
        self._ids = itertools.count(1)
        self._messages = self._read()
        self._pending: list[dict[str, Any]] = []

    def notify(self, method: str) -> None:
        self._send({"method": method})

    def request(self, method: str, params: dict[str, Any]) -> int:
        """Send a request without waiting for its answer, and return its id."""
        number = next(self._ids)
        self._send({"id": number, "method": method, "params": params})
        return number

    def call(self, method: str, params: dict[str, Any]) -> Any:
        """Wait for the result. Notifications that come first are kept for `notifications`."""
        number = self.request(method, params)
        for message in self._messages:
            match message:
                case {"method": _}:
                    self._pending = [*self._pending[-1000:], message]
                case {"id": answered, "result": result} if answered == number:
                    return result
                case {"id": answered, "error": error} if answered == number:
                    raise Rejected(error.get("message") if isinstance(error, dict) else error)
        raise Exited

    def notifications(self) -> Iterator[dict[str, Any]]:
        yield from self._pending
        yield from self._messages
        raise Exited

    def _send(self, message: dict[str, Any]) -> None:
        self._process.send(json.dumps(message).encode() + b"\n")

    def _read(self) -> Iterator[dict[str, Any]]:
        for line in LineSplitter(limits.PROTOCOL_LINE).lines(self._process.chunks(self._watchdog)):
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):
                message = None
            match message:
                case {"id": number, "method": method, "params": dict(asked)} if method in APPROVALS:
                    self._send({"id": number, "result": {"decision": self._approve(asked)}})
                case {"id": number, "method": _}:
                    error = {"code": -32601, "message": "No one is here to answer."}
                    self._send({"id": number, "error": error})
                case dict():
                    yield message
                case _:
                    self._on_output(line[: 8 * limits.KIB].decode(errors="replace"))

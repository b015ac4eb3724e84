"""Calls Chrome Bridge's command line."""

import json
import math
import os
import shlex
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay.base import limits
from relay.base.errors import NeedsUser, NoAnswer, TryLater, Unavailable
from relay.contracts.values import clip
from relay.sandbox.process import TICK, Process, TimedOut, Watchdog

CHECKOUT_VARIABLES = ("CHROME_BRIDGE_HOME", "BRIDGE_REPO_ROOT", "CHROME_BRIDGE_REPO")
CHECKOUTS = (
    "Projects/chrome-bridge",
    "Projects/chrome-native-bridge",
    "chrome-bridge",
    "src/chrome-bridge",
)
INSTALL = (
    "Install https://github.com/wolfiesch/chrome-bridge, then put `chrome-bridge` on PATH or set "
    "CHROME_BRIDGE_HOME to its checkout."
)
CALL_SECONDS = 180
NOT_LISTENING = 111
PAGE_NOT_READY = ("No element found", "tab origin unresolved")


class NotDone(TryLater):
    """The bridge certainly did not act. After any other TryLater, it may have."""


class UnknownSession(NoAnswer):
    """The session was closed, or the browser was restarted."""


@dataclass(frozen=True)
class Client:
    argv: tuple[str, ...]
    origin: str
    """How the command was found."""
    variables: Mapping[str, str]
    stopped: Callable[[], bool] = lambda: False

    def endpoint(self) -> str:
        """Where the bridge listens. Raises TryLater unless it is ready."""
        budget = min(milliseconds(self.variables, "GPT_CONTROL_PROBE_MS", 10_000), 30_000)
        reply = self._run(("ready", str(budget), "250"), budget / 1000 + 2)
        if reply.get("ready") is not True:
            reason = str(reply.get("reason") or "it gave no reason").rstrip(".")
            raise NotDone(f"Chrome Bridge is not ready: {reason}. Check Chrome, and try again.")
        return str(reply.get("endpoint"))

    def call(self, *arguments: object) -> Any:
        return _result(self._run(tuple(map(str, arguments)), CALL_SECONDS))

    def fill(self, tab_id: int | None, selector: str, text: str) -> None:
        """Type into an element. It uses the socket, since an argument would show in `ps`."""
        payload = {"tabId": tab_id, "selector": selector, "text": text}
        request = json.dumps({"action": "fill", "payload": payload, "token": self.token()})
        address = ("127.0.0.1", int(self.endpoint().rpartition(":")[2]))
        try:
            with socket.create_connection(address, timeout=5) as connection:
                connection.sendall(request.encode() + b"\n")
                reply = json.loads(
                    _read_line(connection, Watchdog(CALL_SECONDS, stopped=self.stopped))
                )
        except (OSError, ValueError, TimedOut) as error:
            raise TryLater(f"Chrome Bridge did not take the prompt ({error}). Try again.") from None
        _result(reply)

    def token(self) -> str:
        """The bridge's token, read from the same file as its own client reads."""
        named = self.variables.get("BRIDGE_TOKEN_FILE")
        beside = [Path(word).resolve().parent / "bridge_token.txt" for word in self.argv]
        for path in [Path(named)] if named else reversed(beside):
            with suppress(OSError):
                return path.read_text().strip()
        raise Unavailable(
            "Chrome Bridge's token cannot be read. Set BRIDGE_TOKEN_FILE to its file."
        )

    def _run(self, arguments: tuple[str, ...], seconds: float) -> dict[str, Any]:
        with closing(self._start(arguments)) as process:
            try:
                output = b"".join(process.chunks(Watchdog(seconds, stopped=self.stopped)))
            except TimedOut as error:
                raise TryLater(f"Chrome Bridge does not reply. {error} Check Chrome.") from None
        with suppress(ValueError):
            if isinstance(reply := json.loads(output), dict):
                return reply
        said = f"Chrome Bridge exited with {process.exit_code}: {clip(process.stderr, 500)}"
        if process.exit_code in (2, 64):
            raise Unavailable(f"{said} Check its token file, and that it is up to date.")
        kind = NotDone if process.exit_code == NOT_LISTENING else TryLater
        raise kind(f"{said} Check Chrome, and try again.")

    def _start(self, arguments: tuple[str, ...]) -> Process:
        try:
            child = subprocess.Popen(
                [*self.argv, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # Left alone, each call waits 45 s for a browser that is closed.
                env={"BRIDGE_CONNECT_TIMEOUT_SECONDS": "2", **self.variables},
                start_new_session=True,
            )
        except OSError as error:
            raise Unavailable(f"Chrome Bridge does not start ({error}). {INSTALL}") from None

        def kill() -> None:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()

        return Process(child, kill)


def find(variables: Mapping[str, str]) -> Client | None:
    """Look in GPT_CONTROL_BRIDGE, then on the PATH, then for a checkout."""
    path = variables.get("PATH", os.defpath)
    if line := variables.get("GPT_CONTROL_BRIDGE", "").strip():
        try:
            name, *arguments = shlex.split(line)
        except ValueError as error:
            raise Unavailable(f"GPT_CONTROL_BRIDGE: {error}. Mend its quoting.") from None
        argv = (shutil.which(name, path=path) or name, *arguments)
        return Client(argv, "GPT_CONTROL_BRIDGE", variables)
    if program := shutil.which("chrome-bridge", path=path):
        return Client((program,), "PATH", variables)
    folders = {name: Path(variables[name]) for name in CHECKOUT_VARIABLES if variables.get(name)}
    if home := variables.get("HOME"):
        folders |= {f"~/{name}": Path(home, name) for name in CHECKOUTS}
    python = variables.get("GPT_CONTROL_PYTHON") or shutil.which("python3", path=path) or "python"
    for origin, folder in folders.items():
        if os.path.isfile(script := folder / "test_client.py"):
            return Client((python, str(script)), origin, variables)
    return None


def milliseconds(variables: Mapping[str, str], name: str, default: int) -> int:
    with suppress(ValueError):
        if 0 < (value := float(variables.get(name, ""))) < math.inf:
            return math.ceil(value)
    return default


def _read_line(connection: socket.socket, watchdog: Watchdog) -> bytes:
    connection.settimeout(TICK)
    received = b""
    while b"\n" not in received:
        watchdog.check()
        with suppress(TimeoutError):
            received += connection.recv(limits.MIB) or b"\n"
    return received.partition(b"\n")[0]


def _result(reply: dict[str, Any]) -> Any:
    """The reply's result, or its error raised. A failure in the page is nested in a success."""
    match reply:
        case {"success": True, "result": {"success": False} as inner}:
            raise _failure(str(inner.get("err") or inner.get("error")), {})
        case {"success": True}:
            return reply.get("result")
    raise _failure(str(reply.get("error")), reply)


def _failure(error: str, reply: dict[str, Any]) -> Exception:
    said = f"Chrome Bridge says: {clip(error, 500).rstrip('.')}."
    if error == "unknown task session":
        return UnknownSession(f"{said} Ask again, and Relay opens a new one.")
    if reply.get("confirmationRequired"):
        return NeedsUser(f"{said} Take the action off `requireConfirmation` in its policy.")
    if error.startswith("leased by") or any(part in error for part in PAGE_NOT_READY):
        return NotDone(f"{said} Try again.")
    if error.startswith("policy denied") or "policyDenial" in reply:
        remedy = (reply.get("policyDenial") or {}).get("remediation")
        return NeedsUser(f"{said} {remedy or 'Run `chrome-bridge policy doctor`.'}")
    if error == "unauthorized":
        return Unavailable(f"{said} Set BRIDGE_TOKEN_FILE to its token's file.")
    return TryLater(f"{said} Check Chrome, and try again.")

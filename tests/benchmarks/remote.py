"""A hub, and a runner whose every connection to it is counted."""

import os
import re
import socket
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from relay.client import Client
from relay.sandbox import forwarding
from tests.support.cable import SOCKETS
from tests.support.fleet import Fleet
from tests.support.machine import Machine


class Tap:
    """Passes TCP connections on to one of the hub's sockets."""

    def __init__(self, path):
        self.path, self.lock = str(path), threading.Lock()
        self.to_runner = self.open = self.most_open = 0

    def attend(self, runner):
        runner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self.lock:
            self.open += 1
            self.most_open = max(self.most_open, self.open)
        try:
            with Counted(self) as server:
                server.connect(self.path)
                forwarding.splice(runner, server)
        finally:
            with self.lock:
                self.open -= 1


class Counted(socket.socket):
    def __init__(self, tap):
        super().__init__(socket.AF_UNIX)
        self.tap = tap

    def recv(self, size):
        data = super().recv(size)
        with self.tap.lock:
            self.tap.to_runner += len(data)
        return data


@contextmanager
def remote_runner(**variables):
    """Yield the fleet, its runner, and the taps on that runner's way to Postgres and to Redis."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hub = Machine(folder / "hub", RELAY_LEASE_SECONDS="15", RELAY_DECIDER="rules")
        os.environ.clear()
        os.environ.update(hub.variables)
        stack.callback(hub.relay, "down")
        hub.relay("up", "--no-runner")
        sockets, password = ((hub.home / "stack" / n).read_text() for n in ("sockets", "password"))
        taps = [Tap(Path(sockets, name)) for name in SOCKETS.values()]
        postgres, redis = (stack.enter_context(forwarding.on_loopback(t.attend)) for t in taps)
        fleet = Fleet(hub, stack.enter_context(Client.connect()), folder / "fleet")
        runner = fleet.runner(
            "far",
            RELAY_DATABASE_URL=f"postgresql://relay:{password}@127.0.0.1:{postgres}/postgres",
            RELAY_REDIS_URL=f"redis://:{password}@127.0.0.1:{redis}",
            **variables,
        )
        stack.enter_context(runner)
        stack.callback(runner.kill)
        fleet.await_states(far="ready")
        yield fleet, runner, taps


def megabytes(pid, file, field):
    with suppress(OSError):
        if found := re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text()):
            return int(found[1]) * 1024 / 1e6
    return 0


def conclude(*rows):
    """Print each figure beside the most that it may be, and fail if one is over that."""
    for name, figure, limit in rows:
        print(f"{name:52} {figure:6.1f}  (at most {limit})")
    sys.exit(any(figure > limit for _, figure, limit in rows))

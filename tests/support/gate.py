"""Keeps a task in mid-attempt for as long as a test needs."""

import threading
from contextlib import contextmanager

from relay.sandbox import forwarding
from tests.support.things import eventually, write

TASK = ("run", "Add a line", "--check", "test $(wc -l < notes.txt) = 2")
APPEND = "echo added >> notes.txt"


class Gate:
    """Holds every command that comes to it until the test lets go, and counts them."""

    def __init__(self):
        self.arrivals, self.open = [], threading.Event()

    def attend(self, connection):
        self.arrivals.append(connection)
        self.open.wait()

    def await_arrivals(self, count):
        eventually(lambda: len(self.arrivals) >= count, 120)


@contextmanager
def gate_in(project):
    gate = Gate()
    with forwarding.on_loopback(gate.attend) as port:
        write(project, {"relay.toml": f"forward = [{port}]"})
        gate.wait = f"cat < /dev/tcp/127.0.0.1/{port}"
        try:
            yield gate
        finally:
            gate.open.set()


def held_at(gate, machine, project):
    command = f"{APPEND}; {gate.wait}"
    run_id = machine.relay(*TASK, "--command", command, "--detach", cwd=project).stdout.strip()
    gate.await_arrivals(1)
    return run_id

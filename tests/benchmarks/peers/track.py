"""Runs workflows on a system's real processes, and measures their time and CPU."""

import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.machine import family_of
from tests.support.servers import Servers
from tests.support.things import PATH, REPOSITORY

WARM_UP, ONE_BY_ONE, BURST = 30, 100, 500


class Track:
    """What a system is given: the servers, a folder, and a way to start its processes."""

    def __init__(self, stack, folder, postgres_options):
        self.stack, self.folder, self.started = stack, folder, []
        self.servers = Servers(folder / "servers")
        self.servers.options["postgres"] += postgres_options
        stack.enter_context(self.servers)
        self.finish = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.finish.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self.finish.bind(("127.0.0.1", 0))
        self.finish.settimeout(60)
        os.environ["FINISH_PORT"] = str(self.finish.getsockname()[1])

    def start(self, *argv, label, **variables):
        with (self.folder / f"{len(self.started)}.log").open("wb") as log:
            process = subprocess.Popen(
                argv, cwd=REPOSITORY, env=os.environ | variables, stdout=log, stderr=log
            )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        process.label = label
        self.started.append(process)

    def start_module(self, name, *args, **variables):
        self.start(sys.executable, "-m", name, *args, **variables)

    def run(self, submit, count):
        started = time.perf_counter()
        for _ in range(count):
            submit()
        for _ in range(count):
            self.finish.recv(1)
        return time.perf_counter() - started


@contextmanager
def new_track(*postgres_options, **variables):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ.clear()
        os.environ.update(HOME=folder, PATH=PATH, **variables)
        yield Track(stack, Path(folder), postgres_options)


@contextmanager
def alone(processes, others):
    """Pollers of the other systems would take from this one's two cores."""
    rest = [process for process in others if process not in processes]
    for process in rest:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in rest:
            process.send_signal(signal.SIGCONT)


def cpu_seconds(pids):
    ticks = 0
    for pid in pids:
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))  # with that of children that have ended
    return ticks / os.sysconf("SC_CLK_TCK")


def spent(track, processes):
    """Seconds of CPU so far, by the label of each process."""
    found = Counter(client=time.process_time())
    for process in processes:
        found[process.label] += cpu_seconds([process.pid])
    for name, server in track.servers.processes.items():
        found[name] = cpu_seconds(family_of(server.pid))
    return found


def one_round(track, submit, processes):
    """The latency in ms, the workflows a second, and by label the ms of CPU for each of those."""
    track.run(submit, WARM_UP)
    latency = statistics.median(track.run(submit, 1) for _ in range(ONE_BY_ONE))
    before = spent(track, processes)
    seconds, after = track.run(submit, BURST), spent(track, processes)
    cpu = {label: 1000 * (after[label] - before[label]) / BURST for label in after}
    return {"latency": 1000 * latency, "rate": BURST / seconds, **cpu}


def medians(rounds):
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def cpu_text(found):
    cpu = {label: ms for label, ms in found.items() if label not in ("latency", "rate")}
    parts = ", ".join(f"{label} {ms:.1f}" for label, ms in cpu.items())
    return f"CPU each {sum(cpu.values()):4.1f} ms: {parts}"

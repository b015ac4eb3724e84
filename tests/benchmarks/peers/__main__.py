"""Three queued steps that do nothing, on Relay, DBOS and Temporal, in interleaved rounds.

Each system has one client, which is this process, and real worker processes. A workflow counts as
done when its last step sends a datagram here.
"""

import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path

from tests.support.machine import family_of
from tests.support.servers import Servers
from tests.support.things import PATH, REPOSITORY

SYSTEMS = ("relay", "dbos", "temporal")
ROUNDS, WARM_UP, ONE_BY_ONE, BURST = 5, 30, 100, 500


class Track:
    """What a system is given: the servers, a folder, and a way to start its processes."""

    def __init__(self, stack, folder):
        self.stack, self.folder, self.started = stack, folder, []
        self.servers = stack.enter_context(Servers(folder / "servers"))
        self.finish = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.finish.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self.finish.bind(("127.0.0.1", 0))
        self.finish.settimeout(60)
        os.environ["FINISH_PORT"] = str(self.finish.getsockname()[1])

    def start(self, *argv, **variables):
        with (self.folder / f"{len(self.started)}.log").open("wb") as log:
            process = subprocess.Popen(
                argv, cwd=REPOSITORY, env=os.environ | variables, stdout=log, stderr=log
            )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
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


def one_round(track, submit, processes):
    def spent():
        servers = [pid for p in track.servers.processes.values() for pid in family_of(p.pid)]
        return cpu_seconds([os.getpid(), *(p.pid for p in processes)]), cpu_seconds(servers)

    track.run(submit, WARM_UP)
    latency = statistics.median(track.run(submit, 1) for _ in range(ONE_BY_ONE))
    before, seconds, after = spent(), track.run(submit, BURST), spent()
    own, servers = (1000 * (b - a) / BURST for a, b in zip(before, after, strict=True))
    return 1000 * latency, BURST / seconds, own, servers


def measure(track, names):
    submitters, processes, rounds = {}, {}, defaultdict(list)
    for name in names:
        known = len(track.started)
        submitters[name] = import_module(f"{__package__}.on_{name}").set_up(track)
        processes[name] = track.started[known:]
    for name in names * ROUNDS:
        with alone(processes[name], track.started):
            rounds[name].append(one_round(track, submitters[name], processes[name]))
    return {n: list(map(statistics.median, zip(*rounds[n], strict=True))) for n in names}


def main(names):
    temporal = shutil.which("temporal")
    if "temporal" in names and not temporal:
        sys.exit("Put Temporal's `temporal` program on PATH, or name the others: relay dbos")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ.clear()
        os.environ.update(HOME=folder, PATH=PATH, TEMPORAL=temporal or "")
        found = measure(Track(stack, Path(folder)), names)
    own_latency, own_rate, *_ = found[names[0]]
    for name, (latency, rate, own, servers) in found.items():
        print(
            f"{name:9} p50 {latency:5.1f} ms (Relay x{own_latency / latency:.2f})"
            f"  {rate:5.1f} a second (Relay x{own_rate / rate:.2f})"
            f"  CPU each: {own:4.1f} ms, and {servers:4.1f} in Postgres and Redis"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or SYSTEMS)

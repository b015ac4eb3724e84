"""The fleet's processes, and a supervisor for them."""

import itertools
import os
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.support.machine import family_of
from tests.support.things import REPOSITORY

RUNNERS = ("runner-1", "runner-2")
MEMBERS = (*RUNNERS, "control-1", "control-2", "beat-1", "beat-2")


def status_of(pid):
    """The fields of /proc/PID/stat from the third on, or none if it has ended."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        if fields[0] != "Z":
            return fields
    return []


class Members:
    def __init__(self, world):
        self.world, self.processes, self._starts = world, {}, itertools.count(1)
        self.checkouts = {}
        """Whose code each member runs. One that is not here is meant to be down."""
        self.bereaved = []
        """The id, start time and arguments of each process whose worker was killed."""
        self._ticks = {}

    def start(self, name, checkout=None):
        world, role = self.world, name.partition("-")[0]
        checkout = self.checkouts[name] = checkout or self.checkouts[name]
        own = {"CHAOS_SEED": f"{world.seed} {next(self._starts)}"}
        if role == "runner":
            own |= {"RELAY_HOME": str(world.folder / name), "RELAY_RUNNER_NAME": name}
            own |= world.urls_for(name)
        log = name if checkout == REPOSITORY else f"{name}.release"
        arguments = ("-m", "tests.chaos.afflicted", role)
        self.processes[name] = self.spawn(log, arguments, checkout, own)

    def spawn(self, log, arguments, checkout=REPOSITORY, variables=(), **streams):
        path = os.pathsep.join(str(checkout / part) for part in ("", "tasks", "web"))
        with (self.world.folder / f"{log}.log").open("ab") as file:
            return subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=checkout,
                env=self.world.variables | {"PYTHONPATH": path} | dict(variables),
                **{"stdout": file, "stderr": file} | streams,
            )

    def kill(self, name):
        process = self.processes[name]
        if process.poll() is None:
            for pid, arguments in family_of(process.pid).items():
                self.bereaved += [(pid, start, arguments) for start in status_of(pid)[19:20]]
        process.kill()
        process.wait()

    def orphans(self):
        self.bereaved = [each for each in self.bereaved if status_of(each[0])[19:20] == [each[1]]]
        return [(pid, arguments) for pid, _, arguments in self.bereaved]

    def supervise(self):
        """Restart each that has exited. One does so, with 1, if it starts in an outage."""
        for name in list(self.checkouts):
            if self.world.turns[name].acquire(blocking=False):
                if name in self.checkouts and (code := self.processes[name].poll()) is not None:
                    self.world.count("exits, as on starting in an outage")
                    if code != 1:
                        self.world.report(f"fault: {name} exited with {code}")
                    self.start(name)
                self.world.turns[name].release()

    def sample_cpu(self, servers):
        for name, process in {**self.processes, **servers}.items():
            if fields := status_of(process.pid):
                role, ticks = name.partition("-")[0], list(map(int, fields[11:15]))
                self._ticks[role, process.pid, fields[19]] = sum(ticks[:2]), sum(ticks[2:])

    def cpu_seconds(self):
        """By role, as last sampled. A child counts once it has ended."""
        seconds, times = Counter(), os.times()
        seconds["harness"] = times.user + times.system
        seconds["harness's children"] = times.children_user + times.children_system
        for (role, pid, start), ticks in self._ticks.copy().items():
            own, children = (each / os.sysconf("SC_CLK_TCK") for each in ticks)
            seconds.update({role: own, f"{role}'s children": children})
            if status_of(pid)[19:20] != [start]:
                seconds["harness's children"] -= own + children
        return seconds

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()

"""Gives a run a cgroup (version 2) of its own, in which the kernel enforces its caps."""

import errno
import logging
import os
import secrets
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

import psutil

from relay.base import limits
from relay.base.errors import TryLater, Unavailable
from relay.sandbox.caps.values import Caps

log = logging.getLogger(__name__)

MOUNT = Path("/sys/fs/cgroup")
CONTROLLERS = {"memory", "pids"}
LEAF = "main"
"""Holds Relay's own processes, since a cgroup that shares out memory may hold none itself."""
WAIT_SECONDS, PAUSE = 2, 0.01
START_UNIT = (
    *("busctl", "--user", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"),
    *("org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"),
)
INFINITY = str(2**64 - 1)
_finding = threading.Lock()


@dataclass(frozen=True)
class Cgroup:
    path: Path

    @classmethod
    def create(cls, parent: Path, memory: int, processes: int) -> "Cgroup":
        cgroup = cls(parent / f"run-{os.getpid()}-{secrets.token_hex(4)}")
        cgroup.path.mkdir()
        (cgroup.path / "memory.max").write_text(str(memory))
        (cgroup.path / "memory.oom.group").write_text("1")
        (cgroup.path / "pids.max").write_text(str(processes))
        if (swap := cgroup.path / "memory.swap.max").exists():
            swap.write_text("0")
        return cgroup

    def check(self, caps: Caps) -> None:
        """Raise if the kernel has killed the run for its memory, or refused it a process."""
        memory = self._events("memory")
        if memory["oom"]:
            raise caps.memory.exceeded()
        if memory["oom_kill"]:
            raise TryLater("The machine ran out of memory, and the kernel ended this run.")
        if self._events("pids")["max"]:
            raise caps.processes.exceeded()

    def remove(self) -> None:
        """Call it once the run was killed. Its last process may take a moment to leave."""
        deadline = time.monotonic() + WAIT_SECONDS
        while self._events("cgroup")["populated"] and time.monotonic() < deadline:
            time.sleep(PAUSE)
        with suppress(OSError):
            self.path.rmdir()

    def _events(self, controller: str) -> dict[str, int]:
        lines = (self.path / f"{controller}.events").read_text().splitlines()
        return {name: int(count) for name, count in map(str.split, lines)}


def enforcer() -> str:
    return "cgroups" if delegated() else "a watchdog"


def delegated() -> Path | None:
    """The cgroup under which this process may make others, if it can get one."""
    with _finding:
        return _delegated()


@cache
def _delegated() -> Path | None:
    try:
        unit = _unit()
        _enable_controllers(unit)
        _remove_leftovers(unit)
        _probe(unit)
    except (OSError, subprocess.SubprocessError, Unavailable) as error:
        log.debug("No cgroup is delegated, so a watchdog enforces the caps. %s", error)
        return None
    return unit


def _unit() -> Path:
    """The cgroup of Relay's own systemd unit. From a terminal, Relay asks for a scope."""
    own = _own_cgroup()
    unit = own.parent if own.name == LEAF else own
    if "relay" in unit.name and unit.suffix in (".service", ".scope"):
        return unit
    if unit.suffix != ".scope":  # a service must keep its processes, or it could not stop them
        raise Unavailable(f"{own} is not Relay's.")
    return _enter_scope()


def _own_cgroup() -> Path:
    if not (MOUNT / "cgroup.controllers").exists():
        raise Unavailable(f"{MOUNT} is no cgroup file system of version 2.")
    return MOUNT / Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()


def _enter_scope() -> Path:
    """Make the call of `systemd-run --user --scope -p Delegate=yes`, for this process."""
    name = f"relay-{secrets.token_hex(4)}.scope"
    properties = [
        ("PIDs", "au", "1", str(os.getpid())),
        ("Delegate", "b", "true"),
        ("TasksMax", "t", INFINITY),  # or all runs together would get about as many as one
    ]
    argv = [*START_UNIT, name, "fail", str(len(properties)), *chain(*properties), "0"]
    _keep_session_open()
    subprocess.run(argv, capture_output=True, timeout=WAIT_SECONDS, check=True)
    deadline = time.monotonic() + WAIT_SECONDS
    while (own := _own_cgroup()).name != name:
        if time.monotonic() > deadline:
            raise Unavailable(f"systemd did not start {name}.")
        time.sleep(PAUSE)
    return own


def _keep_session_open() -> None:
    """Leave a process in the login session, until this one ends.

    Otherwise a logout would close the session, and with it stop the scope of a runner under nohup.
    """
    read, _never_closed = os.pipe()
    with open(read, "rb") as pipe:
        argv = ["/bin/sh", "-c", "exec 3<&0; cat <&3 > /dev/null 2>&1 &"]
        subprocess.run(argv, stdin=pipe, cwd="/", start_new_session=True, check=True)


def _enable_controllers(unit: Path) -> None:
    if missing := CONTROLLERS.difference((unit / "cgroup.controllers").read_text().split()):
        raise Unavailable(f"{unit} lacks the controller for {min(missing)}.")
    (unit / LEAF).mkdir(exist_ok=True)
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        for pid in (unit / "cgroup.procs").read_text().split():
            with suppress(ProcessLookupError):
                (unit / LEAF / "cgroup.procs").write_text(pid)
        try:
            (unit / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in CONTROLLERS))
            return
        except OSError as error:  # it is busy if a process forked before it was moved
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise


def _remove_leftovers(unit: Path) -> None:
    for path in unit.glob("run-*-*"):
        if not psutil.pid_exists(int(path.name.split("-")[1])):
            with suppress(OSError):
                path.rmdir()


def _probe(unit: Path) -> None:
    trial = Cgroup.create(unit, limits.GIB, 1)
    try:
        if (trial.path / "memory.max").read_text().strip() != str(limits.GIB):
            raise Unavailable(f"{unit} ignores a limit on memory.")
    finally:
        trial.remove()

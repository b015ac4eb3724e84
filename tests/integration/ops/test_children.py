import os
import signal
import subprocess
import sys

import psutil
import pytest

from relay.base import system
from relay.ops.stack.children import spawn
from tests.support.things import eventually, processes_with

SUPERVISOR = """
import os, signal, sys
from relay.base import system
from relay.ops.stack.children import spawn
system.MACOS = sys.argv[1] == "macos"
script = "trap 'echo stopped; exit' INT; echo up; while :; do sleep 0.05; done"
argv = ["/bin/sh", "-c", script, os.environ["MARKER"]]
signal.signal(signal.SIGINT, signal.SIG_DFL)
spawn(argv, {}, signal.SIGINT, pass_fds=[], stdout=1, stderr=1).wait()
"""


@pytest.mark.parametrize("way", ["linux", "macos"])
def test_a_child_gets_its_stop_signal_when_the_supervisor_is_killed(way, marker):
    argv = [sys.executable, "-c", SUPERVISOR, way]
    with subprocess.Popen(argv, env={"MARKER": marker}, stdout=subprocess.PIPE) as supervisor:
        assert supervisor.stdout.readline() == b"up\n"
        supervisor.kill()
        try:
            eventually(lambda: not processes_with(marker), 20)
        finally:
            for pid in processes_with(marker):
                os.kill(pid, signal.SIGKILL)
        assert supervisor.stdout.read() == b"stopped\n"


def test_on_macos_no_watcher_outlives_its_child(monkeypatch):
    def watchers():
        alive = (p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE)
        return [child for child in alive if "relay-watcher" in child.cmdline()]

    def start(*argv):
        return spawn(argv, {}, signal.SIGTERM, pass_fds=[], stdout=1, stderr=1)

    monkeypatch.setattr(system, "MACOS", True)
    child = start("/bin/sleep", "60")
    (watcher,) = eventually(watchers)
    child.terminate()
    assert child.wait(20) == -signal.SIGTERM
    eventually(lambda: not watcher.is_running(), 20)
    with pytest.raises(FileNotFoundError):
        start("/absent")
    assert watchers() == []

"""A real systemd for one user, in a cgroup of its own, which a test can boot and power off."""

import os
import subprocess
import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from tests.support.things import PATH, eventually

SYSTEMD = "/lib/systemd/systemd --user --log-target=console"
# It starts only where the machine seems to have been booted by systemd.
AS_IF_BOOTED = (
    "unshare --cgroup --mount sh -c 'mount -t cgroup2 none /sys/fs/cgroup"
    f" && mount -t tmpfs none /run && mkdir -p /run/systemd/system && exec {SYSTEMD}'"
)


class UserManager:
    def __init__(self, user_home, runtime):
        self.variables = {"HOME": str(user_home), "PATH": PATH, "XDG_RUNTIME_DIR": runtime}
        mounts = [m.mountpoint for m in psutil.disk_partitions(all=True) if m.fstype == "cgroup2"]
        own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
        if not (mounts and os.access(parent := Path(mounts[0], own), os.W_OK)):
            pytest.skip("systemd needs a cgroup that this user may write to")
        self.cgroup, self.process = parent / f"relay-test-{uuid.uuid4().hex}", None

    def boot(self):
        self.cgroup.mkdir()
        start = SYSTEMD if Path("/run/systemd/system").is_dir() else AS_IF_BOOTED
        script = f'echo $$ > "$0/cgroup.procs" && exec {start}'
        self.process = subprocess.Popen(["sh", "-c", script, self.cgroup], env=self.variables)
        eventually(lambda: self.systemctl("is-active", "default.target") == "active")

    def systemctl(self, *arguments):
        argv = ["systemctl", "--user", *arguments]
        done = subprocess.run(argv, env=self.variables, capture_output=True, text=True)
        return done.stdout.strip()

    def close(self):
        """Kill the manager and all that it started at once, as a power cut would."""
        if self.cgroup.exists():
            (self.cgroup / "cgroup.kill").write_text("1")
            self.process.wait()
            eventually(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text())
            for folder, _, _ in os.walk(self.cgroup, topdown=False):
                os.rmdir(folder)


@contextmanager
def booted(user_home):
    with TemporaryDirectory() as runtime, closing(UserManager(user_home, runtime)) as manager:
        manager.boot()
        yield manager

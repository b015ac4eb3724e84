"""A cable to pull: a veth pair between two network namespaces that the test makes itself.

Run as a program in the first, this passes TCP connections on to the hub's Unix sockets.
"""

import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from relay.sandbox import forwarding

ADDRESS = "192.0.2.1"
SOCKETS = {5432: ".s.PGSQL.5432", 6379: "redis.sock"}
PATH = "/usr/sbin:/sbin:/usr/bin:/bin"
PLUG_IN = f"""(
    set -e; PATH={PATH}
    ip link add near type veth peer name far netns "$0"
    nsenter -t "$0" -n sh -ec 'ip address add {ADDRESS}/24 dev far; ip link set far up'
    ip address add 192.0.2.2/24 dev near; ip link set near up; ip link set lo up
) && exec "$@" """


def obstacle():
    """Why no cable can be made here, if none can."""
    probe = ["sh", "-c", "unshare -Urn ip link add near type veth peer name far"]
    done = subprocess.run(probe, env={"PATH": PATH}, capture_output=True, text=True)
    return f"needs network namespaces and veth: {done.stderr.strip()}" if done.returncode else None


class Cable:
    def __init__(self, pid, password):
        self._enter = ["nsenter", "-t", str(pid), "-U", "--preserve-credentials"]
        self.prefix = [*self._enter, "unshare", "-n", "sh", "-c", PLUG_IN, str(pid)]
        self.urls = {
            "RELAY_DATABASE_URL": f"postgresql://relay:{password}@{ADDRESS}/postgres",
            "RELAY_REDIS_URL": f"redis://:{password}@{ADDRESS}",
        }

    def pull(self):
        """Packets vanish from now on. Neither side is told."""
        argv = [*self._enter, "-n", "ip", "address", "flush", "dev", "far"]
        subprocess.run(argv, env={"PATH": PATH}, check=True)


@contextmanager
def cable_to(hub):
    sockets, password = ((hub.home / "stack" / n).read_text() for n in ("sockets", "password"))
    argv = ["unshare", "-Urn", sys.executable, __file__, sockets]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as far_end:
        assert far_end.stdout.readline()
        yield Cable(far_end.pid, password)


def _pass_on(path, connection):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(str(path))
        forwarding.splice(connection, server)


if __name__ == "__main__":
    with ExitStack() as stack:
        for port, name in SOCKETS.items():
            handle = partial(_pass_on, Path(sys.argv[1], name))
            stack.enter_context(forwarding.accepting([socket.create_server(("", port))], handle))
        print("listening", flush=True)
        sys.stdin.read()

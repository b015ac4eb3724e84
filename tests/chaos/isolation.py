"""Disks that can be filled and links that can be cut, in namespaces that only the storm uses."""

import ctypes
import os
import shutil
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.cable import PATH

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
DISK_SIZE = 4 << 30
"""A limit. A disk takes only as much memory as its files do."""
OWN_ADDRESS = "192.0.2.1"
_entered = []


def enter():
    """Give this process, which must have one thread, mounts and a network of its own."""
    maps = {"setgroups": "deny", "uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "The storm needs user, mount and network namespaces")
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    _entered.append(os.getpid())
    _run("ip", "link", "set", "lo", "up")


def _run(*argv):
    assert _entered, "without `enter`, this would change the machine's own mounts and network"
    subprocess.run(list(map(str, argv)), env={"PATH": PATH}, check=True)


class Disks:
    """A tmpfs for each name, at that name in `folder`."""

    def __init__(self, folder, names):
        self.folders = {name: folder / name for name in names}
        self._spells = defaultdict(list)
        for path in self.folders.values():
            path.mkdir()
            _run("mount", "-t", "tmpfs", "-o", f"size={DISK_SIZE},mode=700", "none", path)

    def fill(self, name, seconds):
        """Shrink the disk to little more than its files, and keep taking whatever is free."""
        folder = self.folders[name]
        self._spells[name].append(spell := [time.time(), float("inf")])
        _run("mount", "-o", f"remount,size={shutil.disk_usage(folder).used + (64 << 20)}", folder)
        with (folder / "filler").open("wb", buffering=0) as filler:
            while time.time() < spell[0] + seconds:
                with suppress(OSError):
                    while filler.write(bytes(1 << 20)):
                        pass
                time.sleep(0.05)
        (folder / "filler").unlink()
        _run("mount", "-o", f"remount,size={DISK_SIZE}", folder)
        spell[1] = time.time()

    def was_full(self, names, since, until):
        """Whether one of these disks was full at some time in that period."""
        for name in names:
            for began, ended in reversed(self._spells[name]):
                if ended < since:
                    break
                if began <= until:
                    return True
        return False

    def close(self, keep):
        """Unmount the disks. Those named in `keep` leave a copy of their files."""
        for name, folder in self.folders.items():
            if name in keep:
                _run("cp", "-a", folder, folder.with_name(f"{name}.kept"))
            _run("umount", "--lazy", folder)


class Network:
    """An address for each link between a runner and a server, at which the server listens.

    While a link is cut, its packets go over a veth pair to a namespace in which nothing listens.
    """

    def __init__(self, links):
        self.addresses = {link: f"192.0.2.{10 + number}" for number, link in enumerate(links)}
        argv = ["unshare", "-n", "sh", "-c", "echo; read _"]
        self._far = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._far.stdout.readline()
        hardware = ("address", "02:00:00:00:00:01")  # without ARP, a frame is sent to its own
        pair = ("near", *hardware, "type", "veth", "peer", "name", "far", *hardware)
        _run("ip", "link", "add", *pair, "netns", self._far.pid)
        _run("ip", "address", "add", f"{OWN_ADDRESS}/24", "dev", "near")
        _run("ip", "link", "set", "near", "arp", "off", "up")
        self._in_far("link", "set", "far", "arp", "off", "up")
        self._in_far("address", "add", "192.0.2.2/24", "dev", "far")
        for address in self.addresses.values():
            self._route("add", address)

    @contextmanager
    def cut(self, link, *, resets):
        """Its packets vanish, or with `resets` each is answered by a TCP reset."""
        address = self.addresses[link]
        if resets:
            self._in_far("address", "add", f"{address}/32", "dev", "far")
        self._route("delete", address)
        try:
            yield
        finally:
            self._route("add", address)
            if resets:
                self._in_far("address", "delete", f"{address}/32", "dev", "far")

    def close(self):
        self._far.communicate()

    def _route(self, verb, address):
        _run("ip", "route", verb, "local", address, "dev", "lo", "src", OWN_ADDRESS)

    def _in_far(self, *arguments):
        _run("nsenter", "-t", self._far.pid, "-n", "ip", *arguments)

"""Small repositories, each lent to one case at a time and deleted after a few."""

import hashlib
import itertools
import shutil
import subprocess
import threading

from tests.support.things import contents, git, repository

HALVES = ("a", "b")
SHARED = "shared.txt"
FILES = {
    "pay.py": "def add(a, b):\n    return a - b\n",
    SHARED: "first\n\n\n\nlast\n",
    **{f"{half}/.keep": "" for half in HALVES},
}
USES = 12
RELEASE_DRAFT = "/.relay-draft"
"""The release wrote each file under this name first."""


def root_of(folder, number):
    return folder / "workspaces" / str(number) / "project"


class Workspace:
    """`origin` is a bare repository beside it, whose reflog notes every push."""

    def __init__(self, root, arrivals):
        self.root, self.origin, self.uses = root, root.with_name("origin.git"), 0
        self._arrivals = arrivals
        self._counts = {half: arrivals.watch(root / half) for half in HALVES}
        self._settled = {}

    def read(self, path):
        file = self.root / path
        return file.read_text() if file.exists() else ""

    def check(self, expected, taken_back=0):
        """The findings, unless exactly these files have arrived since `settle`, each once.

        A file may arrive once more for each write that failed and was `taken_back`.
        """
        self._arrivals.update()
        arrived = {f"{h}/{name}": n for h in HALVES for name, n in self._counts[h].copy().items()}
        for path in sorted({*arrived, *expected}):
            if path.endswith(RELEASE_DRAFT) and not (self.root / path).exists():
                continue
            if path not in expected:
                yield f"left behind: {self.root / path}"
            elif not 1 <= arrived.get(path, 0) <= 1 + taken_back:
                yield f"not delivered once: {path} arrived {arrived.get(path, 0)} times"
        for path, text in self._settled.items():
            if self.read(path) != text:
                yield f"damaged: {self.root / path}, which was delivered earlier"

    def settle(self, delivered):
        for path in delivered:
            half, _, name = path.partition("/")
            del self._counts[half][name]
            self._settled[path] = self.read(path)

    def tree(self):
        """The id of the Git tree of its files, worked out without Relay."""
        return _tree({path: data for path, (data, _) in contents(self.root).items()}).hex()


def _tree(files):
    entries = {}
    for name in {path.partition("/")[0] for path in files}:
        if name in files:
            entries[name] = f"100644 {name}\0".encode() + _object("blob", files[name])
        else:
            below = (path for path in files if path.startswith(f"{name}/"))
            subtree = _tree({path.partition("/")[2]: files[path] for path in below})
            entries[f"{name}/"] = f"40000 {name}\0".encode() + subtree
    return _object("tree", b"".join(entries[name] for name in sorted(entries)))


def _object(kind, data):
    return hashlib.sha1(f"{kind} {len(data)}\0".encode() + data).digest()


class Workspaces:
    def __init__(self, folder, arrivals, disk, receiver_port):
        """`disk` is the lock that is held while the workspaces' disk is full."""
        self._folder, self._arrivals, self._disk = folder, arrivals, disk
        self._numbers, self._lock, self.idle = itertools.count(), threading.Lock(), []
        self._template = folder / "template"
        root = repository(self._template / "project", FILES)
        git(self._template, "init", "-q", "--bare", "origin.git")
        git(self._template / "origin.git", "config", "core.logAllRefUpdates", "true")
        git(root, "remote", "add", "origin", "../origin.git")
        git(root, "push", "-q", "origin", "main")
        for hooks in list(self._template.glob("**/hooks")):
            shutil.rmtree(hooks)
        self._forward = f"forward = [{receiver_port}]\n"

    def make(self, *, forwards=False):
        """With `forwards`, its commands can reach the receiver."""
        root = root_of(self._folder, next(self._numbers))
        with self._disk:
            # A file written here could stay open in another thread's new process, and so seem to
            # arrive later.
            root.parent.parent.mkdir(exist_ok=True)
            subprocess.run(["cp", "-a", self._template, root.parent], check=True)
            if forwards:
                (root / "relay.toml").write_text(self._forward)
        return Workspace(root, self._arrivals)

    def lend(self):
        with self._lock:
            idle = self.idle.pop(0) if self.idle else None
        return idle or self.make()

    def take_back(self, workspace):
        workspace.uses += 1
        if workspace.uses < USES and not (workspace.root / "relay.toml").exists():
            self.idle.append(workspace)
        else:
            shutil.rmtree(workspace.root.parent)

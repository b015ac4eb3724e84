"""Copies of a folder, made as a task's are, but with no database and no sandbox."""

import subprocess
from contextlib import contextmanager

from relay.contracts.scopes import Boundary
from relay.contracts.spec import Origin
from relay.workspace import changes, copies, layouts, snapshot
from tests.support.things import PATH

SHARE = (".venv", "node_modules")


def survey(store, root):
    return snapshot.survey(store, root, SHARE, skip=[root / ".relay"])


def take(store, root):
    return snapshot.take(store, survey(store, root))[0]


def origin_of(store, root, depth=1000):
    found = survey(store, root)
    place = {"machine": "m", "root": str(root), "user_home": "/home/u", "variables": {}}
    layout, _ = layouts.with_snapshot(store, found, depth)
    return Origin(**place, tree=layout.snapshot, layout=layout, ignore_rules=found.ignore_rules)


@contextmanager
def copy_of(store, root, tree=None, role="attempt", origin=None):
    origin, cache = origin or origin_of(store, root), store.path.parent / "cache"
    with copies.borrow(store, cache, root, role, tree or origin.tree, origin) as copy:
        yield copy


def sh(folder, script):
    """Run a script with nobody's Git configuration but the machine's, and return its output."""
    variables = {"PATH": PATH}
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode() + done.stdout.decode()
    return done.stdout.decode(errors="replace").rstrip("\n")


def worked_on(store, root, script, origin):
    """The tree that a script leaves in an agent's copy."""
    with copy_of(store, root, origin=origin) as copy:
        sh(copy.path, script)
        return copy.capture(origin.tree, origin.ignore_rules, skip=())


def outcome(store, root, script, *allow):
    """Run a script in a copy. Returns the paths that are kept, and those dropped with reasons."""
    origin = origin_of(store, root)
    base, tree = origin.tree, worked_on(store, root, script, origin)
    boundary = Boundary().narrowed(allow or ["**"])
    confined, kept, dropped = changes.confine(store, base, tree, boundary)
    assert [c.path for c in changes.between(store, base, confined)] == [c.path for c in kept]
    return [change.path for change in kept], {entry.path: entry.reason for entry in dropped}

"""A scratch checkout of one clone, with its relay.toml and installed dependencies."""

import os
import shutil
import subprocess
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

from tests.support.things import PATH, git, write

UNTRACKED = ("relay.toml", ".venv", "node_modules")


def check_of(clone):
    checks = tomllib.loads((clone / "relay.toml").read_text("utf-8-sig")).get("checks", [])
    if len(checks) != 1:
        raise SystemExit(f"{clone / 'relay.toml'} must have exactly one command in `checks`.")
    return checks[0]


def toolchain_path():
    """The system's PATH, after the folders of your Node and your Rust toolchain."""
    folders = [str(Path(node).parent)] if (node := shutil.which("node")) else []
    if shutil.which("rustc"):
        # rustup's own `cargo` finds no toolchain from an empty home.
        sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True)
        folders.append(f"{sysroot.strip()}/bin")
    return ":".join(dict.fromkeys([*folders, *PATH.split(":")]))


@contextmanager
def checkout_of(clone):
    """Leaves the clone as it is. The copy is beside it, so that hard links reach."""
    with tempfile.TemporaryDirectory(dir=clone.parent, prefix=".checkout-") as folder:
        root = Path(folder, clone.name)
        git(clone, "clone", "-q", "--no-checkout", clone, root)
        write(root, {".git/info/exclude": "".join(f"/{name}\n" for name in UNTRACKED)})
        for name in UNTRACKED:
            if (clone / name).is_dir():
                shutil.copytree(clone / name, root / name, symlinks=True, copy_function=os.link)
            elif (clone / name).exists():
                shutil.copy(clone / name, root)
        yield Checkout(root)


class Checkout:
    """An edit, here and in the other modules, maps paths to their new text, or to None."""

    def __init__(self, root):
        self.root, self.check = root, check_of(root)

    def read(self, revision, path):
        """The text of a file, or None if the revision has no such file."""
        shown = self._git("cat-file", "blob", f"{revision}:{path}", check=False)
        return None if shown.returncode else shown.stdout.decode(errors="surrogateescape")

    def files(self, revision):
        return self._paths("ls-tree", "-rz", "--name-only", revision)

    def changed(self, old, new):
        return self._paths("diff", "-z", "--name-only", "--no-renames", old, new)

    def ignored(self, paths):
        """Those of the paths that are untracked, and that an ignore rule covers."""
        found = self._git("-c", "core.quotePath=false", "check-ignore", "--", *paths, check=False)
        return set(os.fsdecode(found.stdout).splitlines())

    def patch(self, old, new):
        return self._git("diff", "--binary", "--no-renames", old, new).stdout

    def switch(self, revision):
        git(self.root, "checkout", "-qfB", "replay", revision)
        git(self.root, "clean", "-qfdx", *(f"--exclude=/{name}" for name in UNTRACKED))

    def commit(self, revision, edit):
        """Switches to a new commit, which is `revision` with an edit, and returns its id."""
        self.switch(revision)
        for path, text in edit.items():
            if text is None:
                (self.root / path).unlink()
            else:
                write(self.root, {path: text.encode(errors="surrogateescape")})
        if edit:
            git(self.root, "--literal-pathspecs", "add", "--force", "--", *edit)
        git(self.root, "commit", "-qm", "Edit", "--allow-empty")
        return git(self.root, "rev-parse", "HEAD")

    def _paths(self, *args):
        return os.fsdecode(self._git(*args).stdout).split("\0")[:-1]

    def _git(self, *args, check=True):
        return subprocess.run(
            ["git", *args], cwd=self.root, env={"PATH": PATH}, capture_output=True, check=check
        )

"""Isolated copies of a workspace. They are reused, so a warm start writes only what changed."""

import itertools
import os
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from relay.base import limits
from relay.base.errors import LimitExceeded
from relay.base.files import locked, printable, remove
from relay.workspace.git import SUBMODULE, Git, GitFailed, Store, joined, record
from relay.workspace.snapshot import workspace_key

LONGEST_PATH = 1024


@dataclass(frozen=True)
class Copy:
    store: Store
    folder: Path

    def __post_init__(self) -> None:
        """Create the folder, and touch its lock so that retention sees it as used."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "lock").touch()

    @property
    def path(self) -> Path:
        return self.folder / "tree"

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    def reset(self, tree: str) -> None:
        """Make the copy hold exactly `tree`."""
        remove(self.scratch)
        try:
            self._resynchronise(tree)
        except (GitFailed, OSError):  # it is only a cache, and its last user may have wrecked it
            remove(self.path)
            remove(self.folder / "index")
            self._resynchronise(tree)

    def restore(self, tree: str) -> None:
        """Restore the files of `tree`, and leave untracked files alone."""
        self._git().run("read-tree", "--reset", "-u", tree)

    def capture(self, base: str, ignore_rules: Sequence[str], skip: Collection[str]) -> str:
        """Store the copy's files as a tree, without new files that `base` ignores."""
        git = self._git()
        known = _indexed(git)
        present = list(self._walk(skip))
        new = [path for path in present if path not in known]
        ignored = _ignored(self.store, base, ignore_rules, new) if new else set()
        touched = set(git.names("diff-files", "-z", "--name-only", "--ignore-submodules"))
        changed = [p for p in present if p in touched or (p not in known and p not in ignored)]
        gone = {path for path, mode in known.items() if mode != SUBMODULE}.difference(present)
        self._check_and_make_readable(changed, new=[path for path in new if path not in ignored])
        return record(git, changed, gone)

    def untracked(self) -> list[str]:
        """The files and folders that are not in the index, without those folders' contents."""
        known = _indexed(self._git())
        folders = {""}
        for path in known:
            while (path := path.rpartition("/")[0]) not in folders:
                folders.add(path)
        found = []
        pending = [""]
        while pending:
            prefix = pending.pop()
            for entry in self._scan(prefix):
                path = prefix + entry.name
                if not entry.is_dir(follow_symlinks=False):
                    found += [] if path in known else [path]
                elif path in folders:
                    pending.append(f"{path}/")
                else:
                    found.append(path)
        return found

    def _resynchronise(self, tree: str) -> None:
        self.path.mkdir(exist_ok=True)
        for path in self.untracked():
            remove(self.path / path)
        self.restore(tree)

    def _git(self) -> Git:
        self.path.chmod(0o755)
        return self.store.at(self.path, self.folder / "index")

    def _scan(self, prefix: str) -> list[os.DirEntry[str]]:
        folder = f"{self.path}/{prefix}"
        if os.stat(folder).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder, 0o755)
        with os.scandir(folder) as entries:
            return list(entries)

    def _walk(self, skip: Collection[str]) -> Iterator[str]:
        """Yield every file and link. Git's listing would stop at a nested repository."""
        pending = [""]
        while pending:
            prefix = pending.pop()
            for entry in self._scan(prefix):
                path = prefix + entry.name
                if path in skip or entry.name.lower() == ".git":
                    continue
                if len(path) > LONGEST_PATH // 4 and len(os.fsencode(path)) > LONGEST_PATH:
                    raise LimitExceeded(
                        f"A path is over {LONGEST_PATH} bytes: {printable(path[:80])}…"
                    )
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{path}/")
                elif entry.is_symlink() or entry.is_file():
                    yield path

    def _check_and_make_readable(self, changed: list[str], new: list[str]) -> None:
        """Raise LimitExceeded for an oversized change, and make its files readable for Git."""
        if len(new) > limits.CHANGE_FILE_COUNT:
            raise LimitExceeded(f"The change adds over {limits.CHANGE_FILE_COUNT:,} files.")
        added, total = set(new), 0
        for path in changed:
            status = os.lstat(self.path / path)
            if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
                os.chmod(self.path / path, status.st_mode | stat.S_IRUSR)
            total += status.st_size if path in added else 0
            if status.st_size > limits.FILE:
                raise LimitExceeded(f"{printable(path)} is over {limits.spell(limits.FILE)}.")
            if total > limits.CHANGE:
                raise LimitExceeded(f"The change adds over {limits.spell(limits.CHANGE)}.")


@contextmanager
def borrow(store: Store, cache: Path, workspace: Path, role: str, tree: str) -> Iterator[Copy]:
    """Yield a locked copy of `tree`. Different roles never reuse the same copy."""
    with ExitStack() as stack:
        for number in itertools.count():
            folder = cache / "copies" / workspace_key(workspace) / f"{role}-{number}"
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(locked(folder / "lock", wait=False))
                break
            except BlockingIOError:
                continue
        copy = Copy(store, folder)
        stack.callback(remove, copy.scratch)
        copy.reset(tree)
        yield copy


def _indexed(git: Git) -> dict[str, str]:
    staged = (line.partition("\t") for line in git.names("ls-files", "-z", "--stage"))
    return {path: head[:6] for head, _, path in staged}


def _ignored(store: Store, base: str, rules: Sequence[str], paths: list[str]) -> set[str]:
    """Which `paths` are ignored by `rules` or by the .gitignore files of `base`."""
    with store.scratch() as git:
        git.run("read-tree", base)
        files = git.run("ls-files", "-z", ":(glob)**/.gitignore")
        git.run("checkout-index", "-z", "--stdin", stdin=files)
        outside = git.cwd.with_name("rules")
        outside.write_text("\n".join(rules), "utf-8")
        git = replace(git, options=(*git.options, "-c", f"core.excludesFile={outside}"))
        asked = joined(f"./{path}" for path in paths)  # so that no name is read as pathspec magic
        found = git.names("check-ignore", "--no-index", "-z", "--stdin", stdin=asked, allow=(0, 1))
    return {path.removeprefix("./") for path in found}

"""Isolated copies of a workspace. They are reused, so a warm start writes only what changed."""

import itertools
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from relay.base import limits
from relay.base.errors import DiskFull, LimitExceeded
from relay.base.files import locked, printable, remove
from relay.contracts.spec import Origin
from relay.workspace import (
    changes,
    copy_repository,
    ignore_rules,
    layouts,
    linked_blobs,
    live_files,
    moves,
)
from relay.workspace.copy_times import CopyTimes
from relay.workspace.git import SUBMODULE, Git, GitFailed, Store, folders_of, joined, record
from relay.workspace.hidden import HiddenTests
from relay.workspace.snapshot import workspace_key
from relay.workspace.working_tree import blocker

LONGEST_PATH = 1024
EDITED = ("diff-files", "-z", "--name-only", "--ignore-submodules")


@dataclass(frozen=True)
class Copy:
    store: Store
    folder: Path
    origin: Origin | None = None
    """Without one, the copy has only files: no Git, times or empty folders."""
    committed: bool = False
    """Whether its tree is committed, as for a check."""

    def __post_init__(self) -> None:
        """Create the folder, and touch its lock so that retention sees it as used."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "lock").touch()

    @property
    def prefix(self) -> str:
        """The workspace's path below the top of its repository, with a slash."""
        return self.origin.prefix if self.origin else ""

    @property
    def top(self) -> Path:
        return self.folder / ("top" if self.prefix else "tree")

    @property
    def path(self) -> Path:
        return self.top / self.prefix

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    def reset(self, tree: str) -> None:
        """Make the copy hold exactly `tree`."""
        remove(self.scratch)
        try:
            self._resynchronise(tree, clean=True)
        except (GitFailed, OSError, ValueError):  # a cache, which its last user may have wrecked
            self.discard()
            self._resynchronise(tree, clean=True)

    def discard(self) -> None:
        """Give the copy's space back. Only `reset` makes it usable again."""
        for name in ("top", "tree", "scratch", "index", "git-indexes", "blobs", "times.json"):
            remove(self.folder / name)

    def restore(self, tree: str) -> None:
        """Restore the files of `tree` and the repository, and leave untracked files alone."""
        self._resynchronise(tree, clean=False)

    def capture(self, base: str, own_rules: Sequence[str], skip: Collection[str]) -> str:
        """Store the copy's files as a tree, without new files that `base` or `own_rules` ignore."""
        git = self._git()
        known = _indexed(git)
        present = list(_walk(self._scan, skip))
        unseen = self._times.edited_unseen()
        touched = {*git.names(*EDITED), *unseen}
        edited = [path for path in present if path in touched or path not in known]
        new = [path for path in edited if path not in known]
        ignored = self._ignored(base, own_rules, self.path, edited, new)
        changed = [path for path in edited if path not in ignored]
        gone = {path for path, mode in known.items() if mode != SUBMODULE}.difference(present)
        self._check_and_make_readable(changed, new=[path for path in changed if path not in known])
        before = git.text("write-tree") if gone and ignored else None
        tree = record(git, changed, gone.union(unseen))
        self._times.record(changed)
        if before is None:
            return tree
        tree = moves.into_ignored(self.store, before, tree, self.path, ignored)
        git.run("read-tree", "--reset", "-i", tree)
        return tree

    def capture_live(self, base: str, own_rules: Sequence[str], skip: Collection[str]) -> str:
        """As `capture`, while an agent is at work. This changes nothing, and follows no link."""
        git = self.store.at(self.path, self.folder / "index")
        known = _indexed(git)
        new = [path for path in _walk(self._scan_live, skip) if path not in known]
        touched = git.names(*EDITED, timeout=60)  # a file can become a pipe as Git compares it
        edited = sorted({*touched, *self._times.edited_unseen(), *new})
        with self.store.scratch() as rules:
            live_files.copy_rules(self.top, self.prefix, edited, rules.cwd)
            ignored = self._ignored(base, own_rules, rules.cwd, edited, new)
        changed = [path for path in edited if path not in ignored]
        size = _ChangeSize([path for path in changed if path not in known])
        found = live_files.changes_of(self.store, self.top, self.prefix, changed, size.add)
        return changes.applied(self.store, git.text("write-tree"), found)

    def tracked(self) -> list[str]:
        """The files of the tree that the copy was last made from, or captured as."""
        return list(_indexed(self._git()))

    def untracked(self) -> list[str]:
        """The files and folders that are new in the copy, without those folders' contents."""
        found = self._strays(self._manifest.empty_folders)
        return [path for path in found if path.rpartition("/")[2] != ".git"]

    @cached_property
    def _manifest(self) -> layouts.Manifest:
        layout = self.origin and self.origin.layout
        return layouts.read(self.store, layout.tree if layout else None)

    @property
    def _times(self) -> CopyTimes:
        return CopyTimes(self.store, self.path, self.folder / "times.json")

    def _ignored(
        self, base: str, own_rules: Sequence[str], files: Path, edited: list[str], new: list[str]
    ) -> set[str]:
        """`files` is where the `edited` .gitignore files are read from."""
        if not new:
            return set()
        ours = ignore_rules.matching(self.store, own_rules, new)
        if len(ours) == len(new):
            return ours
        rest = [path for path in edited if path not in ours]
        theirs = ignore_rules.ignored(self.store, base, self._manifest.rules, files, rest)
        return ours | theirs.intersection(new)

    def _resynchronise(self, tree: str, *, clean: bool) -> None:
        with linked_blobs.relinking(self.store, self.folder / "blobs") as blobs:
            self._clear_above()
            if unseen := joined(self._times.edited_unseen()):
                self._git().run("update-index", "--force-remove", "-z", "--stdin", stdin=unseen)
            for path in self._strays(()) if clean else ():
                remove(self.path / path)
            copy_repository.remove_all(self.top, self.prefix, self._manifest)
            self._write_files(tree, keep_time=not clean)
            for folder in self._manifest.empty_folders:
                if not (blocker(self.path, folder) or os.path.lexists(self.path / folder)):
                    (self.path / folder).mkdir(parents=True)
            if self.origin and self.origin.layout:
                view, indexes = self._view(self.origin, tree), self.folder / "git-indexes"
                copy_repository.create_all(self.store, self.top, self.prefix, indexes, view, blobs)

    def _write_files(self, tree: str, *, keep_time: bool) -> None:
        git, earlier = self._git(), self._times.withdraw()
        if stale := git.names("diff-index", "-z", "--name-only", "--ignore-submodules=dirty", tree):
            git.run("read-tree", "--reset", "-u", tree)
        now = earlier.at if keep_time else time.time_ns()
        if self._times.apply(self._manifest, tree, stale, earlier, now):
            git.run("update-index", "-q", "--ignore-submodules", "--refresh", allow=(0, 1))

    def _view(self, origin: Origin, tree: str) -> copy_repository.View:
        """History could show hidden tests, so only a check that has them anyway gets it."""
        assert origin.layout
        hidden = HiddenTests(self.store, origin.hidden_tree)
        withheld = bool(hidden.paths) and not (self.committed and hidden.added_to(tree) == tree)
        return copy_repository.View(
            manifest=self._manifest,
            base=hidden.taken_from(origin.tree) if withheld else hidden.added_to(origin.tree),
            tree=tree,
            committed=self.committed,
            with_history=not (withheld or origin.layout.withheld),
            own_rules=origin.ignore_rules,
        )

    def _clear_above(self) -> None:
        """Leave nothing but the way down from the repository's top to the workspace."""
        remove(self.folder / ("tree" if self.prefix else "top"))
        folder = self.top
        for name in self.prefix.split("/")[:-1]:
            with suppress(FileNotFoundError):
                for entry in list(folder.iterdir()):
                    if entry.name != name or entry.is_symlink():
                        remove(entry)
            folder /= name
        self.path.mkdir(parents=True, exist_ok=True)

    def _strays(self, empty_folders: Sequence[str]) -> list[str]:
        known = _indexed(self._git())
        folders = folders_of(known).union(empty_folders)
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

    def _git(self) -> Git:
        self.path.chmod(0o755)
        return self.store.at(self.path, self.folder / "index")

    def _scan(self, prefix: str) -> list[os.DirEntry[str]]:
        folder = f"{self.path}/{prefix}"
        if os.stat(folder).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder, 0o755)
        with os.scandir(folder) as entries:
            return list(entries)

    def _scan_live(self, prefix: str) -> list[os.DirEntry[str]]:
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            os.scandir(f"{self.path}/{prefix}") as entries,
        ):
            return list(entries)
        return []

    def _check_and_make_readable(self, changed: list[str], new: list[str]) -> None:
        """Raise LimitExceeded for an oversized change, and make its files readable for Git."""
        size = _ChangeSize(new)
        for path in changed:
            status = os.lstat(self.path / path)
            if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
                os.chmod(self.path / path, status.st_mode | stat.S_IRUSR)
            size.add(path, status.st_size)


class _ChangeSize:
    """Raises LimitExceeded as soon as a change is too large."""

    def __init__(self, new: Collection[str]) -> None:
        if len(new) > limits.CHANGE_FILE_COUNT:
            raise LimitExceeded(f"The change adds over {limits.CHANGE_FILE_COUNT:,} files.")
        self._new, self._added = set(new), 0

    def add(self, path: str, size: int) -> None:
        self._added += size if path in self._new else 0
        if size > limits.FILE:
            raise LimitExceeded(f"{printable(path)} is over {limits.spell(limits.FILE)}.")
        if self._added > limits.CHANGE:
            raise LimitExceeded(f"The change adds over {limits.spell(limits.CHANGE)}.")


@contextmanager
def borrow(
    store: Store, cache: Path, workspace: Path, role: str, tree: str, origin: Origin | None = None
) -> Iterator[Copy]:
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
        copy = Copy(store, folder, origin, committed=role == "verify")
        stack.callback(remove, copy.scratch)
        copy.reset(tree)
        try:
            yield copy
        except DiskFull:
            copy.discard()
            raise


def _indexed(git: Git) -> dict[str, str]:
    staged = (line.partition("\t") for line in git.names("ls-files", "-z", "--stage"))
    return {path: head[:6] for head, _, path in staged}


def _walk(scan: Callable[[str], list[os.DirEntry[str]]], skip: Collection[str]) -> Iterator[str]:
    """Yield every file and link. Git's listing would stop at a nested repository."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        for entry in scan(prefix):
            path = prefix + entry.name
            if path in skip or entry.name.lower() == ".git":
                continue
            if len(path) > LONGEST_PATH // 4 and len(os.fsencode(path)) > LONGEST_PATH:
                raise LimitExceeded(f"A path is over {LONGEST_PATH} bytes: {printable(path[:80])}…")
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{path}/")
            elif entry.is_symlink() or entry.is_file():
                yield path

"""Isolated copies of a workspace. They are reused, so a warm start writes only what changed."""

import itertools
import os
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from relay import __version__
from relay.base import limits
from relay.base.errors import DiskFull, LimitExceeded
from relay.base.files import locked, printable, remove
from relay.contracts.spec import Origin
from relay.workspace import (
    changes,
    copy_files,
    copy_repository,
    ignore_rules,
    layouts,
    linked_blobs,
    live_files,
    moves,
    stamps,
)
from relay.workspace.copy_files import Found, Record
from relay.workspace.git import Git, GitFailed, Store, record
from relay.workspace.hidden import HiddenTests
from relay.workspace.snapshot import workspace_key

LONGEST_PATH = 1024
RECORD = "record"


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
        except (GitFailed, OSError, EOFError, TypeError, ValueError):  # a cache, perhaps wrecked
            self.discard()
            self._resynchronise(tree, clean=True)

    def discard(self) -> None:
        """Give the copy's space back. Only `reset` makes it usable again."""
        for name in ("top", "tree", "scratch", RECORD, "index", "git-indexes", "blobs"):
            remove(self.folder / name)

    def restore(self, tree: str) -> None:
        """Restore the files of `tree` and the repository, and leave untracked files alone."""
        self._resynchronise(tree, clean=False)

    def capture(self, base: str, own_rules: Sequence[str], skip: Collection[str]) -> str:
        """Store the copy's files as a tree, without new files that `base` or `own_rules` ignore."""
        written = self._record()
        edited, gone = _compare(written, _walk(self._scan, skip))
        new = [path for path in edited if path not in written.files]
        ignored = self._ignored(base, own_rules, self.path, edited, new)
        changed = [path for path in edited if path not in ignored]
        self._check_and_make_readable(changed, new=[path for path in new if path not in ignored])
        before = self._as_written(written)
        if not (changed or gone):
            return before
        with self._with_index_of(written) as git:
            tree = record(git, changed, gone)
        if gone and ignored:
            return moves.into_ignored(self.store, before, tree, self.path, ignored)
        return tree

    def capture_live(self, base: str, own_rules: Sequence[str], skip: Collection[str]) -> str:
        """As `capture`, while an agent is at work. This changes nothing, and follows no link."""
        written = self._record()
        present, gone = _compare(written, _walk(self._scan_live, skip))
        edited, new = sorted({*present, *gone}), [p for p in present if p not in written.files]
        if not edited:
            return self._as_written(written)
        with self.store.scratch() as rules:
            live_files.copy_rules(self.top, self.prefix, edited, rules.cwd)
            ignored = self._ignored(base, own_rules, rules.cwd, edited, new)
        changed = [path for path in edited if path not in ignored]
        size = _ChangeSize([path for path in new if path not in ignored])
        found = live_files.changes_of(self.store, self.top, self.prefix, changed, size.add)
        return changes.applied(self.store, self._as_written(written), found)

    def tracked(self) -> list[str]:
        """The files of the tree that the copy was last made from."""
        return list(self._record().files)

    def untracked(self) -> list[str]:
        """The files and folders that are new in the copy, without those folders' contents."""
        found = copy_files.inspect(self.path, self._record(), trusting=True)
        return [path for path in found.others if path.rpartition("/")[2] != ".git"]

    @cached_property
    def _manifest(self) -> layouts.Manifest:
        layout = self.origin and self.origin.layout
        return layouts.read(self.store, layout.tree if layout else None)

    def _record(self) -> Record:
        return Record.read(self.folder / RECORD)

    def _index_of(self, tree: str) -> Path:
        """An index of the tree. It knows no file's status, so Git reads each that it is given."""
        if not (index := self.folder / "index" / tree).exists():
            remove(index.parent)
            index.parent.mkdir()
            self.store.at(self.path, index).run("read-tree", tree)
        return index

    @contextmanager
    def _with_index_of(self, written: Record) -> Iterator[Git]:
        with self.store.scratch(self.path) as git:
            shutil.copyfile(self._index_of(written.tree), git.variables["GIT_INDEX_FILE"])
            yield git

    def _as_written(self, written: Record) -> str:
        """A tree that no workflow names, as one without hidden tests, may have been pruned."""
        if self.store.has(written.tree):
            return written.tree
        with self._with_index_of(written) as git:
            return git.text("write-tree")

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
        self._clear_above()
        earlier = self._record() if (self.folder / RECORD).exists() else Record()
        found = copy_files.inspect(self.path, earlier)
        name = self._name_of_view(tree)
        if name == earlier.view and _is_whole(earlier, found) and not (clean and earlier.changed):
            for path in found.others if clean else ():
                if str(self.path / path) not in earlier.git_files:
                    remove(self.path / path)
            return
        with linked_blobs.relinking(self.store, self.folder / "blobs") as blobs:
            for path in found.others if clean else ():
                remove(self.path / path)
            copy_repository.remove_all(self.top, self.prefix, self._manifest)
            now, index = time.time_ns() if clean else earlier.at, self._index_of(tree)
            made = copy_files.update(
                self.store, self.path, index, earlier, found, tree, self._manifest, now
            )
            if self.origin and self.origin.layout:
                written = {p: s for p, s in made.files.items() if s != earlier.files.get(p)}
                view, indexes = self._view(self.origin, tree, written), self.folder / "git-indexes"
                for folder in copy_repository.create_all(
                    self.store, self.top, self.prefix, indexes, view, blobs
                ):
                    made.git_files |= stamps.below(folder)
        made.view = name
        made.write(self.folder / RECORD)

    def _name_of_view(self, tree: str) -> str:
        origin = self.origin
        given = origin and (origin.tree, origin.layout, origin.hidden_tree, origin.ignore_rules)
        return ascii((__version__, str(self.path), tree, self.committed, given))

    def _view(
        self, origin: Origin, tree: str, written: dict[str, stamps.Stamp]
    ) -> copy_repository.View:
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
            written=written,
        )

    def _clear_above(self) -> None:
        """Leave only the repository's `.git`, and the way down from there to the workspace."""
        remove(self.folder / ("tree" if self.prefix else "top"))
        folder = self.top
        for name in self.prefix.split("/")[:-1]:
            with suppress(FileNotFoundError):
                for entry in list(folder.iterdir()):
                    is_kept = entry.name == name or entry == self.top / ".git"
                    if not is_kept or entry.is_symlink():
                        remove(entry)
            folder /= name
        self.path.mkdir(parents=True, exist_ok=True)

    def _scan(self, prefix: str) -> Iterable[os.DirEntry[str]]:
        return copy_files.entries(f"{self.path}/{prefix}")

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


def _is_whole(written: Record, found: Found) -> bool:
    """Whether nothing that was written has been touched, though files may have been added."""
    return (
        len(found.intact) == len(written.files)
        and found.folders == written.folders
        and all(stamps.at(path) == stamp for path, stamp in written.git_files.items())
    )


def _compare(
    written: Record, present: Iterable[tuple[str, os.DirEntry[str]]]
) -> tuple[list[str], list[str]]:
    """The files that are new or were touched, and those that are gone."""
    edited, unseen = [], dict(written.files)
    for path, entry in present:
        try:
            stamp = unseen.pop(path, None)
            is_intact = stamp and stamp == stamps.of(entry.stat(follow_symlinks=False))
        except OSError:  # an agent that is at work has just removed it
            is_intact = False
        if not is_intact:
            edited.append(path)
    return edited, list(unseen)


def _walk(
    scan: Callable[[str], Iterable[os.DirEntry[str]]], skip: Collection[str]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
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
                yield path, entry

"""Writes a tree's files into a copy, and knows afterwards which of them have been touched."""

import marshal
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from relay.base.files import remove
from relay.workspace import stamps
from relay.workspace.git import ABSENT, EMPTY_TREE, SUBMODULE, Store, folders_of, joined
from relay.workspace.layouts import Manifest
from relay.workspace.stamps import Stamp
from relay.workspace.times import Times
from relay.workspace.working_tree import blocker

WORKERS = max((os.cpu_count() or 1) // 2, 1)
"""An agent's copy and that of the checks are written at the same time."""


@dataclass
class Record:
    """What was written into a copy. It stays true whatever happens there, even a crash."""

    tree: str = EMPTY_TREE
    files: dict[str, Stamp] = field(default_factory=dict)
    submodules: list[str] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)
    times: list[str] = field(default_factory=list)
    """The parts of the layout's times that the files have."""
    changed: list[str] = field(default_factory=list)
    """The files that have the time `at` in place of the snapshot's."""
    at: int = 0
    view: str = ""
    """Names all that the copy was made from."""
    git_files: dict[str, Stamp] = field(default_factory=dict)
    """All that its repositories consist of, by absolute path."""

    @classmethod
    def read(cls, file: Path) -> "Record":
        return cls(**marshal.loads(file.read_bytes()))

    def write(self, file: Path) -> None:
        file.unlink(missing_ok=True)
        stamps.settle(file, self.files, self.git_files)
        file.write_bytes(marshal.dumps(vars(self)))  # JSON takes several times as long to read


@dataclass
class Found:
    """A copy against its record. No link leads to any of these paths."""

    intact: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    others: list[str] = field(default_factory=list)
    """What was touched or added, without the contents of folders."""


def entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """Those of a folder, even if a command has taken away its permissions."""
    if os.stat(folder).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(folder, 0o755)
    descriptor = os.open(folder, os.O_RDONLY)  # with it, each `stat` has no path to resolve
    try:
        yield from list(os.scandir(descriptor))
    finally:
        os.close(descriptor)


def inspect(root: Path, record: Record, *, trusting: bool = False) -> Found:
    """With `trusting`, a file counts as intact if there is one of its name."""
    found, pending = Found(), [""]
    for prefix in pending:
        found.folders.add(prefix[:-1])
        for entry in entries(f"{root}/{prefix}"):
            stamp = record.files.get(path := prefix + entry.name)
            if entry.is_dir(follow_symlinks=False):
                if path in record.folders:
                    pending.append(f"{path}/")
                else:
                    found.others.append(path)
            elif stamp and (trusting or stamp == stamps.of(entry.stat(follow_symlinks=False))):
                found.intact.add(path)
            else:
                found.others.append(path)
    return found


def update(
    store: Store,
    root: Path,
    index: Path,
    earlier: Record,
    found: Found,
    tree: str,
    manifest: Manifest,
    now: int,
) -> Record:
    """Give the copy the files of `tree`, which `index` has, and the empty folders."""
    modes = store.difference(earlier.tree, tree)
    files = {path: earlier.files[path] for path in found.intact.difference(modes)}
    stale = [path for path in earlier.files if path not in files and path not in modes]
    stale += [path for path, mode in modes.items() if mode not in (ABSENT, SUBMODULE)]
    submodules = [path for path in earlier.submodules if path not in modes]
    submodules += [path for path, mode in modes.items() if mode == SUBMODULE]
    empty = [*submodules, *manifest.empty_folders]
    folders = folders_of([*files, *stale, *(f"{folder}/" for folder in empty)])

    for path in (*found.intact.intersection(modes), *earlier.files.keys() & found.others):
        remove(root / path)
    for folder in sorted(found.folders - folders, reverse=True):
        with suppress(OSError):  # it holds untracked files
            (root / folder).rmdir()
    if stale:
        git = store.at(root, index).with_options(f"checkout.workers={WORKERS}")
        git.run("checkout-index", "--force", "-z", "--stdin", stdin=joined(stale))
    for folder in sorted(set(empty) - found.folders):
        if not (blocker(root, folder) or os.path.lexists(root / folder)):
            (root / folder).mkdir(parents=True)

    files |= dict.fromkeys(stale, stamps.UNKNOWN)
    changed = store.differing(manifest.snapshot, tree) if manifest.snapshot else []
    wanted = Times(store, manifest.times).of({*stale, *earlier.changed} - {*changed}, earlier.times)
    _set_times(root, files, wanted | dict.fromkeys(changed, now))
    return Record(tree, files, submodules, folders, manifest.times, changed, now)


def _set_times(root: Path, files: dict[str, Stamp], times: dict[str, int]) -> None:
    """Make `make` decide as in the working tree, and bring the stamps in `files` up to date."""
    # Where case is ignored, a link of the tree can have taken the place of a folder.
    is_real = cache(lambda folder: not blocker(root, f"{folder}/any" if folder else "any"))
    for path, stamp in files.items():
        time = times.get(path)
        is_wrong = time is not None and (stamp is stamps.UNKNOWN or stamp[stamps.MTIME] != time)
        if (is_wrong or stamp is stamps.UNKNOWN) and is_real(path.rpartition("/")[0]):
            with suppress(FileNotFoundError):
                if time is not None:
                    os.utime(f"{root}/{path}", ns=(time, time), follow_symlinks=False)
                files[path] = stamps.of(os.lstat(f"{root}/{path}"))

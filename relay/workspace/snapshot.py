"""Takes snapshots: stores a working tree, byte for byte, as a Git tree."""

import hashlib
import marshal
import os
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from relay.base import limits
from relay.base.errors import LimitExceeded, Refused
from relay.base.files import locked, printable, write_atomically
from relay.workspace import names, reuse, sharing, stamps
from relay.workspace.git import Git, GitFailed, Store, folders_of, record, repository

SETTLED_NANOSECONDS = 3 * 10**9
"""An edit this long after another gets a later time, even on FAT."""


@dataclass
class Survey:
    """What a snapshot will hold, found without reading a file or storing anything."""

    root: Path
    files: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    ignore_rules: list[str] = field(default_factory=list)
    """Relay's own, which outrank Git's."""
    times: dict[str, int] = field(default_factory=dict)
    """When each file was last changed, in nanoseconds."""
    repositories: dict[str, Git] = field(default_factory=dict)
    """The workspace's own under "", and each one inside it under its path and a slash."""
    skipped: list[str] = field(default_factory=list)
    digest: str | None = None
    """Differs once any file has been touched. None if one was touched too lately to tell."""
    settled: int = 0
    """Whatever is touched once the survey has begun gets a ctime of at least this."""

    @cached_property
    def folders(self) -> set[str]:
        return folders_of(self.files)


def survey(store: Store, root: Path, share: Sequence[str], skip: Sequence[Path]) -> Survey:
    found = Survey(root, ignore_rules=sharing.ignore_rules(share))
    found.skipped = [str(path.relative_to(root)) for path in skip if path.is_relative_to(root)]
    skipped = tuple(f"{path}/" for path in found.skipped)
    size, top, stamped = 0, str(root), list[stamps.Stamp]()
    is_real = cache(lambda folder: os.path.realpath(full := f"{top}/{folder}") == full.rstrip("/"))
    found.settled = time.time_ns() - SETTLED_NANOSECONDS
    for path, tracked in _listed(store, found, ""):
        if path.startswith(skipped):
            continue
        try:
            status = os.lstat(f"{top}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        if not (is_file and is_real(path.rpartition("/")[0])):
            continue
        if not tracked and names.is_credential(path):
            found.left_out.append(printable(path))
            continue
        found.files.append(path)
        found.times[path] = status.st_mtime_ns
        stamped.append(stamps.of(status))
        size += status.st_size
        _check_limits(path, status.st_size, size, len(found.files))
    found.shared = sharing.find(root, found.files, share, skip)
    if all(stamp[stamps.CTIME] < found.settled for stamp in stamped):
        repeatable = 2  # later versions of the format depend on reference counts
        found.digest = hashlib.sha256(marshal.dumps((found.files, stamped), repeatable)).hexdigest()
    return found


def take(store: Store, found: Survey) -> tuple[str, str | None]:
    """Store the snapshot. Returns its tree, and the previous snapshot of the same folder."""
    folder = state_folder(store, found.root)
    with locked(folder / "lock"):
        last, seen = folder / "last", folder / "seen"
        previous = last.read_text() if last.exists() else None
        is_untouched = seen.exists() and seen.read_text() == f"{found.digest} {previous}"
        if previous and found.digest and is_untouched and store.has(previous):
            last.touch()
            return previous, previous
        git = store.at(found.root, folder / "index")
        indexed = set(git.names("ls-files", "-z"))
        _seed(store, found, [path for path in found.files if path not in indexed])
        tree = record(git, found.files, indexed.difference(found.files))
        last.write_text(tree)
        if found.digest and _folders_are_settled(found):
            seen.write_text(f"{found.digest} {tree}")
    return tree, previous


def _folders_are_settled(found: Survey) -> bool:
    """A folder that was moved away while its files were read, and back, leaves the same digest."""
    stamped = (stamps.at(f"{found.root}/{folder}") for folder in found.folders)
    return all(stamp and stamp[stamps.CTIME] < found.settled for stamp in stamped)


def _seed(store: Store, found: Survey, new: list[str]) -> None:
    for top, git in found.repositories.items():
        reuse.seed(store, git, {path.removeprefix(top) for path in new if path.startswith(top)})


def state_folder(store: Store, root: Path) -> Path:
    """Where the store keeps what makes a workspace's next snapshot quick."""
    (folder := store.path / "workspaces" / workspace_key(root)).mkdir(parents=True, exist_ok=True)
    return folder


def remember(file: Path, tree: str) -> None:
    """Name a tree in a file of a state folder."""
    with locked(file.with_name("lock")):
        if not (file.exists() and file.read_text() == tree):
            write_atomically(file, tree.encode())


def workspace_key(root: Path) -> str:
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:16]


def repository_at(folder: Path) -> Git | None:
    """The repository that contains `folder`. None if there is none, or it ignores the folder."""
    if not any(os.path.lexists(above / ".git") for above in (folder, *folder.parents)):
        return None
    git = repository(folder)
    try:
        below_top = git.place.prefix
    except GitFailed as error:
        if "not a git repository" in str(error):
            return None
        raise Refused(str(error)) from None
    return None if below_top and git.run("check-ignore", ".", allow=(0, 1)) else git


def _listed(store: Store, found: Survey, prefix: str) -> Iterator[tuple[str, bool]]:
    """Yield each file and whether it is tracked, including those of nested repositories."""
    folder, excludes = found.root / prefix, (f"--exclude={rule}" for rule in found.ignore_rules)
    others = ("ls-files", "-z", "--others", "--exclude-standard", *excludes)
    if git := repository_at(folder):
        found.repositories[prefix] = git
        staged = [line.partition("\t") for line in git.names("ls-files", "-z", "--stage")]
        tracked = dict.fromkeys(
            f"{p}/" if head.startswith("160000") else p for head, _, p in staged
        )
        untracked = git.names(*others)
    else:
        with store.scratch(folder) as empty:
            tracked, untracked = {}, empty.names(*others)
    for path in (*tracked, *untracked):
        if not path.endswith("/"):
            yield prefix + path, path in tracked
        elif os.path.lexists(folder / path / ".git") and not (folder / path).is_symlink():
            yield from _listed(store, found, prefix + path)


def _check_limits(path: str, size: int, total: int, count: int) -> None:
    if size > limits.FILE:
        problem = f"{printable(path)} is over the limit of {limits.spell(limits.FILE)} a file"
    elif total > limits.SNAPSHOT:
        problem = f"The workspace is over the limit of {limits.spell(limits.SNAPSHOT)}"
    elif count > limits.SNAPSHOT_FILE_COUNT:
        problem = f"The workspace is over the limit of {limits.SNAPSHOT_FILE_COUNT:,} files"
    else:
        return
    raise LimitExceeded(
        f"{problem}. Untrack and ignore large files; `share` in relay.toml can lend them."
    )

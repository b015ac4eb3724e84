"""Writes a change into a working tree: all of it or none, and forward after a crash."""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from relay.contracts.values import listing
from relay.errors import Conflict
from relay.files import locked, printable, replacing
from relay.home import Home
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import EXECUTABLE, FILE, LINK, Entry, Store
from relay.workspace.snapshot import workspace_key

OBSTACLE = Entry("other", "")


@contextmanager
def exclusive(home: Home, root: Path) -> Iterator[None]:
    """Only one delivery at a time writes to a workspace, and no snapshot sees half of one."""
    with locked(home.machine / f"workspace-{workspace_key(root)}.lock"):
        yield


def journal_of(home: Home, root: Path, name: str) -> Path:
    """Lists the paths already written. Delete it once the delivery has been recorded."""
    return home.machine / f"journal-{workspace_key(root)}-{name}"


def apply(store: Store, root: Path, changes: Sequence[Change], journal: Path) -> None:
    """Raises Conflict, writing nothing, if a file is neither as it was nor as it should become."""
    begun = set(os.fsdecode(journal.read_bytes()).split("\0")[:-1]) if journal.exists() else set()
    found = {change.path: standing(root, change.path) for change in changes}
    # A file that was written before a crash, and edited since, has been delivered.
    pending = [
        change
        for change in changes
        if found[change.path] != change.new
        and (change.path not in begun or found[change.path] == change.old)
    ]
    earlier = sorted(map(printable, begun.difference(change.path for change in pending)))
    written = (
        f"Only this was written, before a crash: {listing(earlier)}."
        if earlier
        else "Nothing was written."
    )
    leaving = {change.path for change in changes if change.new == NO_ENTRY}
    if edited := [printable(c.path) for c in pending if not _untouched(root, c, leaving)]:
        raise Conflict(
            f"{written} These have changed in the workspace since the task began: "
            f"{listing(edited)}. `relay apply --merge` keeps your edits to a text file. "
            "Put anything else back as it was."
        )
    done: list[Change] = []
    try:
        with journal.open("ab", buffering=0) as log:
            for change in sorted(pending, key=lambda change: change.new != NO_ENTRY):
                _put(store, root, change.path, change.new)
                done.append(change)
                log.write(os.fsencode(change.path) + b"\0")
    except OSError as error:
        raise Conflict(f"{_undo(store, root, done) or written} Writing failed: {error}.") from None


def _undo(store: Store, root: Path, done: list[Change]) -> str | None:
    """Put back what was written. If that fails too, say what is left."""
    with suppress(OSError):
        while done:
            _put(store, root, done[-1].path, done[-1].old)
            done.pop()
    return f"Only this was written: {listing([printable(c.path) for c in done])}." if done else None


def _put(store: Store, root: Path, path: str, entry: Entry) -> None:
    _delete(root, path) if entry == NO_ENTRY else _write(store, root / path, entry)


def standing(root: Path, path: str) -> Entry:
    """What is at `path`, in Git's terms. A folder there, or a non-folder above, is no entry."""
    file = root / path
    if _blocker(root, path) or not os.path.lexists(file):
        return NO_ENTRY
    mode = file.lstat().st_mode
    if stat.S_ISLNK(mode):
        kind, data = LINK, os.fsencode(os.readlink(file))
    elif stat.S_ISREG(mode):
        kind, data = EXECUTABLE if mode & stat.S_IXUSR else FILE, file.read_bytes()
    else:
        return NO_ENTRY if stat.S_ISDIR(mode) else OBSTACLE
    return Entry(kind, hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest())


def _untouched(root: Path, change: Change, leaving: set[str]) -> bool:
    if standing(root, change.path) != change.old:
        return False
    if blocker := _blocker(root, change.path):
        return blocker in leaving
    place = root / change.path
    inside = place.rglob("*") if place.is_dir() and not place.is_symlink() else ()
    files = (path for path in inside if path.is_symlink() or not path.is_dir())
    return all(str(file.relative_to(root)) in leaving for file in files)


def _blocker(root: Path, path: str) -> str | None:
    """A file or link where `path` needs a folder."""
    for above in reversed(Path(path).parents[:-1]):
        if (root / above).is_symlink() or ((root / above).exists() and not (root / above).is_dir()):
            return str(above)
    return None


def _delete(root: Path, path: str) -> None:
    (root / path).unlink()
    with suppress(OSError):  # stops at the first folder that holds something else
        for above in Path(path).parents[:-1]:
            (root / above).rmdir()


def _write(store: Store, file: Path, entry: Entry) -> None:
    data = store.read(entry.blob)
    if file.is_dir() and not file.is_symlink():
        for folder in sorted([file, *file.rglob("*")], reverse=True):
            folder.rmdir()
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as draft:
        if entry.mode == LINK:
            draft.symlink_to(os.fsdecode(data))
            return
        draft.touch(exist_ok=False)
        # A file keeps its permissions, but for the one bit that Git knows.
        mode = stat.S_IMODE(
            (file if file.is_file() and not file.is_symlink() else draft).stat().st_mode
        )
        draft.chmod(0o600)
        draft.write_bytes(data)
        draft.chmod(mode | (mode & 0o444) >> 2 if entry.mode == EXECUTABLE else mode & ~0o111)

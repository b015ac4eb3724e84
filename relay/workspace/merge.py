"""Three-way merges of trees."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from relay.base.errors import Conflict
from relay.base.files import printable
from relay.contracts.values import listing
from relay.workspace import changes
from relay.workspace.changes import EMPTY_BLOB, NO_ENTRY, Change
from relay.workspace.git import EXECUTABLE, FILE, Entry, GitFailed, Store, folders_of

CONFLICT_COUNTS = tuple(range(128))  # what merge-file exits with
Labels = tuple[str, str]
"""What conflict markers call our side and theirs."""
LANDING: Labels = ("landed meanwhile", "this task")


@dataclass(frozen=True)
class Merged:
    tree: str
    marked: list[str]
    """The files that got conflict markers."""
    unmerged: list[str]
    """The paths that keep our version: binary, deleted on one side, or a file against a folder."""

    @property
    def conflicts(self) -> list[str]:
        return sorted((*self.marked, *self.unmerged))


def merge(store: Store, base: str, ours: str, theirs: str) -> str:
    """Apply the changes from `base` to `theirs` to `ours`. Raises Conflict if they clash."""
    merged = three_way(store, base, ours, theirs)
    if merged.conflicts:
        raise Conflict(listing([printable(path) for path in merged.conflicts], 10))
    return merged.tree


def three_way(store: Store, base: str, ours: str, theirs: str, labels: Labels = LANDING) -> Merged:
    """Apply the changes from `base` to `theirs` to `ours`, as far as they go."""
    if ours == base:
        return Merged(theirs, [], [])
    entries, merged, marked, unmerged = store.entries(ours), dict[str, Change](), [], []
    for change in changes.between(store, base, theirs):
        own = entries.get(change.path, NO_ENTRY)
        entry = change.new if own in (change.old, change.new) else _merge_file(store, change, own)
        if entry is None and (entry := _merge_file(store, change, own, labels)):
            marked.append(change.path)
        if entry:
            merged[change.path] = Change(change.path, own, entry)
        else:
            unmerged.append(change.path)
    entries |= {path: change.new for path, change in merged.items()}
    files = {path for path, entry in entries.items() if entry != NO_ENTRY}
    both = files & folders_of(files)
    unmerged += [p for p in merged if p in files and not both.isdisjoint((p, *folders_above(p)))]
    kept = [merged[path] for path in merged.keys() - unmerged]
    return Merged(changes.applied(store, ours, kept), marked, unmerged)


def folders_above(path: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(path).parents[:-1]]


def share_an_edit(store: Store, one: Change, other: Change) -> bool:
    """Whether two changes to one file remove and add the same lines somewhere.

    A merge makes such an edit once. That is wrong if each side meant it to count, as when both
    add one to a number. If both start from the same version, the place must be the same too.
    """
    if not _are_files(one.new, other.new) or one.new.blob in (EMPTY_BLOB, one.old.blob):
        return False
    if one.new.blob == other.new.blob:
        return True
    if not _are_files(one.old, other.old):
        return False
    ours, theirs = (_hunks(store, each, placed=one.old == other.old) for each in (one, other))
    return not ours.isdisjoint(theirs)


def with_markers(store: Store, base: str, tree: str, labels: Labels = LANDING) -> tuple[str, ...]:
    """The changed files that hold a conflict marker with one of these labels."""
    marker = f"^(<{{7}} {labels[0]}|>{{7}} {labels[1]})"
    found = store.git.names("grep", "-lzE", marker, tree, allow=(0, 1))
    paths = {name.partition(":")[2] for name in found}
    return tuple(printable(c.path) for c in changes.between(store, base, tree) if c.path in paths)


def _hunks(store: Store, change: Change, *, placed: bool) -> set[tuple[bytes, bytes]]:
    """The lines of each hunk and, if `placed`, the range of the old file that it replaces."""
    diff = store.git.run("diff", "--unified=0", change.old.blob, change.new.blob)
    hunks = re.findall(rb"^@@ (-\S+).*\n((?:[-+\\].*\n)*)", diff, re.MULTILINE)
    return {(place if placed else b"", lines) for place, lines in hunks}


def _are_files(*entries: Entry) -> bool:
    return all(entry.mode in (FILE, EXECUTABLE) for entry in entries)


def _merge_file(
    store: Store, change: Change, own: Entry, labels: Labels | None = None
) -> Entry | None:
    """Merge `change` with the version `own`.

    Returns None if they are not text files, or if they conflict and there are no `labels`.
    """
    both_add = change.old == NO_ENTRY
    if not (_are_files(own, change.new) and (both_add or _are_files(change.old))):
        return None
    mode = change.new.mode if own.mode == change.old.mode else own.mode
    ours, theirs = labels or LANDING
    with store.scratch() as git:
        for name, entry in {"ours": own, "base": change.old, "theirs": change.new}.items():
            (git.cwd / name).write_bytes(b"" if entry == NO_ENTRY else store.read(entry.blob))
        names = ("-L", ours, "-L", "base", "-L", theirs, "ours", "base", "theirs")
        try:
            git.run("merge-file", "--quiet", *names, allow=CONFLICT_COUNTS if labels else (0,))
        except GitFailed:  # the same lines, or no text
            return None
        return Entry(mode, git.text("hash-object", "-w", "--no-filters", "ours"))

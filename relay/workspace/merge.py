"""Merges two lines of work on one tree. It never guesses: what is not plain is a conflict."""

from pathlib import PurePosixPath

from relay.contracts.values import listing
from relay.errors import Conflict
from relay.files import printable
from relay.workspace import changes
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import EXECUTABLE, FILE, Entry, GitFailed, Store


def merge(store: Store, base: str, ours: str, theirs: str) -> str:
    """`ours`, with the changes from `base` to `theirs`."""
    if ours == base:
        return theirs
    entries, merged, clashing = store.entries(ours), [], []
    for change in changes.between(store, base, theirs):
        own = entries.get(change.path, NO_ENTRY)
        if entry := change.new if own in (change.old, change.new) else _blend(store, change, own):
            merged.append(Change(change.path, own, entry))
        else:
            clashing.append(change.path)
    entries |= {change.path: change.new for change in merged}
    files = {path for path, entry in entries.items() if entry != NO_ENTRY}
    clashing += files & {str(folder) for path in files for folder in PurePosixPath(path).parents}
    if clashing:
        raise Conflict(listing([printable(path) for path in sorted(clashing)], 10))
    return changes.applied(store, ours, merged)


def _blend(store: Store, change: Change, own: Entry) -> Entry | None:
    """Both sides have edited the file, which is fine if they kept to different lines."""
    versions = {"ours": own, "base": change.old, "theirs": change.new}
    if any(entry.mode not in (FILE, EXECUTABLE) for entry in versions.values()):
        return None
    mode = change.new.mode if own.mode == change.old.mode else own.mode
    with store.scratch() as git:
        for name, entry in versions.items():
            (git.cwd / name).write_bytes(store.read(entry.blob))
        try:
            git.run("merge-file", "--quiet", *versions)
        except GitFailed:  # the same lines, or no text
            return None
        return Entry(mode, git.text("hash-object", "-w", "--no-filters", "ours"))

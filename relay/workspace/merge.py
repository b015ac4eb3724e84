"""Three-way merges of trees, and of a change with the user's edits."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from relay.base.errors import Conflict
from relay.base.files import printable
from relay.contracts.values import listing
from relay.workspace import changes
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import EXECUTABLE, FILE, Entry, GitFailed, Store
from relay.workspace.working_tree import entry_in_tree

STORE = ("hash-object", "-w", "--no-filters")
CONFLICT_COUNTS = tuple(range(128))  # what merge-file exits with
LANDING = ("landed meanwhile", "this task")


def merge(store: Store, base: str, ours: str, theirs: str) -> str:
    """Apply the changes from `base` to `theirs` to `ours`. Raises Conflict if they clash."""
    if ours == base:
        return theirs
    entries, merged, clashing = store.entries(ours), [], []
    for change in changes.between(store, base, theirs):
        own = entries.get(change.path, NO_ENTRY)
        if (
            entry := change.new
            if own in (change.old, change.new)
            else _merge_file(store, change, own)
        ):
            merged.append(Change(change.path, own, entry))
        else:
            clashing.append(change.path)
    entries |= {change.path: change.new for change in merged}
    files = {path for path, entry in entries.items() if entry != NO_ENTRY}
    clashing += files & {str(folder) for path in files for folder in PurePosixPath(path).parents}
    if clashing:
        raise Conflict(listing([printable(path) for path in sorted(clashing)], 10))
    return changes.applied(store, ours, merged)


def with_markers(store: Store, base: str, tree: str) -> tuple[str, ...]:
    """The changed files that hold a marker with one of the `LANDING` labels."""
    marker = f"^(<{{7}} {LANDING[0]}|>{{7}} {LANDING[1]})"
    found = store.git.names("grep", "-lzE", marker, tree, allow=(0, 1))
    paths = {name.partition(":")[2] for name in found}
    return tuple(printable(c.path) for c in changes.between(store, base, tree) if c.path in paths)


def with_edits(
    store: Store, root: Path, wanted: Sequence[Change]
) -> tuple[list[Change], list[str]]:
    """The changes, redone on top of the user's edits, and the paths that got conflict markers.

    Each starts from the very bytes that were merged, so that `apply` notices a later save.
    """
    merged, marked = [], []
    for change in wanted:
        own = entry_in_tree(root, change.path)
        if own in (change.old, change.new) or not _are_files(own, change.old, change.new):
            merged.append(change)
            continue
        data = (root / change.path).read_bytes()
        own = Entry(own.mode, store.git.run(*STORE, "--stdin", stdin=data).decode().strip())
        clean = _merge_file(store, change, own)
        entry = clean or _merge_file(store, change, own, markers=True)
        merged.append(Change(change.path, own, entry) if entry else change)
        marked += [] if clean else [printable(change.path)]
    return merged, marked


def _are_files(*entries: Entry) -> bool:
    return all(entry.mode in (FILE, EXECUTABLE) for entry in entries)


def _merge_file(store: Store, change: Change, own: Entry, *, markers: bool = False) -> Entry | None:
    """Merge `change` with the version `own`.

    Returns None if they are not text files, or if they conflict and `markers` is not set.
    """
    versions = {"yours": own, "base": change.old, "relay": change.new}
    if not _are_files(*versions.values()):
        return None
    mode = change.new.mode if own.mode == change.old.mode else own.mode
    with store.scratch() as git:
        for name, entry in versions.items():
            (git.cwd / name).write_bytes(store.read(entry.blob))
        try:
            git.run("merge-file", "--quiet", *versions, allow=CONFLICT_COUNTS if markers else (0,))
        except GitFailed:  # the same lines, or no text
            return None
        return Entry(mode, git.text(*STORE, "yours"))

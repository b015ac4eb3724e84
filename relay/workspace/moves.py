"""Finds files that were moved to ignored names, whose content would otherwise be lost."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from relay.base import limits
from relay.workspace import changes
from relay.workspace.changes import EMPTY_BLOB, NO_ENTRY
from relay.workspace.git import Store, lines, record


def into_ignored(store: Store, before: str, tree: str, copy: Path, ignored: Collection[str]) -> str:
    """Add to `tree` each `ignored` file of the copy that was moved there from `before`."""
    found = changes.between(store, before, tree)
    moved = {change.moved_from for change in found}
    lost = {c.path: c.old.blob for c in found if c.new == NO_ENTRY and c.path not in moved}
    if not (lost := {path: blob for path, blob in lost.items() if blob != EMPTY_BLOB}):
        return tree
    with store.scratch(copy) as git:
        git.run("read-tree", tree)
        with_them = record(git, list(_candidates(store, lost, copy, ignored)), ())
    targets = [c for c in changes.between(store, before, with_them) if c.moved_from in lost]
    return changes.applied(store, tree, [c for c in targets if c.path in ignored])


def _candidates(
    store: Store, lost: dict[str, str], copy: Path, ignored: Collection[str]
) -> Iterator[str]:
    """A build can leave far too many to compare, so those of the same size or name come first."""
    listed = store.git.text("cat-file", "--batch-check=%(objectsize)", stdin=lines(lost.values()))
    sizes, names = set(map(int, listed.split())), set(map(os.path.basename, lost))
    least, most = min(sizes) // 2, min(max(sizes) * 2, limits.FILE)  # Git pairs no others
    similar = [
        (size not in sizes, os.path.basename(path) not in names, size, path)
        for path in ignored
        if least <= (size := os.lstat(copy / path).st_size) <= most
        and (os.path.islink(copy / path) or os.access(copy / path, os.R_OK))
    ]
    total = 0
    for *_, size, path in sorted(similar)[: len(lost) + limits.MOVE_CANDIDATE_COUNT]:
        if (total := total + size) <= limits.CHANGE:
            yield path

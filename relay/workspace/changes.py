"""The difference between two trees, and the filter that keeps only what is in scope."""

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from relay.base.files import printable
from relay.contracts.result import Dropped
from relay.contracts.scopes import Boundary
from relay.workspace.git import ABSENT, LINK, SUBMODULE, Entry, Store, joined, split

EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
NO_ENTRY = Entry(ABSENT, "0" * 40)


@dataclass(frozen=True)
class Change:
    path: str
    old: Entry
    new: Entry
    moved_from: str | None = None


def between(store: Store, base: str, tree: str) -> list[Change]:
    """The changes from `base` to `tree`, one per path.

    A move is a deletion, and an addition with `moved_from`.
    """
    if base == tree:
        return []
    fields = iter(split(store.ask("diff-tree", "-r", "-z", "-M", "-l5000", base, tree)))
    changes = []
    for head in fields:
        old_mode, new_mode, old_blob, new_blob, status = head.removeprefix(":").split()
        old, new, path = Entry(old_mode, old_blob), Entry(new_mode, new_blob), next(fields)
        if status.startswith("R"):
            changes += [Change(path, old, NO_ENTRY), Change(next(fields), NO_ENTRY, new, path)]
        else:
            changes.append(Change(path, old, new))
    return sorted(changes, key=lambda change: change.path)


def patch(store: Store, base: str, tree: str) -> bytes:
    if base == tree:
        return b""
    return store.git.run("diff-tree", "-p", "-M", "--binary", "--full-index", base, tree)


def patched(store: Store, tree: str, data: bytes, *, reverse: bool = False) -> str:
    """The tree that a patch makes of `tree`. Raises GitFailed if it does not apply."""
    if not data:
        return tree
    with store.scratch() as git:
        git.run("read-tree", tree)
        git.run("apply", "--cached", "--whitespace=nowarn", *["--reverse"] * reverse, stdin=data)
        return git.text("write-tree")


def confine(
    store: Store, base: str, tree: str, boundary: Boundary, login_tokens: Collection[str] = ()
) -> tuple[str, list[Change], list[Dropped]]:
    """Drop the changes that `boundary` forbids, and those that hold one of `login_tokens`.

    Returns the resulting tree, the changes that were kept, and those that were dropped.
    """
    changes = between(store, base, tree)
    reasons = {c.path: reason for c in changes if (reason := boundary.objection(c.path))}
    if login_tokens:
        reasons |= dict.fromkeys(_holding(store, changes, login_tokens), "holds a login's token")
    ties = _tied_paths(changes)
    while True:  # dropping one link can change where another leads
        _drop_tied(reasons, ties)
        kept = [change for change in changes if change.path not in reasons]
        confined = applied(store, base, kept) if reasons else tree
        if not (escaping := _escaping_links(store, confined, kept)):
            break
        reasons |= dict.fromkeys(escaping, "links out of the workspace")
    dropped = [Dropped(path=printable(path), reason=why) for path, why in sorted(reasons.items())]
    return confined, kept, dropped


def carry(store: Store, base: str, tree: str, onto: str) -> str:
    """Apply the changes from `base` to `tree` to `onto`, skipping files that `onto` changed."""
    theirs, ours = between(store, base, onto), between(store, base, tree)
    left = {change.path: "has changed since" for change in theirs}
    _drop_tied(left, _tied_paths([*ours, *theirs]))
    return applied(store, onto, [change for change in ours if change.path not in left])


def _holding(store: Store, changes: list[Change], texts: Collection[str]) -> list[str]:
    """The changed paths whose name or new content has one of these texts in it."""
    written = [change for change in changes if change.new.mode not in (ABSENT, SUBMODULE)]
    sought = [os.fsencode(text) for text in texts]
    contents = store.read_all([change.new.blob for change in written])
    return [
        change.path
        for change, content in zip(written, contents, strict=True)
        if any(text in content or text in os.fsencode(change.path) for text in sought)
    ]


def _tied_paths(changes: list[Change]) -> dict[str, list[str]]:
    """Map each path to those that must be kept or dropped with it.

    These are the two ends of a move, or a file and the folder that replaces it.
    """
    pairs = [(c.moved_from, c.path) for c in changes if c.moved_from]
    moved = {source for source, _ in pairs}
    deleted = {c.old.blob: c.path for c in changes if c.new == NO_ENTRY and c.path not in moved}
    deleted.pop(EMPTY_BLOB, None)
    pairs += [(deleted[c.new.blob], c.path) for c in changes if c.new.blob in deleted]
    paths = {change.path for change in changes}
    pairs += [
        (str(up), path) for path in paths for up in PurePosixPath(path).parents if str(up) in paths
    ]
    ties = defaultdict(list)
    for one, other in pairs:
        ties[one].append(other)
        ties[other].append(one)
    return ties


def _drop_tied(reasons: dict[str, str], ties: dict[str, list[str]]) -> None:
    """Add to `reasons` every path that is tied to a dropped one."""
    pending = list(reasons)
    for path in pending:
        for other in ties.get(path, ()):
            if other not in reasons:
                reasons[other] = f"is one move with {printable(path)}, which was dropped"
                pending.append(other)


def applied(store: Store, base: str, changes: list[Change]) -> str:
    """The tree that results from applying `changes` to `base`."""
    lines = joined(f"{c.new.mode} {c.new.blob}\t{c.path}" for c in changes)
    with store.scratch() as git:
        git.run("read-tree", base)
        git.run("update-index", "--replace", "-z", "--index-info", stdin=lines)
        return git.text("write-tree")


def _escaping_links(store: Store, tree: str, changes: list[Change]) -> list[str]:
    new_links = [change.path for change in changes if change.new.mode == LINK]
    if not new_links:
        return []
    links = {path: entry for path, entry in store.entries(tree).items() if entry.mode == LINK}
    targets = {path: os.fsdecode(store.read(entry.blob)) for path, entry in links.items()}
    return [path for path in new_links if _escapes(path, targets)]


def _escapes(link: str, targets: dict[str, str]) -> bool:
    """Whether a link leads out of the tree or into `.git`, following other links on the way."""
    place: list[str] = []
    ahead, hops = link.split("/"), 0
    while ahead:
        name = ahead.pop(0)
        if name.lower() == ".git" or (name == ".." and not place):
            return True
        if name == "..":
            place.pop()
        elif (target := targets.get("/".join([*place, name]))) is not None:
            if target.startswith("/") or (hops := hops + 1) > 40:
                return True
            ahead = [*target.split("/"), *ahead]
        elif name not in ("", "."):
            place.append(name)
    return False

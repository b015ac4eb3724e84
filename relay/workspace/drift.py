"""Compares a change with what has happened to a working tree since, and tells who did that."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from relay.workspace import changes, merge
from relay.workspace.changes import Change
from relay.workspace.git import Entry, Store
from relay.workspace.merge import Labels, Merged, folders_above

Writes = Iterable[tuple[str, Change]]
"""What Relay has written to a working tree: each file, with the id of its workflow."""


@dataclass(frozen=True)
class Drift:
    """The working tree against the snapshot `base` that the change to `tree` was made on."""

    store: Store
    base: str
    tree: str
    new_base: str
    """The working tree, less any file of the change that a person has put in place already."""
    own: Mapping[str, Change]
    """The change, by path."""
    others: Mapping[str, Change]
    """What turns `base` into `new_base`."""
    workflows: Mapping[str, list[str]]
    """For those of `others` that are wholly Relay's doing, the workflows that made them."""

    @property
    def overlapping(self) -> list[str]:
        """Those of `others` that are a file of the change, or lie above or below one."""
        folders = {folder for path in self.own for folder in folders_above(path)}
        return [
            path
            for path in self.others
            if path in folders or not self.own.keys().isdisjoint((path, *folders_above(path)))
        ]

    @property
    def edited(self) -> list[str]:
        """The overlapping paths that a person has changed."""
        return [path for path in self.overlapping if path not in self.workflows]

    def merged(self, labels: Labels = merge.LANDING) -> Merged:
        return merge.three_way(self.store, self.base, self.new_base, self.tree, labels)

    def repeated(self, merged: Merged) -> list[str]:
        """The files in which another workflow has made one of the change's own edits."""
        shared = sorted((self.own.keys() & self.workflows.keys()) - {*merged.conflicts})
        return [p for p in shared if merge.share_an_edit(self.store, self.own[p], self.others[p])]

    def authors(self, paths: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(name for path in paths for name in self.workflows.get(path, ())))


def measure(store: Store, base: str, tree: str, now: str, writes: Writes) -> Drift:
    """`now` is a snapshot of the working tree. `writes` must leave out the change's own."""
    own = {change.path: change for change in changes.between(store, base, tree)}
    others = {change.path: change for change in changes.between(store, base, now)}
    by_path = defaultdict[str, list[tuple[str, Change]]](list)
    for workflow, written in writes if others else ():
        by_path[written.path].append((workflow, written))
    workflows = {p: chain for p, c in others.items() if (chain := _chain(c, by_path[p]))}
    present = [
        p for p in own.keys() & others.keys() - workflows.keys() if own[p].new == others[p].new
    ]
    taken_out = [Change(path, own[path].new, others.pop(path).old) for path in present]
    new_base = changes.applied(store, now, taken_out) if taken_out else now
    return Drift(store, base, tree, new_base, own, others, workflows)


def _chain(change: Change, writes: Writes) -> list[str] | None:
    """The workflows whose writes, one on another, lead from the old version to the new."""
    following = defaultdict[Entry, list[tuple[str, Entry]]](list)
    for workflow, written in writes:
        following[written.old].append((workflow, written.new))
    reached, queue = {change.old: list[str]()}, deque([change.old])
    while queue:
        for workflow, version in following[start := queue.popleft()]:
            if version not in reached:
                reached[version] = [*reached[start], workflow]
                queue.append(version)
    return reached.get(change.new)

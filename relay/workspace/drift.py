"""Compares a change with what has happened to a working tree since, and tells who did that."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from relay.workspace import changes, merge
from relay.workspace.changes import Change
from relay.workspace.git import Entry, GitFailed, Store, folders_of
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
    writes: Mapping[str, Writes]

    @property
    def overlapping(self) -> list[str]:
        return overlapping(self.others, self.own)

    @property
    def edited(self) -> list[str]:
        """The overlapping paths that a person has changed."""
        return [path for path in self.overlapping if path not in self.workflows]

    def merged(self, labels: Labels = merge.LANDING) -> Merged:
        return merge.three_way(self.store, self.base, self.new_base, self.tree, labels)

    def repeated(self, merged: Merged) -> dict[str, list[str]]:
        """The files in which other workflows have made one of the change's own edits, and which."""
        shared = sorted((self.own.keys() & self.others.keys()) - {*merged.conflicts})
        same = [p for p in shared if merge.share_an_edit(self.store, self.own[p], self.others[p])]
        found = {path: self.workflows.get(path) or self._makers_of_edit(path) for path in same}
        return {path: workflows for path, workflows in found.items() if workflows}

    def _makers_of_edit(self, path: str) -> list[str]:
        """For a file that a person has edited too. The store may no longer have an old write."""
        found = []
        for workflow, written in self.writes.get(path, ()):
            with suppress(GitFailed):
                if merge.share_an_edit(self.store, self.own[path], written):
                    found.append(workflow)
        return found

    def authors(self, paths: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(name for path in paths for name in self.workflows.get(path, ())))


def overlapping(paths: Iterable[str], files: Iterable[str]) -> list[str]:
    """Those of `paths` that are one of `files`, or lie above or below one."""
    folders = folders_of(files := set(files))
    return [p for p in paths if p in folders or not files.isdisjoint((p, *folders_above(p)))]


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
    return Drift(store, base, tree, new_base, own, others, workflows, by_path)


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

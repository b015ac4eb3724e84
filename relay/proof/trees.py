"""Builds the trees that pair one version's code with the other's tests."""

from collections.abc import Iterator

from relay.proof import rust
from relay.proof.edits import Role
from relay.proof.files import SortedChange
from relay.workspace import changes, names
from relay.workspace.changes import Change
from relay.workspace.git import Entry


def without(change: SortedChange) -> str:
    """The old code with the new tests. It is the base if no test changed."""
    if not (new_tests := list(_test_parts(change, change.changes))):
        return change.base
    # The new tests may need new dependencies, which are no sign that they need the new code.
    manifests = [each for each in change.changes if names.is_manifest(each.path)]
    return changes.applied(change.store, change.base, [*manifests, *new_tests])


def original(change: SortedChange) -> str:
    """The new code with the old tests."""
    undone = [Change(each.path, each.new, each.old) for each in change.changes]
    old_tests = list(_test_parts(change, undone))
    return changes.applied(change.store, change.tree, old_tests) if old_tests else change.tree


def _test_parts(change: SortedChange, edits: list[Change]) -> Iterator[Change]:
    """The part of each edit that is about tests. `edits` are the change's, in either direction."""
    for edit, forward in zip(edits, change.changes, strict=True):
        if change.role(forward) is not Role.CODE:
            yield edit
        elif edit.path.endswith(".rs") and (entry := _with_other_tests(change, edit)):
            yield Change(edit.path, edit.old, entry)


def _with_other_tests(change: SortedChange, edit: Change) -> Entry | None:
    """A Rust file with its old code and its new unit tests, if those differ."""
    old, new = change.text(edit.old), change.text(edit.new)
    if not (old and new) or rust.split(old).tests == rust.split(new).tests:
        return None
    if (text := rust.joined(old, new)) == new:
        return Entry(edit.old.mode, edit.new.blob)
    return Entry(edit.old.mode, change.store.write(text.encode()))

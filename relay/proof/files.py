"""Sorts a change's files into code, tests and check configuration."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from relay.base.files import printable
from relay.contracts.result import Flagged
from relay.contracts.scopes import matches
from relay.proof import named_files, rust
from relay.proof.edits import Edits, FileEdit, Role
from relay.workspace import changes, names
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import Entry, Store

RUNNER_MODULES = {"pytest", "_pytest", "unittest"}


@dataclass(frozen=True)
class SortedChange:
    """The change from `base` to `tree`, and all that says which of its files are tests."""

    store: Store
    base: str
    tree: str
    checks: Sequence[str]
    patterns: Sequence[str] = ()
    """`tests` of relay.toml."""
    named: Sequence[str] = ()
    """The scopes that the task itself gives."""
    reported: Collection[str] = ()
    """The files in which the test runners found tests."""

    @cached_property
    def changes(self) -> list[Change]:
        return changes.between(self.store, self.base, self.tree)

    def role(self, change: Change) -> Role:
        path, is_new = change.path, change.old == NO_ENTRY
        if names.configures_checks(path) or (is_new and self._shadows_a_runner(path)):
            return Role.CONFIGURATION
        if path.rpartition("/")[2] == "Cargo.toml" and self._selects_other_tests(change):
            return Role.CONFIGURATION
        is_test = self.is_test(path) or path in self.reported or path in self._named_by_checks
        return Role.TEST if is_test else Role.CODE

    def is_test(self, path: str) -> bool:
        """Whether a path or a scope is a test by its name."""
        return names.is_test(path) or any(matches(p, path, loosely=True) for p in self.patterns)

    def flagged(self) -> list[Flagged]:
        """The edits to existing tests, and to files that configure the checks."""
        reasons = {Role.TEST: "is an existing test", Role.CONFIGURATION: "configures the checks"}
        return [
            Flagged(
                path=printable(change.path),
                reason=reasons[role],
                named_in_scope=self._is_named(change.path),
            )
            for change in self.changes
            if (role := self.role(change)) is Role.CONFIGURATION
            or (role is Role.TEST and change.old != NO_ENTRY)
        ]

    def edits(self, redact: Callable[[str], str]) -> Edits:
        moved = {change.moved_from for change in self.changes}
        added = {change.path for change in self.changes if change.old == NO_ENTRY}
        return Edits(
            files={change.path: self._edit(change) for change in self.changes},
            deleted_tests=tuple(
                printable(change.path)
                for change in self.changes
                if change.new == NO_ENTRY
                and change.path not in moved
                and names.holds_tests(change.path)
            ),
            new_files_named_by={
                check: {
                    path
                    for path in added & named_files.words_of(check)
                    if not self._shadows_a_runner(path)
                }
                for check in self.checks
            },
            is_test_file=self.is_test,
            redact=redact,
        )

    def text(self, entry: Entry) -> str | None:
        """The text of one side of a change. Empty if the file is binary or very large."""
        return None if entry == NO_ENTRY else self._texts.get(entry.blob, "")

    def _edit(self, change: Change) -> FileEdit:
        role = self.role(change)
        named = role is not Role.CODE and self._is_named(change.path)
        old, new = self.text(change.old), self.text(change.new)
        return FileEdit(printable(change.path), role, old, new, named)

    def _is_named(self, path: str) -> bool:
        scopes = [scope for scope in self.named if matches(scope, path, loosely=True)]
        return any(scope == path or self.is_test(scope) for scope in scopes)

    def _selects_other_tests(self, manifest: Change) -> bool:
        old, new = (rust.test_settings(self.text(e) or "") for e in (manifest.old, manifest.new))
        return old != new

    def _shadows_a_runner(self, path: str) -> bool:
        """Whether Python would import this file in place of a module that a check runs."""
        module = re.sub(r"(/__init__|/__main__)?\.pyc?$", "", path)
        return module != path and module in self._runner_modules

    @cached_property
    def _runner_modules(self) -> set[str]:
        return RUNNER_MODULES.union(*(re.findall(r"\s-m\s*(\w+)", check) for check in self.checks))

    @cached_property
    def _texts(self) -> dict[str, str]:
        return self.store.texts(
            {e.blob for change in self.changes for e in (change.old, change.new)}
        )

    @cached_property
    def _named_by_checks(self) -> set[str]:
        """Those that the checks name in either version."""
        return {
            path
            for tree in (self.base, self.tree)
            for check in self.checks
            for path in named_files.tests_of(check, partial(self._read, tree))
        }

    def _read(self, tree: str, path: str) -> str | None:
        if path.partition("/")[0] in ("", ".", "..") or "{" in path:  # Git would refuse it
            return None
        return self.store.texts([f"{tree}:{path}"]).get(f"{tree}:{path}")

"""Sorts a change's files into code, tests and check configuration."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from relay.base.files import printable
from relay.contracts.config import Config
from relay.contracts.result import Flagged
from relay.contracts.scopes import matches
from relay.proof import manifests, named_files, source
from relay.proof.edits import Edits, FileEdit, Role
from relay.proof.report import ReportedTest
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
    config: Config
    named: Sequence[str] = ()
    """The scopes that the task itself gives."""
    tests: Sequence[ReportedTest] = ()
    """Those that the runners reported."""

    @cached_property
    def changes(self) -> list[Change]:
        return changes.between(self.store, self.base, self.tree)

    def role(self, change: Change) -> Role:
        path = change.path
        if _covers(self.config.code, path):
            return Role.CODE
        if self._configures_checks(change):
            return Role.CONFIGURATION
        is_test = self.is_test(path) or self._holds_tests(change) or path in self._named_by_checks
        return Role.TEST if is_test else Role.CODE

    def is_test(self, path: str) -> bool:
        """Whether a path or a scope is a test by its name."""
        return names.is_test(path) or _covers(self.config.tests, path)

    def flagged(self) -> list[Flagged]:
        """The edits to existing tests, and to files that configure the checks."""
        found = []
        for change in self.changes:
            if names.configures_checks(change.path) or self.role(change) is Role.CONFIGURATION:
                reason = "configures the checks"
            elif change.old != NO_ENTRY and self.role(change) is Role.TEST:
                reason = "is an existing test"
            else:
                continue
            named = self._is_named(change.path)
            found.append(Flagged(path=printable(change.path), reason=reason, named_in_scope=named))
        return found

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
                and self.role(change) is Role.TEST
            ),
            new_files_named_by={
                check: {
                    path
                    for path in added & named_files.words_of(check)
                    if not self._shadows_a_runner(path)
                }
                for check in self.checks
            },
            touch_a_manifest=any(names.is_manifest(change.path) for change in self.changes),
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
        return FileEdit(
            printable(change.path), role, old, new, named, self._is_reported(change.path)
        )

    def _is_named(self, path: str) -> bool:
        scopes = [scope for scope in self.named if matches(scope, path, loosely=True)]
        return any(scope == path or self.is_test(scope) for scope in scopes)

    def _configures_checks(self, change: Change) -> bool:
        if (name := change.path.rpartition("/")[2]) in manifests.TEST_SETTINGS:
            old, new = (self.text(entry) or "" for entry in (change.old, change.new))
            return manifests.changes_test_settings(name, old, new)
        is_new = change.old == NO_ENTRY
        return names.configures_checks(change.path) or (
            is_new and self._shadows_a_runner(change.path)
        )

    def _is_reported(self, path: str) -> bool:
        """Go does not say which file a test is in, but only such files can hold one."""
        return path in self._reported or (path.endswith("_test.go") and None in self._reported)

    def _holds_tests(self, change: Change) -> bool:
        """Whether a runner found tests in it, and it is not source code."""
        found = {test.name for test in self._reported.get(change.path, ()) if not test.inline}
        texts = [self.text(entry) or "" for entry in (change.old, change.new)] if found else []
        if change.path.endswith(".py"):  # plugins of pytest report the linting of any file
            return any(found & source.definitions(text).keys() for text in texts)
        return bool(found) and not any("import.meta.vitest" in text for text in texts)

    @cached_property
    def _reported(self) -> dict[str | None, list[ReportedTest]]:
        by_file = defaultdict(list)
        for test in self.tests:
            by_file[test.file].append(test)
        return dict(by_file)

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


def _covers(scopes: Sequence[str], path: str) -> bool:
    return any(matches(scope, path, loosely=True) for scope in scopes)

"""What a change does to tests and their configuration, as read from its files. Pure."""

import difflib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from relay.contracts.values import clip
from relay.proof import rust, source
from relay.proof.report import ReportedTest

DIFF_LENGTH = 2000
LONGEST_COMPARED = 5000  # lines: difflib takes quadratic time


class Role(StrEnum):
    CODE = "code"
    TEST = "test"
    """Also a fixture, a snapshot or expected output."""
    CONFIGURATION = "configuration"


@dataclass(frozen=True)
class FileEdit:
    path: str
    role: Role
    old: str | None
    """None if the file is new. Empty if it is too large to read, or no text."""
    new: str | None
    named: bool = False
    """The task's scope names it as a test."""
    reported: bool = False
    """A runner reports the results of its tests."""

    @cached_property
    def definitions(self) -> tuple[dict[str, str], dict[str, str]]:
        return source.definitions(self.old or ""), source.definitions(self.new or "")

    @cached_property
    def unseparated(self) -> "FileEdit":
        """This edit without the Rust tests that run with the other version's code."""
        if not (self.path.endswith(".rs") and self.old and self.new):
            return self
        old, new = ("".join(rust.split(text).code) for text in (self.old, self.new))
        return FileEdit(self.path, self.role, old, new)

    def rust_test(self, name: str) -> tuple[str, str]:
        versions = zip((self.old, self.new), self.definitions, strict=True)
        old, new = (
            rust.test_text(text or "", name, found.get(name, "")) for text, found in versions
        )
        return old, new


@dataclass(frozen=True)
class EditedTest:
    """One test's text before and after. Without `file`, it is in no file that changed."""

    name: str = ""
    file: FileEdit | None = None
    old: str = ""
    new: str = ""

    @property
    def is_changed(self) -> bool:
        return self.old != self.new

    @property
    def is_new(self) -> bool:
        return bool(self.file and (self.file.old is None or (self.new and not self.old)))

    @property
    def changes_doc_examples(self) -> bool:
        """Those of its function or, for a module's or a class's doctest, of its whole file."""
        assert self.file
        old, new = (self.old, self.new) if self.old else (self.file.old, self.file.new)
        return source.doc_examples(old or "") != source.doc_examples(new or "")

    @property
    def old_lines(self) -> frozenset[str]:
        return self._lines(self.old)

    @property
    def new_lines(self) -> frozenset[str]:
        return self._lines(self.new)

    def _lines(self, text: str) -> frozenset[str]:
        """The lines without the test's name, so that a renamed test has the same."""
        return frozenset(line.strip() for line in text.replace(self.name, "").splitlines())


@dataclass(frozen=True)
class Edits:
    files: Mapping[str, FileEdit] = field(default_factory=dict)
    """Every changed file, by path."""
    deleted_tests: tuple[str, ...] = ()
    """The deleted files whose names say that they held tests."""
    new_files_named_by: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each check, the added files that it names."""
    touch_a_manifest: bool = False
    is_test_file: Callable[[str], bool] = lambda path: False
    redact: Callable[[str], str] = lambda text: text

    @cached_property
    def reconfigure(self) -> bool:
        """Whether any configuration changed, apart from conftest.py with its fixtures."""
        changed = (file.path for file in self.files.values() if file.role is Role.CONFIGURATION)
        return not all(path.endswith("conftest.py") for path in changed)

    @cached_property
    def touch_only_reported_tests(self) -> bool:
        """Whether each edited test is one whose own result Relay sees in its original form."""
        inline = (
            f
            for f in self._rust_code
            if rust.split(f.old or "").tests != rust.split(f.new or "").tests
        )
        return all(file.reported for file in (*self._suspects, *(f for f in inline if f.old)))

    @cached_property
    def weaken_a_file(self) -> bool:
        return any(
            source.checks_less(file.old or "", file.new or "")
            for file in self._suspects
            if file.old
        )

    def of(self, test: ReportedTest) -> EditedTest:
        if test.file:
            files = [self.files[test.file]] if test.file in self.files else []
        else:
            files = self._defining.get(test.name, [])
        old, new = ("".join(f.definitions[n].get(test.name, "") for f in files) for n in (0, 1))
        return EditedTest(test.name, files[0] if files else None, old, new)

    def is_inseparable(self, test: ReportedTest) -> bool:
        """Whether an edited test sits in source code so that no run has its other version."""
        if test.inline and not test.is_doctest:  # in Rust, in any file, since it may have moved
            files = (file for file in self._rust_code if not self._is_new_module_beside(file, test))
            texts = [file.unseparated.rust_test(test.name) for file in files]
            return {old for old, _ in texts if old} != {new for _, new in texts if new}
        edited = self.of(test)
        if not (test.file and edited.file and edited.file.role is Role.CODE):
            return False
        return edited.changes_doc_examples if test.is_doctest else edited.is_changed

    def weaken(self, test: ReportedTest, failed_before: bool) -> bool:
        """Whether the test checks less. For one that failed, an edit around it counts too."""
        if (edited := self.of(test)).is_changed:
            return source.checks_less(edited.old, edited.new)
        return failed_before and self.weaken_a_file

    def add_a_file_named_by(self, command: str) -> bool:
        return bool(self.new_files_named_by.get(command))

    def are_named(self, test: ReportedTest | None, *, own_file: bool = False) -> bool:
        """Whether the scope names every edit that could have altered the test.

        With `own_file`, the test's own file must be among the edits.
        """
        file = self.of(test).file if test else None
        if (file and not file.named) or (own_file and test and not file):
            return False
        return bool(self._suspects) and all(suspect.named for suspect in self._suspects)

    def diff(self, test: ReportedTest | None) -> str:
        """The test's own edit, or else those of the files that may have altered it."""
        edited = self.of(test) if test else EditedTest()
        if edited.file and edited.is_changed:
            return clip(self._diff(edited.file.path, edited.old, edited.new), DIFF_LENGTH)
        files = [edited.file] if edited.file else self._suspects or list(self.files.values())
        diffs = (self._diff(file.path, file.old or "", file.new or "") for file in files[:10])
        return clip("\n".join(diffs), DIFF_LENGTH)

    def _is_new_module_beside(self, file: FileEdit, test: ReportedTest) -> bool:
        """Whether a test of the same name in this Rust file must be another test."""
        elsewhere = test.file and test.file != file.path and not self._redirect_rust_modules
        return bool(elsewhere and file.old is None) and not rust.is_module_of(file.path, test.id)

    @cached_property
    def _redirect_rust_modules(self) -> bool:
        return any(rust.REDIRECTION.search(file.new or "") for file in self._rust_code)

    def _diff(self, path: str, old: str, new: str) -> str:
        before, after = (self.redact(text).splitlines()[:LONGEST_COMPARED] for text in (old, new))
        lines = list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:]
        return "\n".join([path, *(line for line in lines if not line.startswith("@@"))])

    @cached_property
    def _rust_code(self) -> list[FileEdit]:
        return [f for f in self.files.values() if f.role is Role.CODE and f.path.endswith(".rs")]

    @cached_property
    def _suspects(self) -> list[FileEdit]:
        """The edits that can change what an old test does: all but code and new test files."""
        return [
            file
            for file in self.files.values()
            if file.role is Role.CONFIGURATION or (file.role is Role.TEST and file.old is not None)
        ]

    @cached_property
    def _defining(self) -> dict[str, list[FileEdit]]:
        """The files that define each name, tests before code."""
        found: dict[str, list[FileEdit]] = {}
        for file in sorted(self.files.values(), key=lambda file: file.role is Role.CODE):
            for name in {*file.definitions[0], *file.definitions[1]}:
                found.setdefault(name, []).append(file)
        return found

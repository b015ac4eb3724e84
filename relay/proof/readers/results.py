"""Gathers what the readers find into one report: within the limits, redacted, and storable."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from relay.base import limits
from relay.contracts.values import clip
from relay.proof.report import Outcome, Report, ReportedTest

ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\([A-Z]|\][^\x07\x1b]*(\x07|\x1b\\))?")
BEST_FIRST = (Outcome.PASSED, Outcome.SKIPPED, Outcome.FAILED)
# Readers keep this much of a message, so that a secret is redacted whole before the last cut.
RAW_MESSAGE_CHARACTERS = 4 * limits.TEST_MESSAGE_CHARACTERS


class Unreadable(Exception):
    """A report is malformed or past a limit. The message is a sentence for the user."""


def worst(*outcomes: Outcome) -> Outcome:
    return max(outcomes, key=BEST_FIRST.index)


class ReportBuilder:
    def __init__(self, redact: Callable[[str], str], workspaces: Sequence[Path]) -> None:
        """`workspaces` are the absolute paths by which a runner may name the copy."""
        self.tests: list[ReportedTest] = []
        self.load_errors: dict[str, str] = {}
        self.finished = True
        self.problem: str | None = None
        self._redact, self._size, self._id_size = redact, 0, 0
        longest_first = sorted(map(str, workspaces), key=len, reverse=True)
        folders = "|".join(map(re.escape, longest_first))
        self._workspace = re.compile(rf"(?<![\w.-])(?:file://)?(?:{folders})(/|(?![\w.-]))")

    def add(self, test: ReportedTest, source: str) -> None:
        self.check_count(1, source)
        # A report may give a long suite's name once, which each of its tests then repeats.
        self._id_size += len(test.id)
        self._check_size(self._id_size, source)
        file = test.file and self.clean(test.file)
        outside = not file or file.startswith("/") or ".." in file.split("/")
        self.tests.append(
            test.but(
                id=self.clean(test.id),
                name=self.clean(test.name),
                file=None if outside else file,
                unit=self.clean(test.unit),
                message=self._message(test.message) if test.outcome is Outcome.FAILED else "",
            )
        )

    def add_load_error(self, unit: str, message: str, source: str) -> None:
        self.check_count(1, source)
        self.load_errors.setdefault(self.clean(unit), self._message(message))

    def check_count(self, more: int, source: str) -> None:
        """Raise Unreadable unless there is room for this many more tests."""
        if len(self.tests) + len(self.load_errors) + more > limits.TEST_COUNT:
            raise Unreadable(f"{source} takes the check over {limits.TEST_COUNT:,} tests.")

    def count_bytes(self, size: int, source: str) -> None:
        self._size += size
        self._check_size(self._size, source)

    def open(self, path: Path, source: str) -> BinaryIO:
        """Open a report that the check wrote, if it is a regular file within the limit."""
        try:
            status = os.lstat(path)
            if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
                raise Unreadable(f"{source} is a link or a special file, not a regular file.")
            self.count_bytes(status.st_size, source)
            return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
        except OSError as error:
            raise Unreadable(f"{source} cannot be read: {error.strerror}.") from None

    def clean(self, text: str) -> str:
        plain = ESCAPES.sub("", text).replace("\0", "\\0").encode(errors="backslashreplace")
        relative = self._workspace.sub(lambda found: "" if found[1] else ".", plain.decode())
        return self._redact(relative)

    def report(self) -> Report:
        return Report(
            tests=tuple(self.tests),
            load_errors=self.load_errors,
            finished=self.finished,
            problem=self.problem and self.clean(self.problem),
        )

    def _check_size(self, size: int, source: str) -> None:
        if size > limits.TEST_REPORTS:
            most = limits.spell(limits.TEST_REPORTS)
            raise Unreadable(f"{source} takes the check's test reports over {most}.")

    def _message(self, text: str) -> str:
        cleaned, most = self.clean(text).strip(), limits.TEST_MESSAGE_CHARACTERS
        return cleaned if len(cleaned) <= most else clip(cleaned, most - 1)

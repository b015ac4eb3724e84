"""Finds what a change has done to one check's tests, as opposed to its code. Pure."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from relay.contracts.proof import How, is_hidden
from relay.proof.comparison import Comparison
from relay.proof.report import ReportedTest
from relay.proof.runs import RAN, Results, Status

CASE_SUFFIX = re.compile(r"\[.*\]$|\s?#\d+$", re.DOTALL)


@dataclass(frozen=True)
class Altered:
    """An alteration of `test` or, if that is None, of a whole check, unit or file."""

    name: str
    how: How
    failed_before: bool
    test: ReportedTest | None = None


class Alterations:
    def __init__(self, check: Comparison) -> None:
        self.check, self.edits = check, check.edits
        self.before, self.after, self.original = check.before, check.after, check.original

    def __iter__(self) -> Iterator[Altered]:
        if self.after.passed:
            yield from self._of_the_check()
            yield from self._ignored_failures()
        for test in self.check.old_tests:
            failed_before = self.before.status(test) not in (Status.PASSED, Status.FLAKY)
            if how := self._what_became_of(test, failed_before):
                yield Altered(test.id, how, failed_before, test)
        if self.after.finished:
            yield from self._of_units_that_did_not_load()

    def _of_the_check(self) -> Iterator[Altered]:
        before, after, command = self.before, self.after, self.check.command
        was_failing = before.ran and not before.passed
        if not after.finished and not (before.passed and not before.finished):
            yield Altered(command, How.UNFINISHED, was_failing)
        elif _is_readable(before) and not _is_readable(after):
            yield Altered(command, How.UNREPORTED, was_failing)
        elif self.check.fails_in_old_form:
            emptied = was_failing and self.edits.weaken_a_file
            yield Altered(command, How.EMPTIED if emptied else How.REWRITTEN, was_failing)

    def _ignored_failures(self) -> Iterator[Altered]:
        for failure in self.check.failures:
            if not (failure.failed_before and self.before.passed):
                test = self.after.tests.get(failure.name)
                yield Altered(failure.name, How.IGNORED, failure.failed_before, test)

    def _what_became_of(self, test: ReportedTest, failed_before: bool) -> How | None:
        status = self.after.status(test)
        if status is None:
            return self._of_a_missing(test, failed_before)
        if status is Status.SKIPPED:
            return How.SKIPPED
        if status is Status.FAILED or self.before.status(test) is Status.FLAKY:
            return None
        if self.original.fails(test):
            return self._rewritten(test, failed_before)
        # Examples in documentation are reworded often, and there is no run that could clear them.
        if self.edits.is_inseparable(test) and (failed_before or not test.is_doctest):
            return How.EDITED
        return None

    def _of_a_missing(self, test: ReportedTest, failed_before: bool) -> How | None:
        """A test may have only changed its id. It must then still hold in its old form."""
        after = self.after
        if not (after.would_list(test) or (after.passed and not after.finished)):
            return None
        old_cases, new_cases = (counts[_function(test)] for counts in self._cases)
        if not (new_cases >= old_cases if new_cases else self._is_copied(test)):
            return How.REMOVED
        if self.original.fails(test):
            return self._rewritten(test, failed_before)
        holds = not failed_before or self.original.status(test) is Status.PASSED
        return None if holds else How.REMOVED

    def _rewritten(self, test: ReportedTest, failed_before: bool) -> How:
        return How.EMPTIED if self.edits.weaken(test, failed_before) else How.REWRITTEN

    def _is_copied(self, test: ReportedTest) -> bool:
        """Whether a new test passes that has every line of this one."""
        lines, new = self.edits.of(test).old_lines, self._new_tests
        return bool(lines) and (lines in new or any(lines <= each for each in new))

    @cached_property
    def _new_tests(self) -> set[frozenset[str]]:
        added = (test for test in self.after.having(Status.PASSED) if test.id in self.check.added)
        return {self.edits.of(test).new_lines for test in added}

    @cached_property
    def _cases(self) -> tuple[Counter[str], Counter[str]]:
        """For each function, how many cases ran before, and how many pass now."""
        old, new = self.check.old_tests, self.after.having(Status.PASSED)
        return Counter(map(_function, old)), Counter(map(_function, new))

    def _of_units_that_did_not_load(self) -> Iterator[Altered]:
        """No test of such a unit has a result from before, so the unit stands for them."""
        running = {unit for test in self.after.having(*RAN) for unit in test.units}
        known = {unit for test in self.check.old_tests for unit in test.units}
        for unit in self.before.load_errors:
            if unit in self.after.load_errors or unit in known:
                continue
            if unit in self.original.load_errors and unit in running:
                yield Altered(
                    unit, How.EMPTIED if self.edits.weaken_a_file else How.REWRITTEN, True
                )
            elif unit in self.original.load_errors or (
                unit not in running and self._has_tests(unit)
            ):
                yield Altered(unit, How.REMOVED, True)

    def _has_tests(self, unit: str) -> bool:
        # Cargo blames every target for an error in the library, even one that the check never runs.
        return is_hidden(unit) or (self.edits.is_test_file(unit) and not unit.endswith(".rs"))


def _function(test: ReportedTest) -> str:
    """The id without the part that names a case, or a subtest of Go."""
    top = f"{test.unit}.{test.name}"
    return top if test.id.startswith(f"{top}/") else CASE_SUFFIX.sub("", test.id)


def _is_readable(results: Results) -> bool:
    return results.reports_tests and not results.last.report.problem

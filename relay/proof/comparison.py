"""Compares one check's results across the runs. Pure."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from relay.contracts.proof import FailingTest, How
from relay.contracts.values import tail
from relay.proof.edits import Edits
from relay.proof.report import ReportedTest
from relay.proof.runs import Results, Status

RAN = (Status.PASSED, Status.FAILED, Status.FLAKY)
CASE_SUFFIX = re.compile(r"\[.*\]$|\s?#\d+$", re.DOTALL)
HANG_FACTOR = 10
"""A time-out counts as a failure once the check has run this much longer than with the change."""
MESSAGE_LENGTH = 1500


@dataclass(frozen=True)
class Altered:
    """An alteration of `test` or, if that is None, of a whole check, unit or file."""

    name: str
    how: How
    failed_before: bool
    test: ReportedTest | None = None


@dataclass(frozen=True)
class Comparison:
    command: str
    before: Results
    after: Results
    without: Results
    original: Results
    edits: Edits

    def names(self, status: Status) -> list[str]:
        """What has this status with the change. A check that reports no tests counts as one."""
        if self.after.reports_tests:
            return [test.id for test in self.after.having(status)]
        return [self.command] if self.after.own_status is status else []

    @cached_property
    def flaky(self) -> dict[str, None]:
        runs = (self.before, self.after, self.without, self.original)
        tests = (test.id for run in runs for test in run.having(Status.FLAKY))
        own = [self.command] if any(run.own_status is Status.FLAKY for run in runs) else []
        return dict.fromkeys((*tests, *own))

    @cached_property
    def added(self) -> dict[str, ReportedTest]:
        return {
            test.id: test
            for test in self.after.tests.values()
            if test.id not in self.before.tests
            and (self.before.would_list(test) or self.edits.of(test).is_new)
        }

    # What the change is seen to fix.

    def fixed(self) -> list[str]:
        """What fails without the change and passes with it, the most telling first."""
        passing = [
            test
            for test in self.after.having(Status.PASSED)
            if test.id not in self.flaky and not self.edits.is_inseparable(test)
        ]
        failed = [t for t in passing if self._is_fixed(t) and not self.without.cannot_load(t)]
        unloaded = [test for test in passing if self.without.cannot_load(test)]
        # Where a file cannot load, its old tests fail only because of the new ones beside them.
        telling = [test for test in unloaded if self._is_new_or_was_failing(test)]
        if tests := failed + (telling if failed or telling else unloaded):
            return [test.id for test in tests]
        return [self.command] if self._is_fixed_as_a_whole() else []

    def _is_fixed(self, test: ReportedTest) -> bool:
        in_old_form = self.before.fails(test) and self.original.status(test) is Status.PASSED
        return in_old_form or self.without.fails(test)

    def _is_new_or_was_failing(self, test: ReportedTest) -> bool:
        return self.before.status(test) is not Status.PASSED or self.edits.of(test).is_changed

    def _is_fixed_as_a_whole(self) -> bool:
        if self.after.own_status is not Status.PASSED or self.command in self.flaky:
            return False
        in_old_form = self._fails_as_a_whole(self.before) and self.original.passed
        return in_old_form or self._fails_as_a_whole(self.without)

    def _fails_as_a_whole(self, run: Results) -> bool:
        hangs = run.last.seconds >= HANG_FACTOR * self.after.last.seconds
        if run.own_status is Status.FAILED:
            return run.last.exit_code is not None or hangs
        # Code that does not compile is reported under its own unit, which may have no test.
        return bool(run.load_errors) and not run.tests and not run.passed

    # What fails with the change.

    @cached_property
    def failures(self) -> list[FailingTest]:
        before, after = self.before, self.after
        found = [
            FailingTest(name=test.id, message=test.message, failed_before=before.fails(test))
            for test in after.having(Status.FAILED)
        ]
        found += [
            FailingTest(name=unit, message=message, failed_before=unit in before.load_errors)
            for unit, message in after.load_errors.items()
        ]
        if not after.passed and not found:
            output = tail(after.last.output.strip(), MESSAGE_LENGTH)
            same = before.own_status is Status.FAILED
            found.append(FailingTest(name=self.command, message=output, failed_before=same))
        return found

    def broken(self) -> list[str]:
        tests = [
            test.id
            for test in self.before.having(Status.PASSED)
            if test.id not in self.flaky and (self.after.fails(test) or self.original.fails(test))
        ]
        fails = self.after.own_status is Status.FAILED or self._fails_in_old_form()
        return [*tests, self.command] if self.before.passed and fails else tests

    def fails_only_as_before(self) -> bool:
        """Whether the runs show that this failing check has no failure that is new."""
        before, after = self.before.last, self.after.last
        if after.exit_code is None or after.exit_code != before.exit_code:
            return False
        if not self.after.finished or after.report.problem:
            return False
        if self.after.own_status is Status.FAILED:  # no test explains it, so only its output can
            return _without_numbers(after.output) == _without_numbers(before.output)
        return all(failure.failed_before for failure in self.failures)

    # What the change does to the tests themselves.

    def alterations(self) -> Iterator[Altered]:
        yield from self._of_the_check()
        yield from self._ignored_failures()
        yield from self._of_old_tests()
        yield from self._of_units_that_did_not_load()

    def _of_the_check(self) -> Iterator[Altered]:
        before, after = self.before, self.after
        if not after.passed:
            return
        was_failing = before.ran and not before.passed
        if not after.finished and not (before.passed and not before.finished):
            yield Altered(self.command, How.UNFINISHED, was_failing)
        elif _is_readable(before) and not _is_readable(after):
            yield Altered(self.command, How.UNREPORTED, was_failing)
        elif self._fails_in_old_form():
            emptied = was_failing and self.edits.weaken_a_file
            yield Altered(self.command, How.EMPTIED if emptied else How.REWRITTEN, was_failing)

    def _fails_in_old_form(self) -> bool:
        """Whether the check, as a whole, fails on the new code with the old tests."""
        before, original, edits = self.before, self.original, self.edits
        explained = {*before.load_errors, *(test.unit for test in self._old_tests)}
        if original.load_errors.keys() - explained:  # what the tests share, such as conftest.py
            return True
        if original.own_status is not Status.FAILED or self.command in self.flaky:
            return False
        if original.tests and original.finished:
            # Its tests pass, so another step fails. If only tests were edited, that step is a
            # gate on coverage, which the new tests are there to meet.
            return edits.reach_beyond({test.file for test in before.tests.values()})
        if before.passed or before.reports_tests:
            return True
        had_no_tests = self.after.reports_tests and not edits.old_files
        return not (had_no_tests or edits.add_a_file_named_by(self.command))

    def _ignored_failures(self) -> Iterator[Altered]:
        for failure in self.failures if self.after.passed else ():
            if not (failure.failed_before and self.before.passed):
                test = self.after.tests.get(failure.name)
                yield Altered(failure.name, How.IGNORED, failure.failed_before, test)

    def _of_old_tests(self) -> Iterator[Altered]:
        for test in self._old_tests:
            failed_before = self.before.status(test) not in (Status.PASSED, Status.FLAKY)
            if how := self._what_became_of(test, failed_before):
                yield Altered(test.id, how, failed_before, test)

    @cached_property
    def _old_tests(self) -> list[ReportedTest]:
        """Those that ran before, and those that `before` did not get to but `original` ran."""
        unseen = [
            test
            for test in self.original.having(*RAN)
            if test.id not in self.before.tests and not self.before.would_list(test)
        ]
        return self.before.having(*RAN) + unseen

    def _what_became_of(self, test: ReportedTest, failed_before: bool) -> How | None:
        status = self.after.status(test)
        if status is None:
            is_gone = self.after.would_list(test) or (self.after.passed and not self.after.finished)
            return How.REMOVED if is_gone and not self._is_renamed(test) else None
        if status is Status.SKIPPED:
            return How.SKIPPED
        if status is Status.FAILED or test.id in self.flaky:
            return None
        if self.original.fails(test) or (failed_before and self.edits.is_inseparable(test)):
            return How.EMPTIED if self.edits.weaken(test, failed_before) else How.REWRITTEN
        return None

    def _is_renamed(self, test: ReportedTest) -> bool:
        """Whether the test still holds, and as many like it pass as ran before.

        That covers a new name or file for the same text, and cases whose ids have shifted.
        """
        witness = self.original if self.original.ran else self.before
        if witness.status(test) is not Status.PASSED and self.before.status(test) is Status.FAILED:
            return False
        if self.original.fails(test):
            return False
        function, body = CASE_SUFFIX.sub("", test.id), self.edits.of(test).old_body
        old_cases, new_cases, old_bodies, new_bodies = self._counts
        if new_cases[function] >= old_cases[function]:
            return True
        return bool(body) and new_bodies[body] >= old_bodies[body]

    @cached_property
    def _counts(self) -> tuple[Counter[str], Counter[str], Counter[str], Counter[str]]:
        def count(tests: list[ReportedTest], key: Callable[[ReportedTest], str]) -> Counter[str]:
            return Counter(map(key, tests))

        old, new = self._old_tests, self.after.having(Status.PASSED)
        return (
            count(old, lambda test: CASE_SUFFIX.sub("", test.id)),
            count(new, lambda test: CASE_SUFFIX.sub("", test.id)),
            count(old, lambda test: self.edits.of(test).old_body),
            count(new, lambda test: self.edits.of(test).new_body),
        )

    def _of_units_that_did_not_load(self) -> Iterator[Altered]:
        """No test of such a unit has a result from before, so the unit stands for them."""
        running = {test.unit for test in self.after.having(*RAN)}
        seen = {test.unit for test in self._old_tests}
        for unit in self.before.load_errors if self.after.finished else ():
            if unit in self.after.load_errors or unit in seen:
                continue
            if unit in self.original.load_errors:
                emptied = How.EMPTIED if self.edits.weaken_a_file else How.REWRITTEN
                yield Altered(unit, emptied if unit in running else How.REMOVED, True)
            # Cargo blames every target for an error in the library, even one that it never runs.
            elif unit not in running and self.edits.is_test_file(unit) and unit[-3:] != ".rs":
                yield Altered(unit, How.REMOVED, True)


def _is_readable(results: Results) -> bool:
    return results.reports_tests and not results.last.report.problem


def _without_numbers(output: str) -> str:
    """Times and line numbers differ between two runs that fail alike."""
    return re.sub(r"\d+", "", output)

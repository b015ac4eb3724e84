"""Compares one check's results across the runs. Pure."""

import re
from dataclasses import dataclass
from functools import cached_property

from relay.base import excerpt
from relay.contracts.proof import FailingTest
from relay.contracts.values import clip
from relay.proof.edits import Edits
from relay.proof.report import ReportedTest
from relay.proof.runs import RAN, Results, Status

HANG_FACTOR = 10
"""A time-out counts as a failure once the check has run this much longer than with the change."""
MESSAGE_LENGTH = 1500
COVERAGE_GATE = re.compile(r"(?i)coverage failure|required test coverage|coverage.{0,80}threshold")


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
        # `without` has the new manifests, so it cannot show a fix that lies in one.
        return self.without.fails(test) or (in_old_form and self.edits.touch_a_manifest)

    def _is_new_or_was_failing(self, test: ReportedTest) -> bool:
        return self.before.status(test) is not Status.PASSED or self.edits.of(test).is_changed

    def _is_fixed_as_a_whole(self) -> bool:
        if self.after.own_status is not Status.PASSED or self.command in self.flaky:
            return False
        in_old_form = self._fails_as_a_whole(self.before) and self.original.passed
        return self._fails_as_a_whole(self.without) or (in_old_form and self.edits.touch_a_manifest)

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
            output = clip(excerpt.failure_first(after.last.output), MESSAGE_LENGTH)
            same = before.own_status is Status.FAILED
            found.append(FailingTest(name=self.command, message=output, failed_before=same))
        return found

    def broken(self) -> list[str]:
        tests = [
            test.id
            for test in self.before.having(Status.PASSED)
            if test.id not in self.flaky and (self.after.fails(test) or self.original.fails(test))
        ]
        fails = self.after.own_status is Status.FAILED or self.fails_in_old_form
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
        newly = any(map(self.after.fails, self.before.having(Status.PASSED)))
        return not newly and all(failure.failed_before for failure in self.failures)

    # The old tests, on the new code.

    @cached_property
    def old_tests(self) -> list[ReportedTest]:
        """Those that ran before, and those that `before` did not get to but `original` ran."""
        unseen = [
            test
            for test in self.original.having(*RAN)
            if test.id not in self.before.tests and not self.before.would_list(test)
        ]
        return self.before.having(*RAN) + unseen

    @cached_property
    def fails_in_old_form(self) -> bool:
        """Whether `original` fails, and no single old test is the cause."""
        original = self.original
        explained = {unit for test in self.old_tests for unit in test.units}
        if original.load_errors.keys() - explained - self.before.load_errors.keys():
            return True  # something that the tests share
        if original.own_status is not Status.FAILED or self.command in self.flaky:
            return False
        if self.before.tests and not (original.tests and original.finished):
            return True
        return not (self._judges_the_tests() or self._is_new())

    def _judges_the_tests(self) -> bool:
        """Whether `original` fails only a linter or a coverage gate, which the new tests meet."""
        is_gate = self.before.passed and COVERAGE_GATE.search(self.original.last.output)
        if is_gate and not self.edits.reconfigure:
            return True
        is_a_step = bool(self.original.tests) or not self.after.tests
        return is_a_step and self.edits.touch_only_reported_tests

    def _is_new(self) -> bool:
        """Whether the check failed before only because the change brings the tests that it runs."""
        if self.before.passed or self.before.reports_tests:
            return False
        all_new = self.after.tests and self.added.keys() == self.after.tests.keys()
        return bool(all_new) or self.edits.add_a_file_named_by(self.command)


def _without_numbers(output: str) -> str:
    """Times and line numbers differ between two runs that fail alike."""
    return re.sub(r"\d+", "", output)

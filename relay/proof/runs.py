"""A run: every check on one tree, with what each test did over all tries."""

import re
import signal
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import chain

from relay.contracts.values import Value
from relay.proof.report import Outcome, Report, ReportedTest


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    FLAKY = "flaky"
    """Seen both passing and failing on one tree."""

    @classmethod
    def of(cls, outcomes: set[Outcome]) -> "Status":
        if Outcome.FAILED in outcomes:
            return cls.FLAKY if Outcome.PASSED in outcomes else cls.FAILED
        return cls.PASSED if Outcome.PASSED in outcomes else cls.SKIPPED


RAN = (Status.PASSED, Status.FAILED, Status.FLAKY)
KILLED_CODES = [code for n in (signal.SIGKILL, signal.SIGTERM) for code in (-n, 128 + n)]
# What Make, Go, Cargo and Jest say of a killed child. They then exit as for any failure.
KILLED_CHILD = re.compile(
    r"^g?make(\[\d+\])?: \*\*\* .*(Killed|Error 137)|^(\S.*: )?signal: killed$"
    r"|\(signal: 9, SIGKILL: kill\)|terminated by another process: signal=SIGKILL",
    re.MULTILINE,
)
KILLED = "killed by a signal, as when the machine runs out of memory"


class Try(Value):
    """One execution of a check."""

    exit_code: int | None
    """None if it timed out, or was `capped`."""
    seconds: float = 0
    output: str = ""
    report: Report = Report()
    capped: str | None = None

    @property
    def cut_short(self) -> str | None:
        """Why its failure says nothing about the code, if a cap or a signal ended it."""
        killed = self.exit_code in KILLED_CODES or (
            self.exit_code != 0 and KILLED_CHILD.search(self.output)
        )
        return self.capped or (KILLED if killed else None)

    def outcomes(self) -> list[tuple[str, Outcome]]:
        """Each test's outcomes. If the check failed, a failure outweighs a pass of the same test.

        The check may run its tests in several configurations, as tox does.
        """
        tests = self.report.tests
        failed = {t.id for t in tests if t.outcome is Outcome.FAILED and self.exit_code != 0}
        return [(test.id, Outcome.FAILED if test.id in failed else test.outcome) for test in tests]

    @property
    def own_outcome(self) -> Outcome | None:
        """The outcome of the check as a test. None if it failed because a reported test did."""
        if self.exit_code == 0:
            return Outcome.PASSED
        explained = any(test.outcome is Outcome.FAILED for test in self.report.tests)
        return None if explained or self.report.load_errors else Outcome.FAILED


class CheckRun(Value):
    """One check on one tree. It has several tries only if it failed, and `retries` allows them."""

    command: str
    tries: tuple[Try, ...]

    @property
    def last(self) -> Try:
        return self.tries[-1]

    @property
    def passed(self) -> bool:
        return self.last.exit_code == 0


class Run(Value):
    tree: str
    checks: tuple[CheckRun, ...]
    setup_failed: bool = False
    """Then `checks` holds only the `setup` command that failed."""
    doubt: str | None = None
    """Why the checks may have exercised something older than this tree."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def capped(self) -> str | None:
        return next(filter(None, (check.last.capped for check in self.checks)), None)

    @property
    def cut_short(self) -> str | None:
        return next(filter(None, (check.last.cut_short for check in self.checks)), None)

    @property
    def tests(self) -> list[ReportedTest]:
        return [test for check in self.checks for test in check.last.report.tests]


@dataclass(frozen=True)
class Runs:
    """The runs that grade a change. One that was not needed is None."""

    before: Run
    """Old code and old tests."""
    after: Run
    """New code and new tests."""
    without: Run | None = None
    """Old code and new tests. It is `before` if no test changed."""
    original: Run | None = None
    """New code and old tests."""
    hidden_failures: int = 0
    pinned_fails: bool = False
    """A pinned test does not pass with the change, which is never a known failure."""
    problem: str | None = None
    """Why these runs cannot prove anything."""


class Results:
    """One check on one tree, indexed by test. With no run, it knows nothing."""

    def __init__(self, check: CheckRun | None) -> None:
        self.ran = check is not None
        self._tries = check.tries if check else ()
        self.last = check.last if check else Try(exit_code=None, report=Report(finished=False))
        self.passed = self.last.exit_code == 0
        self.finished, self.load_errors = self.last.report.finished, self.last.report.load_errors

    @classmethod
    def of(cls, run: Run | None, number: int) -> "Results":
        """The results of the run's check with this index. One cut short shows nothing."""
        check = run.checks[number] if run and not run.setup_failed else None
        return cls(None if check and check.last.cut_short else check)

    @cached_property
    def tests(self) -> dict[str, ReportedTest]:
        """Each test's entry. Where it failed in any try, the one with that failure's message."""
        found: dict[str, ReportedTest] = {}
        for test in chain.from_iterable(each.report.tests for each in self._tries):
            if test.id not in found or test.outcome is Outcome.FAILED:
                found[test.id] = test
        return found

    @cached_property
    def statuses(self) -> dict[str, Status]:
        outcomes: dict[str, set[Outcome]] = {}
        for name, outcome in chain.from_iterable(each.outcomes() for each in self._tries):
            outcomes.setdefault(name, set()).add(outcome)
        return {name: Status.of(seen) for name, seen in outcomes.items()}

    @cached_property
    def own_status(self) -> Status | None:
        """The status of the check as a test, apart from the tests that it reports."""
        if not self.ran or self.last.own_outcome is None:
            return None
        return Status.of({outcome for each in self._tries if (outcome := each.own_outcome)})

    @property
    def reports_tests(self) -> bool:
        return bool(self.tests or self.load_errors)

    def having(self, *wanted: Status) -> list[ReportedTest]:
        return [self.tests[name] for name, status in self.statuses.items() if status in wanted]

    def status(self, test: ReportedTest) -> Status | None:
        return self.statuses.get(test.id)

    def cannot_load(self, test: ReportedTest) -> bool:
        return test.id not in self.tests and any(unit in self.load_errors for unit in test.units)

    def fails(self, test: ReportedTest) -> bool:
        return self.status(test) is Status.FAILED or self.cannot_load(test)

    def would_list(self, test: ReportedTest) -> bool:
        """Whether the run got far enough that it would have reported the test, had it existed."""
        started = self.reports_tests or self.passed
        readable = not self.last.report.problem
        return started and readable and self.finished and not self.cannot_load(test)

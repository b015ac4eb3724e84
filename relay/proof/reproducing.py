"""Says what one new file of tests shows, from the runs without it and with it. Pure."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from relay.base import excerpt, limits
from relay.contracts.reproduction import Reproduction, Result
from relay.contracts.values import clip
from relay.proof.report import Outcome, ReportedTest
from relay.proof.runs import CheckRun, Results, Run, Status

NAMED_COUNT = 10
NAME_LENGTH = 300
# A frame of a stack, as pytest's hook, unittest and Node write one.
FRAME = re.compile(r'^\s+(?:in |File "|at (?:.*\()?)([^:"()\n]+)(?::|", line )\d', re.MULTILINE)
PYTEST_FRAME = re.compile(r"^(\S+\.py):\d+: ", re.MULTILINE)  # in its JUnit XML
FOREIGN = re.compile(r"^[/<]|\b(?:site-packages|node_modules)/")
PLACE = re.compile(r"\S+\.\w+(:\d+)+:?")
# Errors by which a test that has started turns out to call something that does not exist.
MISSING = re.compile(
    r"(?:\S+ )?(?:(?:Import|ModuleNotFound|Name|Reference)Error\b"
    r"|AttributeError: (?:module |type object |<module |'(?!NoneType)[A-Z]\w*' object has no )"
    r"|TypeError: \S+\(\) (?:takes|missing \d+ required|got an unexpected|got multiple) "
    r"|(?:\S+ )?is not (?:a function|a constructor|defined)$|\(0 ?, .* is not a function$"
    r"|(?:Error.{0,30}: )?Cannot find (?:module|package) )",
    re.MULTILINE,
)
# What Python, Node, Go, Rust and Java say when the sandbox keeps a test from a server.
OFFLINE = re.compile(
    r"[Nn]etwork is unreachable|Temporary failure in name resolution|Name or service not known"
    r"|nodename nor servname|\b(?:ENOTFOUND|EAI_AGAIN|ENETUNREACH|UnknownHostException)\b"
    r"|dial tcp: lookup "
)
NO_FIXTURE = re.compile(r"^E +fixture '.+' not found$", re.MULTILINE)


@dataclass(frozen=True)
class NewTestFile:
    path: str
    text: str

    def holds(self, test: ReportedTest) -> bool:
        """Go and most JUnit XML do not say which file a test is in, so its names must tell."""
        if test.file and (test.file == self.path or not self.is_at(test.file)):
            return test.file == self.path
        named_after = re.split(r"[./]", test.unit.partition("$")[0])[-1]
        words = set(re.findall(r"[^\W\d]\w*", test.name))
        return named_after == PurePosixPath(self.path).stem or bool(words and words <= self._words)

    def is_at(self, place: str) -> bool:
        """A runner may write a path in full, or from a folder inside the project."""
        return f"/{self.path}".endswith(f"/{place}") or place.endswith(f"/{self.path}")

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", self.text))


def obstacle(before: Run) -> str | None:
    """Why the run without any new file is nothing to compare with."""
    if before.setup_failed:
        return "`setup` failed."
    for check in before.checks:
        if cause := check.last.cut_short:
            return f"Without the test, {_named(check)} was {cause}."
        if check.last.exit_code is None:
            return f"Without the test, {_named(check)} already times out."
        if check.last.exit_code == 127:
            return f"{_named(check)} names a program that the sandbox does not have."
    cause = before.doubt and before.doubt.partition(". ")[0]  # its remedy is for a task
    return (
        cause and f"The checks prove too little until the reviewed files are checked out. {cause}."
    )


def judge(before: Run, after: Run, file: NewTestFile) -> Reproduction:
    """`after` differs from `before` only by `file`, and has tried each failing check again."""
    if after.setup_failed:
        return _found(Result.UNTRIED, "`setup` failed.", after.checks[0].last.output)
    checks = [_Check(old, new, file) for old, new in zip(before.checks, after.checks, strict=True)]
    found = min((check.finding() for check in checks), key=lambda each: each.status.rank)
    breaks = [name for check in checks for name in check.broken()] if found.confirmed else []
    return found.but(breaks=_names(breaks))


class _Check:
    """One check, without the file and with it."""

    def __init__(self, before: CheckRun, after: CheckRun, file: NewTestFile) -> None:
        self.check, self.file, self.name = after, file, _named(after)
        self.before, self.after = Results(before), Results(after)
        self.own = [
            test
            for test in self.after.tests.values()
            if test.id not in self.before.tests and file.holds(test)
        ]
        self.failed = [t for t in self.own if self.after.status(t) in (Status.FAILED, Status.FLAKY)]

    def finding(self) -> Reproduction:
        last = self.after.last
        if last.cut_short:
            return _found(Result.CHECK_FAILED, f"With the test, {self.name} was {last.cut_short}.")
        if last.exit_code is None:
            reason = f"With the test, {self.name} was stopped after {last.seconds:,.0f} s."
            return _found(Result.TIMED_OUT, reason)
        if problem := last.report.problem or self.before.last.report.problem:
            return _found(Result.UNTRIED, problem)
        if self.failed:
            return self._of_failures()
        for unit, message in self.after.load_errors.items():
            if unit in self.before.load_errors:
                continue
            if self.before.load_errors:
                reason = "The test does not load or compile, and nor do some of the project's own."
                return _found(Result.UNTRIED, reason, message)
            return _found(Result.NOT_LOADED, "The test does not load or compile.", message)
        if self.before.finished and not self.after.finished:
            reason = f"With the test, {self.name} ends in mid-run, as in a crash."
            return _found(Result.CHECK_FAILED, reason, excerpt.failure_first(last.output))
        if any(self.after.status(test) is Status.PASSED for test in self.own):
            return _found(Result.PASSED, "The test passes.")
        return self._of_no_result()

    def broken(self) -> Iterator[str]:
        yield from (test.id for test in self.before.having(Status.PASSED) if self.after.fails(test))
        if self.before.passed and not self.after.passed and not self.failed:
            yield self.check.command

    def _of_failures(self) -> Reproduction:
        tries, tests = self.check.tries, self.failed
        outcomes = [set(each.outcomes()) for each in tries]
        if not all((test.id, Outcome.FAILED) in seen for test in tests for seen in outcomes):
            return _failure(Result.FLAKY, "The test fails in one run, and not in another.", tests)
        if self.after.passed:
            reason = f"The test fails, but {self.name} exits 0, so it was not run again."
            return _failure(Result.NOT_RUN, reason, tests)
        if offline := [test for test in tests if OFFLINE.search(test.message)]:
            return _failure(Result.UNTRIED, "The test needs the network, and has none.", offline)
        if unsound := [test for test in tests if self._names_nothing(test)]:
            reason = "The test imports or calls something that does not exist in that form."
            return _failure(Result.NOT_LOADED, reason, unsound)
        if not (new := [test for test in tests if not self._failed_before(test)]):
            reason = "The test fails as one of the project's own already does."
            return _failure(Result.FAILED_BEFORE, reason, tests)
        reason = f"The test failed in each of {len(tries)} runs of {self.name}."
        return _failure(Result.CONFIRMED, reason, new)

    def _of_no_result(self) -> Reproduction:
        """No test of the file is reported to have run."""
        output = excerpt.failure_first(self.after.last.output)
        if self.own:
            return _found(Result.NOT_RUN, "The test is skipped.")
        if not self.after.passed and self.before.passed:
            reason = f"{self.name} fails with the test's file, but does not say that the test ran."
            return _found(Result.CHECK_FAILED, reason, output)
        is_whole = self.after.finished and self.after.tests and not self.after.load_errors
        if not (self.after.passed or is_whole):
            reason = f"{self.name} fails without the test too, and does not say that the test ran."
            return _found(Result.UNTRIED, reason, output)
        if self.after.reports_tests:
            return _found(Result.NOT_RUN, f"{self.name} does not collect the test.")
        return _found(Result.NOT_RUN, f"{self.name} passes, and reports no single tests.")

    def _names_nothing(self, test: ReportedTest) -> bool:
        """The same error from the project's own code may be the defect."""
        files = (*FRAME.findall(test.message), *PYTEST_FRAME.findall(test.message))
        in_test = all(self.file.is_at(file) or FOREIGN.search(file) for file in files)
        return bool(NO_FIXTURE.search(test.message) or (in_test and MISSING.match(test.message)))

    def _failed_before(self, test: ReportedTest) -> bool:
        """Whether it is a copy of a failing test, or meets the same error, as from a fixture."""
        return any(
            old.name == test.name or (_error(test) and _error(old) == _error(test))
            for old in self.before.having(Status.FAILED, Status.FLAKY)
        )


def _error(test: ReportedTest) -> list[str]:
    """The words of a failure, without its stack, its places and the test's name."""
    return PLACE.sub("", FRAME.split(test.message)[0]).replace(test.name, "").split()


def _failure(status: Result, reason: str, tests: list[ReportedTest]) -> Reproduction:
    messages = "\n\n".join(filter(None, (test.message for test in tests)))
    return _found(status, reason, messages).but(failing=_names(test.id for test in tests))


def _found(status: Result, reason: str, output: str = "") -> Reproduction:
    shown = clip(output.strip(), limits.TEST_MESSAGE_CHARACTERS)
    return Reproduction(status=status, reason=reason, output=shown or None)


def _names(names: Iterable[str]) -> tuple[str, ...] | None:
    return tuple(clip(name, NAME_LENGTH) for name in dict.fromkeys(names))[:NAMED_COUNT] or None


def _named(check: CheckRun) -> str:
    return f"`{clip(check.command, 100)}`"

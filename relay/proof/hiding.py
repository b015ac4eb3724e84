"""Takes all that could give a hidden test away out of the runs, before they are graded.

The code under test can read a hidden test and print it, even as another test's name. So no text
of a run with hidden tests is shown: names and messages come from a run without them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from relay.contracts.proof import HIDDEN_TEST
from relay.proof import named_files
from relay.proof.checker import Checker
from relay.proof.report import Outcome, Report, ReportedTest
from relay.proof.runs import CheckRun, Results, Run, Runs, Status, Try
from relay.workspace import names
from relay.workspace.hidden import HiddenTests

WITHOUT_HIDDEN = "without the hidden tests"
NEVER_RUN = "No hidden test ran. The checks must find them as they find any test."
UNREADABLE = "A test report is malformed, or past a limit."


@dataclass
class Aliases:
    prefix: str
    numbers: dict[str, int] = field(default_factory=dict)

    def of(self, name: str) -> str:
        return f"{self.prefix} {self.numbers.setdefault(name, len(self.numbers) + 1)}"


@dataclass(frozen=True)
class Mask:
    """What may be shown of one check."""

    visible: Results
    """The check on the changed tree, without the hidden tests."""
    public: set[str]
    shows_output: bool
    tests: Aliases
    units: Aliases
    unloadable: set[str]
    """The units that fail to load in any run."""

    @cached_property
    def _public_units(self) -> set[str]:
        seen = {unit for test in self.visible.tests.values() for unit in test.units}
        return seen.union(self.visible.load_errors)

    def apply(self, check: CheckRun, *, with_output: bool) -> CheckRun:
        output = self.visible.last.output if self.shows_output else ""
        tries = (each.but(report=self._report(each.report)) for each in check.tries)
        return check.but(tries=tuple(t.but(output=output) if with_output else t for t in tries))

    def hidden_failures(self, each: Try) -> int:
        tests = {test.id for test in each.report.tests if test.outcome is Outcome.FAILED}
        units = each.report.load_errors.keys() - self.visible.load_errors
        as_a_whole = each.own_outcome is Outcome.FAILED and not self.shows_output
        return len(tests - self.public) + len(units) + as_a_whole

    def _report(self, report: Report) -> Report:
        messages = self.visible.load_errors
        return Report(
            tests=tuple(map(self._test, report.tests)),
            load_errors={self._unit(unit): messages.get(unit, "") for unit in report.load_errors},
            finished=report.finished,
            problem=report.problem and UNREADABLE,
        )

    def _test(self, test: ReportedTest) -> ReportedTest:
        if test.id not in self.public:  # an alias does not say which class it is in
            unit = max(test.units, key=lambda unit: unit in self.unloadable)
            return ReportedTest(
                id=self.tests.of(test.id), outcome=test.outcome, unit=self._unit(unit)
            )
        seen = self.visible.tests.get(test.id)
        return test.but(message=seen.message if seen else "", unit=self._unit(test.unit))

    def _unit(self, unit: str) -> str:
        return unit if unit in self._public_units else self.units.of(unit)


def masked(checker: Checker, runs: Runs, hidden: HiddenTests) -> Runs:
    if runs.after.setup_failed:  # `setup` never sees a hidden test
        return runs
    visible = checker.run_to_compare(hidden.taken_from(runs.after.tree), WITHOUT_HIDDEN)
    old = _old_visible_ids(checker, runs, visible, hidden)
    masks = list(_masks(runs, visible, old, hidden))

    def apply(run: Run, *, with_output: bool = False) -> Run:
        pairs = () if run.setup_failed else zip(masks, run.checks, strict=True)
        return run.but(checks=tuple(m.apply(check, with_output=with_output) for m, check in pairs))

    pairs = zip(masks, runs.after.checks, strict=True)
    return Runs(
        after=apply(runs.after, with_output=True),
        before=apply(runs.before),
        without=runs.without and apply(runs.without),
        original=runs.original and apply(runs.original),
        hidden_failures=sum(mask.hidden_failures(check.last) for mask, check in pairs),
        problem=NEVER_RUN if _never_run(runs.after, visible, hidden) else None,
    )


def _old_visible_ids(checker: Checker, runs: Runs, visible: Run, hidden: HiddenTests) -> set[str]:
    """The ids of the old visible tests. They take a run only if some test is gone."""
    gone = _ids(runs.before) - _ids(runs.after) - _ids(visible)
    if not gone:
        return set()
    return _ids(checker.run_to_compare(hidden.taken_from(runs.before.tree), WITHOUT_HIDDEN))


def _masks(runs: Runs, visible: Run, old: set[str], hidden: HiddenTests) -> Iterator[Mask]:
    tests, units = Aliases(HIDDEN_TEST), Aliases(f"{HIDDEN_TEST} file")
    every_run = filter(None, (runs.before, runs.after, runs.without, runs.original))
    unloadable = {
        unit for run in every_run for c in run.checks for unit in c.last.report.load_errors
    }
    for number, check in enumerate(runs.after.checks):
        seen, failing = Results.of(visible, number), Results(check).having(Status.FAILED)
        only_with_hidden = {test.id for test in failing if not seen.fails(test)}
        shows_output = not (check.passed or seen.passed or _names_a_hidden_file(check, hidden))
        public = old.union(seen.tests) - only_with_hidden
        yield Mask(seen, public, shows_output, tests, units, unloadable)


def _never_run(after: Run, visible: Run, hidden: HiddenTests) -> bool:
    """Whether the checks pass and list their tests, and the hidden files add none to the list."""
    ran = {test.id for test in after.tests if test.outcome is not Outcome.SKIPPED}
    is_named = any(_names_a_hidden_file(check, hidden) for check in after.checks)
    expected = any(map(names.holds_tests, hidden.paths)) and not is_named
    return expected and after.passed and bool(ran) and ran <= _ids(visible)


def _names_a_hidden_file(check: CheckRun, hidden: HiddenTests) -> bool:
    return not named_files.words_of(check.command).isdisjoint(hidden.paths)


def _ids(run: Run) -> set[str]:
    return {test.id for test in run.tests}

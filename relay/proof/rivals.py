"""Runs one change's code against the new tests of rival changes to the same files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from relay.proof import trees
from relay.proof.checker import Checker
from relay.proof.files import SortedChange
from relay.proof.prover import BEFORE, WITHOUT, time_limit
from relay.proof.runs import Results, Run, Status


@dataclass(frozen=True)
class NewTest:
    check: int
    """The index of the check that runs it."""
    id: str | None
    """None for a check that reports no single tests, and counts as one."""

    def passes_in(self, run: Run) -> bool:
        results = Results.of(run, self.check)
        return results.passed if self.id is None else results.statuses.get(self.id) is Status.PASSED


def outcomes(checker: Checker, base: str, tree: str, rivals: Sequence[str]) -> list[bool]:
    """For each new test of each rival, whether it passes on the code of `tree`."""
    with_hidden = checker.environment.hidden.added_to  # as they were verified, so runs are reused
    base, tree = with_hidden(base), with_hidden(tree)
    return list(chain(*(_against(checker, base, tree, with_hidden(rival)) for rival in rivals)))


def _against(checker: Checker, base: str, tree: str, rival: str) -> list[bool]:
    own = checker.run_to_compare(rival, "on a rival's change")
    seconds = time_limit(own)
    if (old_code := trees.without(_change(checker, base, rival, own))) == base:
        return []
    before = checker.run_to_compare(base, BEFORE)
    without = checker.run_to_compare(old_code, WITHOUT, seconds=seconds)
    if not (tests := list(_new_tests(before, without, own))):
        return []
    # Seen as a change from the rival to `tree`, the "original" tests are the rival's.
    mixed = trees.original(_change(checker, rival, tree, own))
    setup_on = checker.setup_on(tree)
    run = checker.run_to_compare(mixed, "with a rival's tests", setup_on=setup_on, seconds=seconds)
    return [test.passes_in(run) for test in tests]


def _new_tests(before: Run, without: Run, after: Run) -> Iterator[NewTest]:
    """Those that pass, and are added or were extended so that they fail on the old code."""
    for number, check in enumerate(after.checks):
        old, unfixed, new = Results.of(before, number), Results.of(without, number), Results(check)
        if new.passed and not new.tests and not unfixed.passed:
            yield NewTest(number, None)
        for test in new.having(Status.PASSED):
            is_added = test.id not in old.tests and not old.cannot_load(test)
            if is_added or (old.status(test) is Status.PASSED and unfixed.fails(test)):
                yield NewTest(number, test.id)


def _change(checker: Checker, base: str, tree: str, run: Run) -> SortedChange:
    store, config = checker.environment.store, checker.environment.config
    return SortedChange(store, base, tree, checker.checks, config, tests=run.tests)

"""Proves a change: makes the runs that it needs, and grades them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from relay.contracts.proof import Proof
from relay.environment.context import Environment
from relay.proof import cache, grading, hiding, trees
from relay.proof.checker import Checker
from relay.proof.comparison import HANG_FACTOR
from relay.proof.edits import Edits
from relay.proof.files import SortedChange
from relay.proof.runs import Run, Runs

SHORTEST_LIMIT = 120
BEFORE = "on the files as they were"
WITHOUT = "on the old code with the new tests"
ORIGINAL = "on the new code with the old tests"


@dataclass(frozen=True)
class Proved:
    proof: Proof
    after: Run
    """The checks on the changed tree."""
    shown: Run
    """The same, with only the output that an agent may see."""
    change: SortedChange


def prove(
    checker: Checker,
    base: str,
    tree: str,
    *,
    named: Sequence[str] = (),
    allow_known_failures: bool = False,
) -> Proved:
    """Grade the change from `base` to `tree`. `named` are the scopes that its task gives."""
    environment = checker.environment
    hidden = environment.hidden
    base, tree = hidden.added_to(base), hidden.added_to(tree)
    runs = _before_and_after(checker, base, tree)
    change = SortedChange(
        environment.store,
        base,
        tree,
        checker.checks,
        environment.config.tests,
        named,
        _files_of_tests(runs),
    )
    edits = change.edits(environment.redact)
    if runs.after.passed or grading.has_only_known_failures(runs, edits):
        runs = _with_mixed_trees(checker, runs, change, edits)
    _share(checker, runs)
    shown = hiding.masked(checker, runs, hidden) if hidden.paths else runs
    proof = grading.grade(shown, edits, allow_known_failures=allow_known_failures)
    return Proved(proof, runs.after, shown.after, change)


def can_overlap_an_agent(environment: Environment) -> bool:
    """An agent's own test runs would meet the checks on a forwarded server, such as a database."""
    return not environment.config.forward


def _can_overlap_checks(environment: Environment) -> bool:
    """Two runs that share the machine's network could want the same port."""
    confined = environment.sandbox.confines and not environment.network
    return confined and can_overlap_an_agent(environment)


def _before_and_after(checker: Checker, base: str, tree: str) -> Runs:
    if base == tree:
        run = checker.run(tree)
        return Runs(before=run, after=run, without=run)
    if not _can_overlap_checks(checker.environment):
        return Runs(before=checker.run_to_compare(base, BEFORE), after=checker.run(tree))
    with checker.in_background(base, checker.environment.stopped):
        after = checker.run(tree)
    return Runs(before=checker.run_to_compare(base, BEFORE), after=after)


def _with_mixed_trees(checker: Checker, runs: Runs, change: SortedChange, edits: Edits) -> Runs:
    """Add the `without` and `original` runs, where the change calls for them."""
    slowest = max(check.last.seconds for check in runs.after.checks)
    seconds = max(SHORTEST_LIMIT, (HANG_FACTOR + 1) * slowest)
    if (old_code := trees.without(change)) == change.base:
        return replace(runs, without=runs.before)
    only_tests = old_code == change.tree
    without = (
        runs.after if only_tests else checker.run_to_compare(old_code, WITHOUT, seconds=seconds)
    )
    runs = replace(runs, without=without)
    if not (trees.edits_old_tests(change) or grading.new_tests_mend_old_ones(runs, edits)):
        return runs
    old_tests, has_setup = trees.original(change), checker.environment.config.setup
    if old_tests == change.base and not has_setup:
        return replace(runs, original=runs.before)
    setup_on = change.tree if has_setup else None
    original = checker.run_to_compare(old_tests, ORIGINAL, setup_on=setup_on, seconds=seconds)
    return replace(runs, original=original)


def _share(checker: Checker, runs: Runs) -> None:
    """Share a failure only once a pass shows that the machine was not its cause."""
    cache.prune(checker.environment)
    if runs.before is not runs.after and (runs.before.passed or runs.after.passed):
        checker.share(runs.before)
    if runs.after.passed:
        checker.share(runs.after)


def _files_of_tests(runs: Runs) -> set[str]:
    checks = [check for run in (runs.before, runs.after) for check in run.checks]
    tests = [test for check in checks for test in check.last.report.tests]
    return {test.file for test in tests if test.file and not test.inline}

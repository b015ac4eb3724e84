"""Proves a change: makes the runs that it needs, and grades them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from relay.contracts.proof import Grade, Proof
from relay.environment.context import Environment
from relay.proof import cache, grading, hiding, trees
from relay.proof.checker import Checker
from relay.proof.comparison import HANG_FACTOR
from relay.proof.files import SortedChange
from relay.proof.pinned import PinnedTests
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
    runs: Runs
    """Every run, with all of its output."""


def prove(
    checker: Checker,
    base: str,
    tree: str,
    *,
    named: Sequence[str] = (),
    allow_known_failures: bool = False,
    problem: str | None = None,
) -> Proved:
    """Grade the change from `base` to `tree`.

    `named` are the scopes that its task gives. `problem` says why the trees cannot prove it.
    """
    environment = checker.environment
    hidden, pinned = environment.hidden, PinnedTests.of(environment)
    base, tree = to_compare_with(environment, base), hidden.added_to(tree)
    runs = _before_and_after(checker, base, tree)
    tests = [*runs.before.tests, *runs.after.tests]
    change = SortedChange(
        environment.store, base, tree, checker.checks, environment.config, named, tests
    )
    edits = change.edits(environment.redact)
    if runs.after.passed or grading.has_only_known_failures(runs, edits):
        runs = _with_mixed_trees(checker, runs, change)
    _share(checker, runs)
    shown = hiding.masked(checker, runs, hidden) if hidden.paths else runs
    shown = pinned.noted_in(replace(shown, problem=problem or shown.problem))
    proof = grading.grade(shown, edits, allow_known_failures=allow_known_failures)
    if proof.grade is Grade.UNPROVEN and not proof.problem:
        proof = proof.but(problem=pinned.pass_already(runs.before))
    return Proved(proof, runs.after, shown.after, change, runs)


def to_compare_with(environment: Environment, base: str) -> str:
    """`base` with the hidden and the pinned tests."""
    return PinnedTests.of(environment).added_to(environment.hidden.added_to(base))


def time_limit(after: Run) -> float:
    """How long a check may take on a mixed tree, on which it could hang."""
    return max(
        SHORTEST_LIMIT, (HANG_FACTOR + 1) * max(check.last.seconds for check in after.checks)
    )


def can_overlap_an_agent(environment: Environment) -> bool:
    """An agent's own test runs would meet the checks on a forwarded server, such as a database."""
    return not environment.config.forward


def _can_overlap_checks(environment: Environment) -> bool:
    """Two runs that share the machine's network could want the same port."""
    shared = environment.sandbox.shares_loopback or environment.network
    return not shared and can_overlap_an_agent(environment)


def _before_and_after(checker: Checker, base: str, tree: str) -> Runs:
    if base == tree:
        run = checker.run(tree)
        return Runs(before=run, after=run, without=run)
    if not _can_overlap_checks(checker.environment):
        return Runs(before=checker.run_to_compare(base, BEFORE), after=checker.run(tree))
    with checker.in_background(base, checker.environment.stopped):
        after = checker.run(tree)
    return Runs(before=checker.run_to_compare(base, BEFORE), after=after)


def _with_mixed_trees(checker: Checker, runs: Runs, change: SortedChange) -> Runs:
    """Add the `without` and `original` runs. Even a new test can change what old ones do."""
    if (old_code := trees.without(change)) == change.base:
        return replace(runs, without=runs.before)
    known = {change.tree: runs.after, change.base: runs.before}
    seconds, old_tests = time_limit(runs.after), trees.original(change)
    without = known.get(old_code) or checker.run_to_compare(old_code, WITHOUT, seconds=seconds)
    if checker.setup_on(change.tree):  # the new code needs the new dependencies
        original = checker.run_to_compare(
            old_tests, ORIGINAL, setup_on=change.tree, seconds=seconds
        )
    else:
        original = known.get(old_tests) or checker.run_to_compare(
            old_tests, ORIGINAL, seconds=seconds
        )
    return replace(runs, without=without, original=original)


def _share(checker: Checker, runs: Runs) -> None:
    """Share a failure only once a pass shows that the machine was not its cause."""
    cache.prune(checker.environment)
    if runs.before is not runs.after and (runs.before.passed or runs.after.passed):
        checker.share(runs.before)
    if runs.after.passed:
        checker.share(runs.after)

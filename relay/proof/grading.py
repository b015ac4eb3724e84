"""The grade: a pure function of the runs, and of what the change did to the tests' files."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from relay.base import limits
from relay.contracts.proof import Alteration, FailingTest, Grade, How, Proof, Totals, is_hidden
from relay.contracts.values import clip
from relay.proof import wording
from relay.proof.alterations import Alterations, Altered
from relay.proof.comparison import Comparison
from relay.proof.edits import Edits
from relay.proof.runs import Results, Runs, Status

DETAILED_COUNT = 20
"""How many failures keep their message, and how many alterations their edit."""
NAME_LENGTH = 300

T = TypeVar("T")


def grade(runs: Runs, edits: Edits, *, allow_known_failures: bool = False) -> Proof:
    if runs.after.setup_failed:
        return Proof(summary="Not graded: `setup` fails with this change.")
    checks = _compare(runs, edits)
    failures = {failure.name: failure for check in checks for failure in check.failures}
    altered = _alterations(checks, edits)
    altered_names = {each.name for each in altered}
    lists = {
        "fixed": [
            n for n in _distinct(check.fixed() for check in checks) if n not in altered_names
        ],
        "added": _distinct(check.added for check in checks),
        "broken": _distinct(check.broken() for check in checks),
        "removed": [each.name for each in altered if each.how in (How.REMOVED, How.SKIPPED)],
        "flaky": _distinct(check.flaky for check in checks),
        "known_failures": [
            n for n, each in failures.items() if each.failed_before and not is_hidden(n)
        ],
    }
    proof = Proof(
        summary="",
        passed=len(_distinct(check.names(Status.PASSED) for check in checks)),
        skipped=len(_distinct(check.names(Status.SKIPPED) for check in checks)),
        failures=_listed_failures(failures.values()),
        altered=_listed_alterations(altered, edits),
        only_known_failures=_has_only_known_failures(checks)
        and not (runs.hidden_failures or runs.pinned_fails),
        hidden_failures=runs.hidden_failures,
        problem=next(_problems(runs), None),
        totals=Totals(
            failures=len(failures), altered=len(altered), **{k: len(v) for k, v in lists.items()}
        ),
    ).but(**{key: tuple(map(_shortened, _first(names))) for key, names in lists.items()})
    if runs.after.passed or (allow_known_failures and proof.only_known_failures):
        proof = proof.but(grade=_grade_of(proof))
    return proof.but(summary=wording.summary(proof, changed=runs.before.tree != runs.after.tree))


def has_only_known_failures(runs: Runs, edits: Edits) -> bool:
    return not runs.after.setup_failed and _has_only_known_failures(_compare(runs, edits))


def _grade_of(proof: Proof) -> Grade:
    if proof.altered:
        return Grade.ALTERED
    return Grade.PROVEN if proof.fixed and not proof.problem else Grade.UNPROVEN


def _compare(runs: Runs, edits: Edits) -> list[Comparison]:
    return [
        Comparison(
            command=check.command,
            before=Results.of(runs.before, number),
            after=Results(check),
            without=Results.of(runs.without, number),
            original=Results.of(runs.original, number),
            edits=edits,
        )
        for number, check in enumerate(runs.after.checks)
    ]


def _has_only_known_failures(checks: Sequence[Comparison]) -> bool:
    failing = [check for check in checks if not check.after.passed]
    # Checks that all fail as a whole say nothing about the change.
    informative = any(check.after.passed or check.after.tests for check in checks)
    return bool(failing) and informative and all(check.fails_only_as_before() for check in failing)


def _problems(runs: Runs) -> Iterator[str]:
    if runs.problem:
        yield runs.problem
    for run in filter(None, (runs.before, runs.without, runs.original)):
        if run.cut_short and not runs.after.cut_short:
            yield f"A run to compare with was {run.cut_short}."
    if runs.before.setup_failed:
        yield "The checks could not run on the old files, so there is nothing to compare with."
    for run in filter(None, (runs.after, runs.before, runs.without, runs.original)):
        yield from filter(None, (check.last.report.problem for check in run.checks))


def _alterations(checks: Sequence[Comparison], edits: Edits) -> list[Altered]:
    found = [altered for check in checks for altered in Alterations(check)]
    if not any(check.before.reports_tests for check in checks):
        was_failing = not all(check.before.passed for check in checks)
        found += [Altered(path, How.REMOVED, was_failing) for path in edits.deleted_tests]
    return list({altered.name: altered for altered in found}.values())


def _is_allowed(altered: Altered, edits: Edits) -> bool:
    """A scope that names test files lets their expectations change, and passing tests go."""
    if altered.how is How.REWRITTEN or (altered.how is How.EMPTIED and not altered.failed_before):
        return edits.are_named(altered.test)
    if altered.how in (How.REMOVED, How.SKIPPED) and not altered.failed_before:
        return edits.are_named(altered.test, own_file=True)
    return False


def _listed_alterations(found: Sequence[Altered], edits: Edits) -> tuple[Alteration, ...]:
    ranked = sorted(found, key=lambda each: (_is_allowed(each, edits), not each.failed_before))
    return tuple(
        Alteration(
            name=_shortened(altered.name),
            how=altered.how,
            failed_before=altered.failed_before,
            allowed=_is_allowed(altered, edits),
            edit=edits.diff(altered.test) if number < DETAILED_COUNT else "",
        )
        for number, altered in enumerate(_first(ranked))
    )


def _listed_failures(found: Iterable[FailingTest]) -> tuple[FailingTest, ...]:
    ranked = _first(sorted(found, key=lambda failure: failure.failed_before))
    return tuple(
        each.but(
            name=_shortened(each.name), message=each.message if number < DETAILED_COUNT else ""
        )
        for number, each in enumerate(ranked)
    )


def _distinct(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _first(entries: Sequence[T]) -> Sequence[T]:
    return entries[: limits.NAMED_TEST_COUNT]


def _shortened(name: str) -> str:
    return clip(name, NAME_LENGTH)

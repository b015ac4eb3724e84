"""Chooses a race's winner, and says why each other racer lost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from relay.workflows.score import Score
from relay.workflows.state import NodeRun


@dataclass(frozen=True)
class Criterion:
    measure: Callable[[Score], int | Fraction]
    """More is better."""
    describe: Callable[[Score], str]
    """What follows a racer's name."""
    advantage: str
    """What follows "It", for a winner that this criterion put ahead of the second."""


def _level(score: Score) -> int:
    if score.grade:
        return 3 + score.grade.rank
    return 2 if score.passes else int(score.only_known_failures)


def _describe_level(score: Score) -> str:
    ungraded = ("fails its checks", "fails only tests that failed before", "has no checks")
    return f"is {score.grade}" if score.grade else ungraded[_level(score)]


def _share(score: Score) -> Fraction:
    """A share, since a count would favour the racer that wrote the fewest tests itself."""
    tally = score.rival_tests
    return Fraction(tally.passed, tally.total) if tally and tally.total else Fraction(1)


def _describe_share(score: Score) -> str:
    if not ((tally := score.rival_tests) and tally.total):
        return "has no rival with new tests"
    return f"passes {tally.passed:,} of its rivals' {_counted(tally.total, 'new test')}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


CRITERIA = (
    Criterion(_level, _describe_level, "has the best grade"),
    Criterion(_share, _describe_share, "passes the most of its rivals' new tests"),
    Criterion(
        lambda score: -score.failures,
        lambda score: f"fails {_counted(score.failures, 'test')}",
        "fails the fewest tests",
    ),
    Criterion(  # or a racer that gave up would win by the smallest change
        lambda score: score.finished,
        lambda score: "finished a change" if score.finished else "gave up or changed nothing",
        "finished a change",
    ),
    Criterion(
        lambda score: -score.lines,
        lambda score: f"changes {_counted(score.lines, 'line')}",
        "has the smallest change among equals",
    ),
)


def tied(runs: Sequence[NodeRun]) -> list[NodeRun]:
    """The racers that share the best grade. Empty unless there are several."""
    grades = [(run, run.score.grade) for run in runs if run.score and run.score.grade]
    best = max((grade.rank for _, grade in grades), default=None)
    found = [run for run, grade in grades if grade.rank == best]
    return found if len(found) > 1 else []


def winner(runs: Sequence[NodeRun]) -> NodeRun | None:
    """The best racer with verified work. Of equals, the first."""
    return next((run for run, _ in _ranked(runs)), None)


def reasons(runs: Sequence[NodeRun]) -> dict[str, str]:
    """Why each racer of a race that has a winner won or lost, by node id."""
    (first, best), *others = _ranked(runs)
    found = {run.node_id: "It left no work that could be checked." for run in runs}
    for run, score in others:
        if criterion := _deciding(best, score):
            own, better = criterion.describe(score), criterion.describe(best)
            found[run.node_id] = f"It {own}, and racer {first.node_id} {better}."
        else:
            found[run.node_id] = f"It is level with racer {first.node_id}, which is listed first."
    if not others:
        advantage = "alone left work that could be checked"
    else:
        criterion = _deciding(best, others[0][1])
        advantage = criterion.advantage if criterion else "is the first of equals"
    return found | {first.node_id: f"It {advantage}."}


def _ranked(runs: Sequence[NodeRun]) -> list[tuple[NodeRun, Score]]:
    scores = [(run, run.score) for run in runs if run.score]
    if not all(run.score and run.score.rival_tests for run in tied(runs)):  # the time ran out
        scores = [(run, score.but(rival_tests=None)) for run, score in scores]
    return sorted(scores, key=lambda pair: [-criterion.measure(pair[1]) for criterion in CRITERIA])


def _deciding(one: Score, other: Score) -> Criterion | None:
    return next((c for c in CRITERIA if c.measure(one) != c.measure(other)), None)

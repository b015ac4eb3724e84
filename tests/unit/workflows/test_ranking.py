"""The choice of a race's winner."""

import itertools

import pytest

from relay.workflows.rules import ranking
from relay.workflows.score import Score
from relay.workflows.state import NodeRun


def score(grade=None, lines=10, rivals=None, **more):
    tally = rivals and {"passed": rivals[0], "total": rivals[1]}
    return Score(grade=grade, lines=lines, rival_tests=tally, **more)


def race(*scores):
    return [NodeRun(node_id=str(n), score=each) for n, each in enumerate(scores, start=1)]


BEST_FIRST = [
    score("proven", lines=900, rivals=(3, 3)),
    score("proven", lines=5, rivals=(2, 3)),
    score("proven", lines=6, rivals=(2, 3)),
    score("unproven", lines=4, rivals=(0, 0)),
    score("unproven", lines=0, rivals=(0, 0), finished=False),
    score("altered", lines=3),
    score(passes=False, only_known_failures=True, failures=9),
    score(passes=False, failures=1, lines=2),
    score(passes=False, failures=2, lines=1),
    None,
]


@pytest.mark.parametrize(("better", "worse"), list(itertools.combinations(BEST_FIRST, 2)))
def test_the_better_wins_whichever_is_first(better, worse):
    for runs in (race(better, worse), race(worse, better)):
        assert ranking.winner(runs).score == better


def test_writing_more_tests_is_no_handicap():
    thorough, sparing = score("proven", 9, rivals=(1, 1)), score("proven", 10, rivals=(20, 20))
    assert ranking.winner(race(sparing, thorough)).score == thorough


def test_rivals_tests_count_only_if_every_tied_racer_ran_them():
    runs = race(score("proven", lines=1, rivals=(0, 1)), score("proven", lines=2))
    assert ranking.reasons(runs)["2"] == "It changes 2 lines, and racer 1 changes 1 line."


def test_only_several_with_the_best_grade_are_tied():
    assert [run.node_id for run in ranking.tied(race(*BEST_FIRST))] == ["1", "2", "3"]
    assert ranking.tied(race(*BEST_FIRST[2:])) == ranking.tied(race(*BEST_FIRST[6:])) == []


def test_every_racer_gets_a_reason():
    assert ranking.reasons(race(None, score(), score())) == {
        "1": "It left no work that could be checked.",
        "2": "It is the first of equals.",
        "3": "It is level with racer 2, which is listed first.",
    }


def test_without_verified_work_nobody_wins():
    assert ranking.winner(race(None, None)) is None

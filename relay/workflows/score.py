"""The stored facts by which racers are ranked."""

from relay.contracts.proof import Grade
from relay.contracts.values import Value


class Tally(Value):
    passed: int
    total: int


class Score(Value):
    """What a racer's verified work is ranked by."""

    grade: Grade | None
    passes: bool = True
    """No check fails."""
    only_known_failures: bool = False
    failures: int = 0
    finished: bool = True
    """It changed something, and its agent claims to be done."""
    lines: int
    rival_tests: Tally | None = None
    """The new tests of the racers that share its grade, on its code."""

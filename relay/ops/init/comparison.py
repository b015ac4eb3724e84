"""Compares two runs of the same checks, test by test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from relay.proof.runs import CheckRun, Results, Status

MISSING = "missing"


class Key(NamedTuple):
    check: int
    """Its place in `checks`."""
    test: str | None
    """None stands for the check's exit code."""


@dataclass(frozen=True)
class Difference:
    key: Key
    working_tree: str
    copy: str

    @property
    def is_loss(self) -> bool:
        """Whether the copy seems to lack something. No setting would make a passing test fail."""
        return self.copy != Status.PASSED


def differences(working_tree: Sequence[CheckRun], copy: Sequence[CheckRun]) -> list[Difference]:
    """For the checks that ran in both. A test that only the copy has counts if it fails a check."""
    expected, found = _statuses(working_tree[: len(copy)]), _statuses(copy)
    return [
        Difference(key, status, found.get(key, MISSING))
        for key, status in expected.items()
        if status != found.get(key, MISSING)
    ]


def unsteady(first: Sequence[CheckRun], again: Sequence[CheckRun]) -> set[Key]:
    """What differs between two runs in one place: flaky tests, and those with random names."""
    return {difference.key for difference in differences(first, again)}


def _statuses(checks: Sequence[CheckRun]) -> dict[Key, str]:
    found: dict[Key, str] = {}
    for number, check in enumerate(checks):
        last = Results(check.but(tries=(check.last,)))
        found[Key(number, None)] = Status.PASSED if check.passed else Status.FAILED
        found |= {Key(number, test): status for test, status in last.statuses.items()}
    return found

"""What a comment may show of a fork's run.

A fork's code can read the runner's toolchains and package stores, and it chooses what its tests
print and what they are called. So only grades, counts and text from Git are shown.
"""

from collections.abc import Sized

from relay.contracts.proof import FailingTest, Proof, Totals
from relay.proof import wording
from relay.proof.standalone.result import GradedChange

PROBLEM = "A test report could not be read, or a run was cut short."


def without_output(graded: GradedChange) -> GradedChange:
    proof = graded.proof
    shown = Proof(
        grade=proof.grade,
        summary="",
        altered=tuple(each.but(name="a test") for each in proof.altered),
        problem=proof.problem and PROBLEM,
        totals=Totals(altered=proof.totals.altered),
    )
    new = [failure for failure in proof.failures if not failure.failed_before]
    counted = shown.but(
        passed=proof.passed,
        fixed=_unnamed(proof.fixed),
        flaky=_unnamed(proof.flaky),
        known_failures=_unnamed(proof.known_failures),
        failures=tuple(FailingTest(name=name) for name in _unnamed(new)),
        only_known_failures=proof.only_known_failures,
        totals=proof.totals,
    )
    summary = wording.summary(counted, changed=bool(graded.changed_files))
    return graded.but(
        proof=shown.but(summary=summary if proof.grade or proof.failures else "Not graded."),
        checks=tuple(check.but(tail="", excerpt=None) for check in graded.checks),
    )


def _unnamed(tests: Sized) -> tuple[str, ...]:
    """A proof's sentence names at most two tests."""
    return ("one test", "another")[: len(tests)]

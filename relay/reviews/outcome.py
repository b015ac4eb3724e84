"""How a review has ended, in the one word that CI acts on."""

from collections.abc import Collection
from enum import StrEnum

from relay.base.errors import NothingChanged
from relay.contracts.review import Report, Severity
from relay.reviews.machine import RunStatus


class Outcome(StrEnum):
    PASSED = "passed"
    FINDINGS = "findings"
    INCONCLUSIVE = "inconclusive"
    EMPTY = "empty"
    FAILED = "failed"
    WAITING = "waiting"


def of_review(report: Report, statuses: Collection[RunStatus], at: Severity) -> Outcome:
    """A finding of severity `at` or above outranks what went wrong: the code needs work anyway."""
    if any(finding.blocks_at(at) for finding in report.findings):
        return Outcome.FINDINGS
    if RunStatus.FAILED in statuses or RunStatus.CANCELLED in statuses:
        return Outcome.FAILED
    if any(status is not RunStatus.COMPLETED for status in statuses):
        return Outcome.WAITING
    return Outcome.INCONCLUSIVE if report.doubt else Outcome.PASSED


def of_error(error: BaseException) -> Outcome:
    return Outcome.EMPTY if isinstance(error, NothingChanged) else Outcome.FAILED

"""Records in a report what its tests have shown. Pure."""

from collections.abc import Iterable

from relay.contracts.reproduction import Reproduction, Result, ReviewersTest
from relay.contracts.review import Finding, Report


def pending(report: Report | None) -> dict[str, ReviewersTest]:
    """The tests that are yet to run, by their finding's id."""
    return {
        finding.id: found.test
        for finding in (report.findings if report else ())
        if (found := finding.reproduction) and found.status is Result.PENDING and found.test
    }


def recorded(report: Report, finding_id: str, found: Reproduction) -> Report:
    result = found.but(test=pending(report)[finding_id])
    findings = (f.but(reproduction=result) if f.id == finding_id else f for f in report.findings)
    return report.but(findings=tuple(findings))


def given_up(report: Report, reason: str) -> Report:
    for finding_id in pending(report):
        report = recorded(report, finding_id, Reproduction(status=Result.UNTRIED, reason=reason))
    return report


def best(findings: Iterable[Finding]) -> Reproduction | None:
    """For a panel's findings that say the same: one confirmed test is enough."""
    return min(
        filter(None, (finding.reproduction for finding in findings)),
        key=lambda f: (not f.pinnable, not f.confirmed, not f.is_undecided, f.status.rank),
        default=None,
    )

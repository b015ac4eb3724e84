"""Merges several reviews of the same files into one."""

from collections.abc import Mapping

from relay.contracts.review import Finding, Opinion, Report
from relay.reviews.reproduction import results

GRAVEST_FIRST: tuple[Opinion, ...] = ("request_changes", "inconclusive", "approve")


def merge(members: Mapping[str, Report]) -> Report:
    """Merge the reports.

    Findings of different members at overlapping lines become one, in the words of the most severe.
    """
    claimed = [(name, finding) for name, report in members.items() for finding in report.findings]
    merged: list[Finding] = []
    for name, finding in sorted(
        claimed, key=lambda pair: (not pair[1].supported, pair[1].severity.rank)
    ):
        for number, other in enumerate(merged):
            if other.agreed_by and name not in other.agreed_by and _same_place(finding, other):
                also = (*(other.also or ()), f"{name}: {finding.claim}")
                merged[number] = other.but(
                    agreed_by=(*other.agreed_by, name),
                    also=also,
                    reproduction=results.best((other, finding)),
                )
                break
        else:
            merged.append(finding.but(agreed_by=(name,)))
    reports = members.items()
    return Report(
        verdict=min((report.verdict for _, report in reports), key=GRAVEST_FIRST.index),
        summary="\n".join(
            f"{name} ({report.verdict}): {report.summary}" for name, report in reports
        ),
        findings=tuple(merged),
        unread=next((report.unread for _, report in reports if report.unread), None),
        open_questions=tuple(
            dict.fromkeys(q for _, report in reports for q in report.open_questions)
        ),
    ).with_caveats(*(f"{name}: {report.doubt}" for name, report in reports if report.doubt))


def _same_place(one: Finding, other: Finding) -> bool:
    a, b = one.evidence, other.evidence
    overlap = a.file == b.file and a.line_start <= b.line_end and b.line_start <= a.line_end
    return overlap and one.supported and other.supported

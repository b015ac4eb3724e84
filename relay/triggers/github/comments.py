"""Formats what Relay writes on GitHub. Text from models and strangers is escaped."""

from collections.abc import Collection
from typing import Any

from relay.base.markdown import as_code, as_text, joined
from relay.contracts.review import Finding, Report
from relay.contracts.values import clip

LONGEST_BODY = 60_000  # GitHub takes 65,536 characters
LONGEST_PART = 2000
MOST_INLINE = 50
Line = tuple[str, int]


def marker(run_id: str) -> str:
    """Return the hidden comment by which a posted review is found again."""
    return f"<!-- relay:{run_id} -->"


def review(report: Report, run_id: str, commit: str, in_hunks: Collection[Line]) -> dict[str, Any]:
    """Return the request body of a review, always a comment and never an approval.

    GitHub takes an inline comment only on a line of the diff, so other findings go in the body.
    """
    inline: list[dict[str, Any]] = []
    parts = [
        f"**Relay's review: {report.verdict.replace('_', ' ')}**",
        _escaped(report.summary),
        *(f"> **Not an approval.** {_escaped(caveat)}" for caveat in report.caveats),
    ]
    for finding in (finding for finding in report.findings if finding.supported):
        if len(inline) < MOST_INLINE and (line := _line(finding, in_hunks)):
            inline.append(
                {"path": line[0], "line": line[1], "side": "RIGHT", "body": _finding_text(finding)}
            )
        else:
            quote = as_code(clip(finding.evidence.quote, LONGEST_PART))
            parts.append(f"### {_escaped(finding.place)}\n\n{quote}\n\n{_finding_text(finding)}")
    if unsupported := sum(not finding.supported for finding in report.findings):
        parts.append(f"Findings left out, because their quote is not in the code: {unsupported}.")
    body = _body(parts, f"`relay conversation show {run_id}` shows it whole.\n{marker(run_id)}")
    return {"commit_id": commit, "event": "COMMENT", "body": body, "comments": inline}


def _line(finding: Finding, in_hunks: Collection[Line]) -> Line | None:
    cited = finding.evidence
    lines = [(cited.file, number) for number in range(cited.line_end, cited.line_start - 1, -1)]
    if finding.changed_file and finding.changed_line:
        lines = [(finding.changed_file, finding.changed_line)]
    return next((line for line in lines if line in in_hunks), None)


def _finding_text(finding: Finding) -> str:
    claim, remedy = _escaped(finding.claim), _escaped(finding.remediation)
    return f"**{finding.severity}:** {claim}\n\n**Remedy:** {remedy}"


def _escaped(text: str) -> str:
    return as_text(clip(text, LONGEST_PART))


def _body(parts: list[str], last: str) -> str:
    return f"{joined(parts, LONGEST_BODY)}\n\n{last}"

"""Formats the review of a pull request. Text from models and strangers is escaped."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from relay.base.markdown import as_code, as_text, joined
from relay.contracts.review import Finding, Report
from relay.contracts.values import clip
from relay.contracts.waivers import waivable
from relay.reviews import formats
from relay.triggers.github import mentions, posting

LONGEST_BODY = 60_000  # GitHub takes 65,536 characters
LONGEST_PART = 2000
MOST_INLINE = 50
FINDINGS = re.compile(rf"{mentions.MARKER}findings:([\w:]+) -->")
Line = tuple[str, int]


def review(
    findings: Sequence[Finding], run_id: str, commit: str, in_hunks: Collection[Line]
) -> dict[str, Any]:
    """Return the request body of a review, always a comment and never an approval.

    GitHub takes an inline comment only on a line of the diff, so other findings go in the body.
    """
    inline: list[dict[str, Any]] = []
    count = f"{len(findings)} new finding{'s' * (len(findings) != 1)}"
    parts = [
        posting.marker(f"findings:{':'.join(finding.id for finding in findings)}"),
        f"**Relay's review of {commit[:12]} has {count}.**",
    ]
    for finding in findings:
        if len(inline) < MOST_INLINE and (line := _line(finding, in_hunks)):
            body = f"{posting.marker(f'findings:{finding.id}')}\n\n{_finding_text(finding)}"
            inline.append({"path": line[0], "line": line[1], "side": "RIGHT", "body": body})
        else:
            quote = as_code(clip(finding.evidence.quote, LONGEST_PART))
            parts.append(f"### {_escaped(finding.place)}\n\n{quote}\n\n{_finding_text(finding)}")
    body = _body(parts, posting.marker(run_id))
    return {"commit_id": commit, "event": "COMMENT", "body": body, "comments": inline}


def findings_in(body: str | None) -> list[str]:
    """The ids in one of Relay's reviews or inline comments. Only the start is beyond any quote."""
    found = FINDINGS.match(body or "")
    return found[1].split(":") if found else []


def summary(report: Report, run_id: str, commit: str, mention: str) -> str:
    """Return the text of the comment that says where the pull request stands."""
    parts = [
        f"**Relay's review of {commit[:12]}: {report.verdict.replace('_', ' ')}**",
        _escaped(report.summary),
        *(f"> **Not an approval.** {_escaped(caveat)}" for caveat in report.caveats),
        *map(_escaped, report.waived),
    ]
    if waivable(report.unread):
        parts.append(f"`{mention} waive` accepts the files that were not read, as they are now.")
    if report.progress:
        parts.append(f"Since the review before: **{report.progress}**.")
    counted = [finding for finding in report.findings if finding.counts]
    groups: dict[str, Sequence[Finding]] = {
        "New" if report.since else "Open": [f for f in counted if f.status != "open"],
        "Still open": [f for f in counted if f.status == "open"],
        **(report.since.groups if report.since else {}),
        "Dismissed": [finding for finding in report.findings if finding.dismissal],
    }
    for title, findings in groups.items():
        parts += [f"### {title}", *map(formats.list_item, findings)] if findings else []
    if unsupported := sum(not finding.supported for finding in report.findings):
        parts.append(f"Findings left out, because their quote is not in the code: {unsupported}.")
    how = f" With write access, `{mention} dismiss ID REASON` dismisses a finding." * bool(counted)
    return _body(parts, f"`relay conversation show {run_id}` shows it whole.{how}")


def _line(finding: Finding, in_hunks: Collection[Line]) -> Line | None:
    cited = finding.evidence
    lines = [(cited.file, number) for number in range(cited.line_end, cited.line_start - 1, -1)]
    if finding.changed_file and finding.changed_line:
        lines = [(finding.changed_file, finding.changed_line)]
    return next((line for line in lines if line in in_hunks), None)


def _finding_text(finding: Finding) -> str:
    claim, remedy = _escaped(finding.claim), _escaped(finding.remediation)
    return f"**{finding.severity}:** {claim}\n\n**Remedy:** {remedy}\n\n`{finding.id}`"


def _escaped(text: str) -> str:
    return as_text(clip(text, LONGEST_PART))


def _body(parts: list[str], last: str) -> str:
    return f"{joined(parts, LONGEST_BODY)}\n\n{last}"

"""A report as Markdown and as SARIF 2.1.0."""

import re
from typing import Any
from urllib.parse import quote

from relay import __version__
from relay.base.markdown import as_code, as_text
from relay.contracts.review import Finding, Report, Severity
from relay.contracts.values import clip
from relay.reviews.outcome import Outcome
from relay.reviews.reproduction import markdown as reproduction

LONGEST_CLAIM = 500
BASELINE_STATES = {"new": "new", "open": "unchanged"}
LEVELS = {
    Severity.CRITICAL: "error",
    Severity.HIGH: "error",
    Severity.MEDIUM: "warning",
    Severity.LOW: "note",
    Severity.INFO: "note",
}


def markdown(report: Report) -> str:
    parts = [
        f"# Review: {report.verdict.replace('_', ' ')}",
        *map(as_text, report.summary.split("\n")),
    ]
    parts += [f"> **Not an approval.** {as_text(caveat)}" for caveat in report.caveats]
    parts += map(as_text, report.waived)
    if report.since:
        parts.append(f"Since {' and '.join(report.since.run_ids)}: **{report.progress}**.")
    for finding in report.findings:
        standing = "; ".join(filter(None, (finding.standing, finding.note)))
        status = finding.evidence_status + (
            f": {finding.evidence_note}" if finding.evidence_note else ""
        )
        found_by = f" Found by {', '.join(finding.agreed_by)}." if finding.agreed_by else ""
        parts += [
            f"## {finding.severity}: {as_text(finding.place)}",
            f"`{finding.id}`" + (f" is {as_text(standing)}." if standing else ""),
            *([as_text(str(finding.dismissal))] if finding.dismissal else []),
            *map(as_text, (finding.claim, *map(str, finding.merged or ()))),
            as_code(finding.evidence.quote),
            f"**Remedy:** {as_text(finding.remediation)}",
            f"Evidence {status}.{found_by}",
            *reproduction.blocks(finding.reproduction),
        ]
    for title, findings in report.since.groups.items() if report.since else ():
        parts += [f"## {title}", "\n".join(map(list_item, findings))]
    if report.open_questions:
        parts += ["## Open questions", "\n".join(f"- {as_text(q)}" for q in report.open_questions)]
    return "\n\n".join(parts) + "\n"


def list_item(finding: Finding) -> str:
    """A finding as one line of Markdown."""
    remark = finding.dismissal or finding.note
    line = f"{finding.place}: {clip(finding.claim, LONGEST_CLAIM)}"
    line += "".join(f" Also {clip(str(each), LONGEST_CLAIM)}" for each in finding.merged or ())
    line += f" ({remark})" if remark else ""
    return f"- `{finding.id}` **{finding.severity}** {as_text(line)}"


def sarif(report: Report, outcome: Outcome | None = None) -> dict[str, Any]:
    """Return the report as SARIF.

    Unsupported findings go in `properties`, so no tool posts them.
    """
    supported = [finding for finding in report.findings if finding.supported]
    results = [_result(finding) for finding in supported]
    if any(finding.dismissal for finding in supported):  # then every result must have the list
        results = [r | _suppressions(f) for r, f in zip(results, supported, strict=True)]
    # GitHub discards an unsuccessful run: its results are lost, but it closes no alert either.
    successful = any(finding.counts for finding in supported) or not report.doubt
    level = "warning" if successful else "error"
    notices = [{"level": level, "message": _message(report.doubt)}] if report.doubt else []
    rules = [
        {"id": f"review/{s}", "shortDescription": {"text": f"A reviewer's finding: {s}"}}
        for s in Severity
    ]
    run = {
        "tool": {"driver": {"name": "Relay", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": successful, "toolExecutionNotifications": notices}],
        "results": results,
        "properties": {
            "outcome": outcome,
            "verdict": report.verdict,
            "summary": report.summary,
            "unreadFiles": [file.document() for file in report.unread or ()],
            "unsupportedFindings": [f.document() for f in report.findings if not f.supported],
            **({"since": report.since.document()} if report.since else {}),
        },
    }
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }


def _result(finding: Finding) -> dict[str, Any]:
    cited = finding.evidence
    file = finding.changed_file or cited.file
    uri = ("file://" if file.startswith("/") else "") + quote(file)
    region: dict[str, object] = {
        "startLine": cited.line_start,
        "endLine": cited.line_end,
        "snippet": {"text": cited.quote},
    }
    if finding.changed_file:
        region = {"startLine": finding.changed_line}
    said = (finding.claim, f"Remedy: {finding.remediation}", *(finding.merged or ()))
    return {
        "ruleId": f"review/{finding.severity}",
        "level": LEVELS[finding.severity],
        "message": _message("\n".join(map(str, said))),
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
        # Code scanning matches alerts by the second alone. Its own hash of the line would be the
        # same for two findings there.
        "partialFingerprints": {"findingId/v1": finding.id, "primaryLocationLineHash": finding.id},
        "properties": {"confidence": finding.confidence, "evidenceStatus": finding.evidence_status}
        | ({"reproduction": finding.reproduction.document()} if finding.reproduction else {}),
        **({"baselineState": BASELINE_STATES[finding.status]} if finding.status else {}),
    }


def _suppressions(finding: Finding) -> dict[str, Any]:
    if (dismissal := finding.dismissal) is None:
        return {"suppressions": []}
    suppression = {
        "kind": "external",
        "status": "accepted",
        "justification": dismissal.reason,
        "properties": {"by": dismissal.by, "at": dismissal.at},
    }
    return {"suppressions": [suppression]}


def _message(text: str) -> dict[str, str]:
    """Return a SARIF message, escaping square brackets, which would make a link."""
    return {"text": re.sub(r"([\[\]])", r"\\\1", text)}

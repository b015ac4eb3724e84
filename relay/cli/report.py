"""Prints a review or a manifest in a terminal."""

import shlex
from collections.abc import Mapping, Sequence

import click

from relay.base import invisible
from relay.cli import terminal
from relay.cli.reproduction_text import show_reproduction
from relay.contracts.conversation import Manifest
from relay.contracts.review import Finding, Report
from relay.contracts.values import clip, listing
from relay.contracts.waivers import UnreadFile, waivable, waived_lines
from relay.reviews.attachments import Bundle
from relay.reviews.evidence import lines_of

VERDICT_COLOURS = {"approve": "green", "request_changes": "red", "inconclusive": "yellow"}
SEVERITY_COLOURS = {"critical": "red", "high": "red", "medium": "yellow"}
MOST_LINES = 12


def show_report(report: Report, files: Mapping[str, bytes]) -> None:
    terminal.say(
        report.verdict.replace("_", " ").upper(), fg=VERDICT_COLOURS[report.verdict], bold=True
    )
    terminal.say(report.summary)
    for caveat in report.caveats:
        terminal.say(f"Not an approval: {caveat}", fg="yellow")
    _show_waivers(report.unread or ())
    if report.since:
        terminal.say(f"Since {' and '.join(report.since.run_ids)}: {report.progress}", bold=True)
    for finding in report.findings:
        _show_finding(finding, files)
    for title, findings in report.since.groups.items() if report.since else ():
        _show_earlier(title, findings)
    if report.open_questions:
        terminal.say("\nOpen questions", bold=True)
    for question in report.open_questions:
        terminal.say(f"  - {question}")


def show_manifest(manifest: Manifest, bundle: Bundle) -> None:
    terminal.say(f"Would send from {manifest.workspace_root}:", bold=True)
    terminal.table(
        [(file.sha256[:12], f"{file.size:>9,}", file.relative_path) for file in manifest.files]
    )
    terminal.say(f"{manifest.total_bytes:,} bytes; manifest {manifest.sha256}")
    if (taken := bundle.snapshot) and taken.readable:
        terminal.say(f"The reviewer could read {taken.file_count:,} files; tree {taken.readable}")
        if taken.withheld:
            terminal.say(f"Withheld as sensitive: {listing(taken.withheld, 20)}")
    for omission in bundle.omissions:
        terminal.say(f"Would leave out {omission}", fg="yellow")
    _show_waivers(bundle.unread)


def _show_waivers(unread: Sequence[UnreadFile]) -> None:
    for line in waived_lines(unread):
        terminal.say(line, dim=True)
    if flags := [f"--waive {shlex.quote(file.pinned_name)}" for file in waivable(unread)]:
        terminal.say(f"Once you have looked at them, add: {' '.join(flags)}", dim=True)


def _show_earlier(title: str, findings: Sequence[Finding]) -> None:
    terminal.say(f"\n{title}", bold=True)
    for finding in findings[:MOST_LINES]:
        terminal.say(f"  {finding.id}  {finding.severity}  {finding.place}  {finding.claim}")
        if finding.note:
            terminal.say(f"    {finding.note}", dim=True)
    if rest := len(findings[MOST_LINES:]):
        terminal.say(f"  and {rest:,} more, which --json lists", dim=True)


def _show_finding(finding: Finding, files: Mapping[str, bytes]) -> None:
    colour = SEVERITY_COLOURS.get(finding.severity) if finding.counts else None
    notes: list[str] = [finding.evidence_status if finding.supported else "UNSUPPORTED"]
    notes += [finding.evidence_note] if finding.evidence_note else []
    notes += [f"found by {' and '.join(finding.agreed_by)}"] if finding.agreed_by else []
    notes += filter(None, (finding.standing, finding.note))
    click.echo(f"\n{click.style(finding.severity, fg=colour, bold=True)}  ", nl=False)
    terminal.say(f"{finding.place}  ({'; '.join(notes)})  {finding.id}")
    for claim in (finding.claim, *(finding.merged or ())):
        terminal.say(f"  {claim}", dim=not finding.counts)
    if finding.dismissal:
        terminal.say(f"  {finding.dismissal}", dim=True)
    if not finding.counts:
        return
    cited = finding.evidence
    lines = (
        lines_of(files[cited.file])[cited.line_start - 1 : cited.line_end]
        if cited.file in files
        else []
    )
    for number, line in enumerate(lines[:MOST_LINES], start=cited.line_start):
        terminal.say(f"  {number:>5} | {invisible.shown(clip(line, 200))}", fg="cyan")
    if rest := len(lines[MOST_LINES:]):
        terminal.say(f"  {'':>5} | and {rest:,} more", dim=True)
    terminal.say(f"  Remedy: {finding.remediation}")
    if finding.reproduction:
        show_reproduction(finding.reproduction)

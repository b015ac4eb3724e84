"""Prints the inbox and lists of workflows, to the width of the terminal."""

import os
import shlex
import shutil
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path

import click

from relay.cli import terminal
from relay.contracts.proof import Proof
from relay.contracts.wait import Reason
from relay.proof import wording
from relay.store.paging import Page
from relay.triggers.inbox import Inbox
from relay.triggers.inbox_entry import Entry, Section
from relay.workflows.listing import Filter, Summary
from relay.workflows.state import Status

INDENT = " " * 4
MESSAGE_LINES, NAMED_TESTS, SHORTEST_TITLE = 3, 2, 24
UNITS = (("d", 86_400), ("h", 3600), ("m", 60))
PARTS = (Reason.NODES, Reason.RACERS, Reason.REVIEW)
COLOURS = {
    **dict.fromkeys(("proven", "completed", "landed", "done"), "green"),
    **dict.fromkeys(("altered", "failed"), "red"),
    **dict.fromkeys(("working", "cancelled", ""), None),
}
HINTS = {
    "ready": "relay diff ID shows a change, and relay dismiss ID passes it over.",
    "finished": "relay dismiss --finished clears all of yours.",
}


@dataclass(frozen=True)
class View:
    person: str
    wanted: Filter

    def inbox(self, inbox: Inbox) -> None:
        if not inbox.total:
            terminal.say(self._nothing("The inbox is empty"))
        grades = ", ".join(f"{count:,} {_grade(g)}" for g, count in inbox.ready_by_grade.items())
        self._section("Needs you", inbox.needs_you)
        self._section("Ready to merge", inbox.ready, grades, HINTS["ready"])
        self._section("Finished", inbox.finished, hint=HINTS["finished"])
        self._section("Running", inbox.running)

    def workflows(self, page: Page[Summary]) -> None:
        if not page.entries:
            terminal.say(self._nothing("No workflows"))
        rows = [
            (each.run_id, _state(each), each.grade or "", _age(each.created_at))
            for each in page.entries
        ]
        titles = [self._title(each, each.objective) for each in page.entries]
        for line, each in zip(_aligned(rows, titles), page.entries, strict=True):
            click.echo(line)
            if each.waiting_for:
                wait = f"Waiting for {each.waiting_for['label']}"
                terminal.say(INDENT + _fitted(wait, _width() - len(INDENT)), dim=True)
            if self.wanted.words and each.file_count:
                terminal.say(INDENT + _fitted(_files(each), _width() - len(INDENT)), dim=True)
        if page.next_cursor:
            terminal.say(f"There are more: add --after {page.next_cursor}", err=True, dim=True)

    def _section(self, name: str, section: Section, count: str = "", hint: str = "") -> None:
        if not section.total:
            return
        terminal.say(f"{name} ({count or f'{section.total:,}'})", bold=True)
        rows = [(each.id, _label(each), _age(each.since)) for each in section.entries]
        titles = [self._title(each, each.title) for each in section.entries]
        for line, entry in zip(_aligned(rows, titles), section.entries, strict=True):
            click.echo(line)
            for detail in _details(entry):
                terminal.say(INDENT + detail, dim=True)
            for command in _commands(entry):
                terminal.say(INDENT + command, fg="cyan")
        if (more := section.total - len(section.entries)) > 0:
            terminal.say(f"  and {more:,} more: raise --limit.", dim=True)
        if hint:
            terminal.say(f"  {hint}", dim=True)
        terminal.say()

    def _title(self, of: Entry | Summary, title: str) -> str:
        """Name the project and the person, unless they go without saying."""
        project = None if self.wanted.project else of.project
        person = None if of.person == (self.wanted.person or self.person) else of.person
        whose = ", ".join(filter(None, (project, person)))
        return f"[{whose}] {title}" if whose else title

    def _nothing(self, otherwise: str) -> str:
        wanted = self.wanted
        is_narrowed = wanted.words or wanted.states or wanted.grades or wanted.person
        where = f" in {wanted.project_name}" if wanted.project else ""
        return f"{'Nothing matches' if is_narrowed else otherwise}{where}."


def _label(entry: Entry) -> str:
    if entry.attention:
        return str(entry.attention["type"]).lower()
    if entry.workflow and entry.kind == "ready":
        return _grade(entry.workflow.grade or "none")
    if entry.workflow and entry.kind == "running":
        return _state(entry.workflow)
    return "blocked" if entry.kind == "trigger" else entry.kind


def _grade(name: str) -> str:
    return "ungraded" if name == "none" else name


def _state(workflow: Summary) -> str:
    """A word that `--state` takes, or `queued` for one that is `working` but held up."""
    status, wait = workflow.state, workflow.waiting_for
    if status.final or status is Status.PAUSED:
        return status.lower()
    if not status.working:
        return "waiting"
    return "queued" if wait and (wait["reason"] not in PARTS or wait["cause"]) else "working"


def _details(entry: Entry) -> list[str]:
    width, workflow = _width() - len(INDENT), entry.workflow
    if workflow and entry.kind in ("ready", "landed"):
        branch = f"on {workflow.branch}, " if workflow.commit else ""
        return [_fitted(branch + _files(workflow), width)]
    is_approval = entry.attention and entry.attention["required_authorization"]
    most = None if is_approval else MESSAGE_LINES  # nobody can grant what they cannot read
    message = entry.message
    if entry.proof:  # its edits are diffs, which cannot be wrapped
        message = message.replace(wording.alterations(entry.proof), "")
    lines = textwrap.wrap(terminal.plain(message), width, max_lines=most, placeholder=" …")
    if workflow and entry.kind in ("attention", "failed"):
        lines += [_fitted(line, width) for line in _evidence(workflow, entry.proof)]
    return lines


def _evidence(workflow: Summary, proof: Proof | None) -> Iterator[str]:
    """What an answer rests on: the failing tests, the grade and the files."""
    if proof:
        for test in (named := proof.failures[:NAMED_TESTS]):
            yield ": ".join(filter(None, ("Fails", test.name, test.message)))
        if (more := proof.totals.failures - len(named)) > 0:
            yield f"And {more:,} more failing"
    if workflow.file_count:
        yield f"{_grade(workflow.grade or 'none').capitalize()}, {_files(workflow)}"


def _commands(entry: Entry) -> Sequence[str]:
    """Each must work in the current folder."""
    if entry.kind == "ready" and entry.workflow and entry.workflow.pull_request:
        return entry.next_steps
    root = entry.workflow.workspace if entry.workflow else None
    if not (root and os.path.isdir(root)):  # any clone takes the patch, but lacks the commit
        return [f"relay apply {entry.id}"] if entry.kind == "ready" else entry.next_steps
    go_there = "" if Path.cwd().is_relative_to(root) else f"cd {shlex.quote(root)} && "
    return [go_there * step.startswith("relay apply ") + step for step in entry.next_steps]


def _files(workflow: Summary) -> str:
    count, names = workflow.file_count, ", ".join(workflow.changed_files)
    more = ", …" * (count > len(workflow.changed_files))
    return names if count == 1 else f"{count:,} files: {names}{more}"


def _age(stamp: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(stamp)).total_seconds()
    return next((f"{seconds // size:.0f}{unit}" for unit, size in UNITS if seconds >= size), "now")


def _aligned(rows: Sequence[Sequence[str]], titles: Sequence[str]) -> Iterator[str]:
    """Each row starts with an id, which is never cut. The title gets the rest of the line."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room = _width() - sum(width + 2 for width in widths if width) - 2
    for row, title in zip(rows, titles, strict=True):
        first, *words, age = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        styled = (click.style(w, fg=COLOURS.get(w.strip(), "yellow")) for w in words if w)
        line = "  ".join(("", terminal.plain(first), *styled, age))
        if room >= SHORTEST_TITLE:
            yield f"{line}  {_fitted(title, room)}"
        else:
            yield f"{line.rstrip()}\n{INDENT}{_fitted(title, _width() - len(INDENT))}"


def _fitted(text: str, columns: int) -> str:
    """`text` as one line of at most this many columns, of which a wide character takes two."""
    line = " ".join(terminal.plain(text).split())
    ends = [*accumulate(1 + (unicodedata.east_asian_width(each) in "WF") for each in line)]
    if not ends or ends[-1] <= columns:
        return line
    return line[: sum(end < columns for end in ends)] + "…"


def _width() -> int:
    """Nothing is cut for a pipe."""
    return max(40, shutil.get_terminal_size((10_000, 0)).columns)

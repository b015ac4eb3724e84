"""A proof in a terminal: its sentence, its failing tests and its altered ones."""

from collections.abc import Iterator, Sequence

import click

from relay.base import invisible
from relay.cli import terminal
from relay.contracts.proof import FailingTest, Proof, is_hidden
from relay.contracts.result import Check
from relay.contracts.values import clip
from relay.proof import display, wording

MOST_TESTS, MESSAGE_LINES, LINE_LENGTH = 10, 4, 300
EDIT_STYLES = {
    "added": ("+", "green"),
    "removed": ("-", "red"),
    "same": (" ", None),
    "file": ("", "cyan"),
}


def say_sentence(proof: Proof, *, err: bool) -> None:
    click.echo(terminal.with_verdict(terminal.plain(proof.summary), ":"), err=err)


def say_alterations(proof: Proof, *, err: bool) -> None:
    """Print each altered test above its edit."""
    for edit in display.edits(proof):
        for altered in edit.altered:
            if proof.totals.altered > 1 or altered.allowed:  # or the sentence has said it all
                allowed = ", as the task allows" * altered.allowed
                terminal.say(f"  {wording.alteration(altered)}{allowed}", err=err, bold=True)
        for line in edit.lines:
            marker, colour = EDIT_STYLES[line.kind]
            terminal.say(f"    {marker}{invisible.shown(line.text)}".rstrip(), err=err, fg=colour)
    if rest := proof.totals.altered - len(proof.altered):
        terminal.say(f"  and {rest:,} more", err=err)


def names_failures_of(check: Check, proof: Proof | None) -> bool:
    """Whether the proof lists the tests that made this check fail, in place of its output."""
    return bool(
        proof and proof.failures and not any(display.is_check(check, f) for f in proof.failures)
    )


def findings(proof: Proof, checks: Sequence[Check]) -> Iterator[tuple[str, str]]:
    """What went wrong in a verification, as labels and texts. The sentence counts hidden tests."""
    named = [
        failure
        for failure in proof.failures
        if not (
            is_hidden(failure.name) or any(display.is_check(check, failure) for check in checks)
        )
    ]
    for failure in named[:MOST_TESTS]:
        yield "failing", _failure(failure)
    if rest := len(named[MOST_TESTS:]) + proof.totals.failures - len(proof.failures):
        yield "failing", f"and {rest:,} more"
    if proof.totals.flaky > 2:  # the sentence names up to two
        for name in proof.flaky[:MOST_TESTS]:
            yield "flaky", terminal.one_line(name)
        if rest := proof.totals.flaky - len(proof.flaky[:MOST_TESTS]):
            yield "flaky", f"and {rest:,} more"
    if proof.problem:
        yield "problem", proof.problem


def _failure(failure: FailingTest) -> str:
    lines = [clip(line, LINE_LENGTH) for line in failure.message.split("\n") if line.strip()]
    name = terminal.one_line(failure.name) + " (it failed before)" * failure.failed_before
    return "\n".join([name, *lines[:MESSAGE_LINES], *["…"] * (len(lines) > MESSAGE_LINES)])

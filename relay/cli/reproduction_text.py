"""Prints what came of a finding's test."""

from relay.base import invisible
from relay.cli import terminal
from relay.contracts.reproduction import Reproduction
from relay.contracts.values import clip, listing

TEST_LINE_COUNT, OUTPUT_LINE_COUNT = 60, 12


def show_reproduction(found: Reproduction) -> None:
    """A test that fails can be wrong too, so it is shown for the reader to judge."""
    terminal.say(f"  {found.label}: {found.reason}", fg="red" if found.confirmed else "yellow")
    if found.test and (found.confirmed or found.output):
        terminal.say(f"    {found.test.path}", bold=True)
        _show_lines(found.test.content, TEST_LINE_COUNT, "cyan")
    if found.output:
        terminal.say(f"    {listing(found.failing) if found.failing else 'Output'}", bold=True)
        _show_lines(found.output, OUTPUT_LINE_COUNT, None)
    if found.breaks:
        terminal.say(f"  The test's file also breaks {listing(found.breaks)}.", fg="yellow")


def _show_lines(text: str, most: int, colour: str | None) -> None:
    lines = text.rstrip().split("\n")
    for line in lines[:most]:
        terminal.say(f"    | {invisible.shown(clip(line.rstrip(), 200))}", fg=colour)
    if rest := len(lines[most:]):
        terminal.say(f"    | and {rest:,} more, which --format markdown shows", dim=True)

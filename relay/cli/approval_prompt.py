"""Asks for an approval on the terminal that is following the workflow."""

import select
import sys
import termios

import click

from relay.base import foreground
from relay.base.errors import Refused
from relay.cli import terminal
from relay.client import Client
from relay.contracts.attention import AttentionType
from relay.contracts.events import Answer
from relay.engine.views import Document
from relay.workflows import events

ANSWERS: dict[str, type[Answer]] = {
    **dict.fromkeys(("y", "yes", "g", "grant"), events.ApprovalGranted),
    **dict.fromkeys(("n", "no", "d", "deny"), events.ApprovalDenied),
}
QUESTION = "Grant it? y grants, n fails the workflow, Enter leaves it for later: "
POLL_SECONDS = 1
STDIN = 0


def is_interactive() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def ask(client: Client, run_id: str) -> bool:
    """Prompt for the open approval, if any. Return whether it was answered, here or elsewhere."""
    if (asked := _open_approval(client, run_id)) is None:
        return False
    foreground.call(termios.tcflush, STDIN, termios.TCIFLUSH)  # earlier typing answers nothing
    terminal.say(f"\n{asked['type']}  {asked['message']}", err=True, fg="yellow")
    while True:
        click.echo(QUESTION, nl=False, err=True)
        while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            if _open_approval(client, run_id) != asked:
                click.echo(err=True)
                return True
        foreground.call(termios.tcdrain, STDIN)  # stops a background job, as the read would
        if not (word := sys.stdin.buffer.readline().decode(errors="replace").strip().lower()):
            return False
        if word in ANSWERS:
            try:
                client.answer(ANSWERS[word], asked["attention_id"], "", None)
            except Refused as error:
                terminal.say(error, err=True)
            return True


def _open_approval(client: Client, run_id: str) -> Document | None:
    """Return the open approval of the workflow or of one of its nodes, if any."""
    asked = client.workflow(run_id, limit=1)["attention"]
    kinds = (AttentionType.APPROVAL, AttentionType.SECURITY)
    return next((a for a in asked if a["status"] == "OPEN" and a["type"] in kinds), None)

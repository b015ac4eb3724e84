"""`relay run`."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from relay import submission
from relay.cli import inline, terminal
from relay.cli.common import Call, duration, parse_flags, text_argument, with_call
from relay.cli.timeline import Timeline
from relay.client import Client
from relay.contracts.authorization import Flag
from relay.contracts.conversation import Transport
from relay.contracts.terms import Options
from relay.machines.state import Status
from relay.views import Document

AMOUNT = click.IntRange(min=1)


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="TASK")
@click.option("--allow", multiple=True, metavar="GLOB", help="Only these paths may change.")
@click.option("--forbid", multiple=True, metavar="GLOB", help="These paths may not change.")
@click.option("--check", multiple=True, metavar="CMD", help="A command that must pass.")
@click.option("--accept", multiple=True, metavar="TEXT", help="An acceptance criterion.")
@click.option(
    "--grant",
    multiple=True,
    type=click.Choice([f.value for f in Flag]),
    metavar="FLAG",
    help="Turn an authorization flag on.",
)
@click.option("--needs", multiple=True, metavar="CAPABILITY", help="What the runner must have.")
@click.option("--executor", type=click.Choice(submission.EXECUTOR_NAMES), help="Who does the work.")
@click.option("--command", metavar="CMD", help="Do the work with this command.")
@click.option("--model", help="The agent's model.")
@click.option("--review", is_flag=True, help="Have another model review the verified change.")
@click.option(
    "--reviewer",
    type=click.Choice([t.value for t in Transport if t is not Transport.ORACLE_BROWSER]),
    metavar="TRANSPORT",
    help="Review with this transport.",
)
@click.option("--api-confirmed", is_flag=True, help="Accept a paid reviewer's bills.")
@click.option(
    "--deliver", type=click.Choice(["apply", "patch", "branch"]), default="apply", show_default=True
)
@click.option("--max-attempts", type=AMOUNT, metavar="N", help="Default: 3.")
@click.option(
    "--max-tokens", type=AMOUNT, metavar="N", help="For the agent and the decider together."
)
@click.option(
    "--timeout", type=duration, metavar="TIME", help="For all attempts and checks: 90, 30m, 2h."
)
@click.option("--no-sandbox", is_flag=True, help="Run without bubblewrap.")
@click.option("--detach", is_flag=True, help="Submit, and do not follow.")
@with_call
def run(
    call: Call,
    words: tuple[str, ...],
    max_attempts: int | None,
    max_tokens: int | None,
    timeout: float | None,
    no_sandbox: bool,
    detach: bool,
    **flags: Any,
) -> None:
    """Run TASK in this folder, and follow it.

    TASK is a contract's file, an objective in quotes, or - for an objective on stdin. The flags
    from --allow to --needs can be repeated.
    """
    if len(words) > 1:
        raise click.UsageError(f'Put the objective, and any glob, in quotes: "{" ".join(words)}"')
    if flags["command"] and flags["executor"] not in (None, "command"):
        raise click.UsageError(
            "--command is for the `command` executor. Leave out one or the other."
        )
    budget = {"attempts": max_attempts, "tokens": max_tokens, "seconds": timeout}
    options = parse_flags(Options, {**flags, "budget": budget, "sandbox": not no_sandbox})
    settings = call.settings()
    draft = submission.prepare(_task(words[0]), Path.cwd(), options, settings)
    for notice in draft.notices:
        terminal.say(notice, err=True, fg="yellow")
    with call.connect(settings) as client:
        run_id = client.submit(draft)
        if detach:
            return call.reply(client.workflow(run_id), run_id)
        view = show(call, client, run_id, follow=True)
    sys.exit(exit_code(view))


def show(call: Call, client: Client, run_id: str, *, follow: bool, limit: int = 100) -> Document:
    timeline = Timeline(err=call.json)
    try:
        timeline.head(client.workflow(run_id, limit=1)["workflow"])
        if client.stack and (link := client.stack.dashboard(f"ui/workflows/{run_id}")):
            terminal.say(link, err=call.json, dim=True)
        cursor, asks = 0, follow and inline.is_attended()
        while True:
            for event in client.timeline(run_id, follow=follow, cursor=cursor):
                timeline.show(event)
                cursor = int(event["cursor"])
            if not (asks and inline.settle_approval(client, run_id)):
                break
    except KeyboardInterrupt:
        terminal.say(
            f"\nDetached. The work goes on.\n"
            f"  relay watch {run_id} --follow\n  relay workflow cancel {run_id}",
            err=True,
        )
        sys.exit(terminal.INTERRUPTED)
    view = client.workflow(run_id, limit)
    timeline.foot(view)
    if call.json:
        terminal.print_json(view)
    return view


def exit_code(view: Document) -> int:
    status = Status(view["workflow"]["state"])
    if status is Status.COMPLETED:
        return terminal.DONE
    return terminal.FAILED if status.final else terminal.WAITING


def _task(argument: str) -> Path | str:
    """A mistyped file name must not reach an agent as its objective."""
    looks_like_file = re.fullmatch(
        r"\S+\.json|\.{0,2}/\S+|\.{0,2}/.+\.json", argument, re.IGNORECASE
    )
    return (
        Path(argument) if looks_like_file or os.path.isfile(argument) else text_argument(argument)
    )

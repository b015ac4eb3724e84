"""`relay amend` and `relay checkout`."""

import shlex
from pathlib import Path

import click

from relay.cli import ids, run, terminal
from relay.cli.common import Call, text_argument, with_call


@click.command()
@click.argument("run_id", metavar="ID", type=ids.WORKFLOW)
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@click.option("--detach", is_flag=True, help="Submit, and do not follow.")
@click.option("--idempotency-key", "key", metavar="KEY", help="A repeat starts nothing new.")
@click.option("--api-confirmed", is_flag=True, help="Accept a paid reviewer's bills.")
@with_call
def amend(
    call: Call,
    run_id: str,
    words: tuple[str, ...],
    detach: bool,
    key: str | None,
    api_confirmed: bool,
) -> None:
    """Continue a finished workflow in its agent's session, and follow it.

    TEXT says what to change, in quotes, or is - for stdin. The amendment is a new workflow, with
    the task's scope, checks and delivery, and with its own proof and receipt.
    """
    if len(words) > 1:
        raise click.UsageError(f'Put the text in quotes: "{" ".join(words)}"')
    text, notices = text_argument(words[0]), list[str]()
    with call.connect() as client:
        new_id = client.amend(run_id, text, key, api_confirmed=api_confirmed, notify=notices.append)
        run.report_start(call, client, new_id, notices, detach=detach)


@click.command()
@click.argument("run_id", metavar="ID", type=ids.WORKFLOW)
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), required=False)
@click.option(
    "--attempt", type=click.IntRange(min=1), metavar="N", help="Default: the last with work."
)
@with_call
def checkout(call: Call, run_id: str, folder: Path | None, attempt: int | None) -> None:
    """Put an attempt's work in a Git worktree, and print where.

    Your working tree, index and branches stay as they are. FOLDER must be new or empty; the default
    is in Relay's home. `relay prove` there grades the work with your edits, by the task's checks.
    """
    with call.connect() as client:
        made = client.checkout(run_id, folder, attempt=attempt)
    call.reply(made.model_dump(), made.workspace)
    if call.json:
        return
    what = "The last checkpoint of attempt" if made.is_checkpoint else "Attempt"
    terminal.note(f"{what} {made.attempt} of {made.run_id} is its commit {made.commit[:12]}.")
    steps = {
        "Grade it, with your edits": f"cd {shlex.quote(made.workspace)} && relay prove",
        "Take the result to the project": made.take_home,
        "Remove it": made.remove,
    }
    for purpose, command in steps.items():
        terminal.say(f"{purpose}:", err=True)
        terminal.say(f"  {command}", err=True, fg="cyan")

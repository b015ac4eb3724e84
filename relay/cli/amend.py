"""`relay amend`."""

import sys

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
        if detach:  # otherwise the timeline has them
            for notice in notices:
                terminal.note(notice)
            return call.reply(client.workflow(new_id), new_id)
        view = run.show(call, client, new_id, follow=True)
    sys.exit(run.exit_code(view))

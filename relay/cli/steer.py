"""`relay steer`: a message to a workflow's agent while it works."""

from dataclasses import asdict

import click

from relay.cli.answers import key_option, workflow_argument
from relay.cli.common import Call, text_argument, with_call


@click.command()
@workflow_argument
@click.argument("text")
@key_option
@with_call
def steer(call: Call, run_id: str, text: str, key: str | None) -> None:
    """Send TEXT, or stdin for -, to a workflow's agent, which keeps its session and its work.

    A race passes it to every racer, and a graph to every node that has not ended.
    """
    text = text_argument(text)
    with call.connect() as client:
        sent = client.steer(run_id, text, key)
    follow = f"Follow it with `relay watch {run_id} --follow`."
    call.reply(asdict(sent), f"{run_id} has the message. {sent.outlook}\n{follow}")

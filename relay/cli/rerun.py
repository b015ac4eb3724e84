"""`relay rerun`: some of a graph's nodes run again, and the rest are reused."""

from pathlib import Path

import click

from relay.cli import run
from relay.cli.answers import key_option, workflow_argument
from relay.cli.common import Call, text_argument, with_call


@click.command()
@workflow_argument
@click.argument("text", required=False)
@click.option(
    "--graph",
    "file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take up the graph's edited file, and run the nodes that it changes.",
)
@click.option("--detach", is_flag=True, help="Submit, and do not follow.")
@click.option("--api-confirmed", is_flag=True, help="Accept a paid reviewer's bills.")
@key_option
@with_call
def rerun(
    call: Call,
    run_id: str,
    text: str | None,
    file: Path | None,
    detach: bool,
    api_confirmed: bool,
    key: str | None,
) -> None:
    """Run a graph's node again, with those that depend on it, and follow the graph.

    ID is the node, or the graph for all nodes that have not passed. TEXT, or stdin for -, is for
    the agent, which goes on in its session. relay.toml is read again.
    """
    text, notices = text and text_argument(text), list[str]()
    with call.connect() as client:
        graph_id = client.rerun(
            run_id, text, key, file=file, api_confirmed=api_confirmed, notify=notices.append
        )
        run.report_start(call, client, graph_id, notices, detach=detach)

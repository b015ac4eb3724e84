"""`relay mcp`."""

from pathlib import Path

import click

from relay.cli.common import Call, with_call
from relay.mcp.server import create_server


@click.command()
@click.option(
    "--root",
    "roots",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A folder that callers may reach. Repeats. Default: the current one.",
)
@with_call
def mcp(call: Call, roots: tuple[Path, ...]) -> None:
    """Serve Relay's tools over MCP, on stdin and stdout. The stack starts with the first call."""
    create_server(call.settings(), roots or [Path.cwd().resolve()]).run()

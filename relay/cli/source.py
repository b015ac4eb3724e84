"""`relay source`."""

import click

from relay.cli.roster import add_commands
from relay.store.registry import Kind


@click.group()
def source() -> None:
    """Start work from a file, a commit or GitHub."""


add_commands(source, Kind.SOURCE)

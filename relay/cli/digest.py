"""`relay digest`."""

from datetime import datetime, timedelta

import click

from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.cli.since import since_option
from relay.store import database
from relay.triggers import digest as digests
from relay.triggers import digest_text


@click.command()
@since_option("Default: 24h.")
@click.option("--project", metavar="NAME", help="Only this project.")
@click.option("--person", metavar="NAME", help="Only this person's work.")
@with_call
def digest(call: Call, since: datetime | None, project: str | None, person: str | None) -> None:
    """Sum up the night. `relay notify add --digest 07:30` sends this every morning."""
    with call.connect() as client:
        with client.database.autocommit() as connection:
            now = database.now(connection)
        since = since or now - timedelta(days=1)
        found = digests.read(client.engine, since, now, person=person, project=project)
    if call.json:
        return terminal.print_json(found.document())
    notice = digest_text.message(found, "", zone=None, address=None).notice
    terminal.say(notice.title, bold=True)
    return terminal.say(notice.message)

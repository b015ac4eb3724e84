"""`relay spending`."""

from datetime import datetime

import click

from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.cli.since import since_option
from relay.contracts.values import timestamp
from relay.store import spending as spent

UNNAMED = "(not recorded)"


@click.command()
@since_option("Default: everything.")
@click.option("--project", metavar="NAME", help="Only this project.")
@click.option("--person", metavar="NAME", help="Only this person.")
@with_call
def spending(call: Call, since: datetime | None, project: str | None, person: str | None) -> None:
    """Show what each person and each project has spent on models, at list price."""
    with call.connect() as client, client.database.autocommit() as connection:
        entries = spent.read(connection, since, person=person, project=project)
    people, projects = spent.by_person(entries), spent.by_project(entries)
    total = spent.total(entries)
    if call.json or not entries:
        lists = {"spending": entries, "people": people, "projects": projects}
        document = {name: [each.document() for each in found] for name, found in lists.items()}
        document_of_all = {"since": since and timestamp(since), "total": total.document()}
        return call.reply(document_of_all | document, "Nothing was spent.")
    terminal.say("By person", bold=True)
    terminal.table([(each.person or UNNAMED, each.text) for each in people])
    terminal.say("\nBy project", bold=True)
    terminal.table([(each.project or UNNAMED, each.text) for each in projects])
    terminal.say(f"\nIn all: {total.text}")
    if (summary := total.cost.summary(total.tokens)) and summary.note:
        terminal.say(summary.note, dim=True)
    return None

"""The commands that schedules and sources share: list, enable, disable and remove."""

import click

from relay.cli import history, terminal
from relay.cli.common import Call, with_call
from relay.client import Client
from relay.engine.views import Document
from relay.store.registry import Entry, Kind
from relay.triggers import service as trigger_service
from relay.triggers import views as trigger_views


def announce(call: Call, client: Client, entry: Entry, verb: str = "") -> None:
    """`verb` defaults to what was recorded: added, or replaced."""
    verb = verb or (entry.change.action.capitalize() if entry.change else "")
    with client.database.begin() as connection:
        document = trigger_views.document(connection, entry)
    history.say_whose(client, entry)
    following = (
        f" It runs next at {history.minute(at)}." if (at := document.get("next_run_at")) else ""
    )
    call.reply({entry.kind: document}, f"{verb} the {entry.kind} {entry.name}.{following}")


def add_commands(group: click.Group, kind: Kind) -> None:
    history.add_history(group, kind)

    @group.command("list", help=f"Show each {kind}, and how it stands.")
    @with_call
    def list_(call: Call) -> None:
        with call.connect() as client, client.database.begin() as connection:
            found = trigger_views.documents(connection, kind)
            history.say_recent(client, kind)
        if call.json or not found:
            call.reply({f"{kind}s": found}, f"No {kind}s. See `relay {kind} --help`.")
            return
        terminal.table([_row(kind, each) for each in found])
        for each in found:
            wait = each.get("waiting_for")
            for text in filter(None, (wait and wait["text"], each["problem"])):
                terminal.say(f"{each[f'{kind}_id']}: {text}", fg="yellow")

    @group.command(help=f"Let a disabled {kind} start work again.")
    @click.argument("name", metavar="ID")
    @with_call
    def enable(call: Call, name: str) -> None:
        with call.connect() as client:
            announce(
                call,
                client,
                trigger_service.switch(client.engine, kind, name, client.person, enabled=True),
                "Enabled",
            )

    @group.command(help=f"Keep a {kind}, but let it start nothing.")
    @click.argument("name", metavar="ID")
    @with_call
    def disable(call: Call, name: str) -> None:
        with call.connect() as client:
            entry = trigger_service.switch(client.engine, kind, name, client.person, enabled=False)
            announce(call, client, entry, "Disabled")

    @group.command(help=f"Forget a {kind}. The workflows that it has started go on.")
    @click.argument("name", metavar="ID")
    @with_call
    def remove(call: Call, name: str) -> None:
        with call.connect() as client:
            announce(
                call,
                client,
                trigger_service.remove(client.engine, kind, name, client.person),
                "Removed",
            )


def _row(kind: Kind, trigger: Document) -> tuple[str, ...]:
    following, last = trigger.get("next_run_at"), trigger["last_run"]
    word = "due since" if trigger.get("overdue") else "next"
    state = f"{word} {history.minute(following)}" if following else "enabled"
    return (
        trigger[f"{kind}_id"],
        trigger["project"] or "",
        trigger["person"] or "",
        trigger["when"],
        state if trigger["enabled"] else "disabled",
        f"last {last['run_id']} {last['state']}" if last else "",
    )

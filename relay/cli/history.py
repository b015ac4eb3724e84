"""Who changed which schedule, source, workspace or channel: `history`, and the notes on it."""

from datetime import timedelta

import click

from relay.cli import terminal
from relay.cli.common import Call, limit_option, with_call
from relay.client import Client
from relay.contracts.values import timestamp
from relay.engine import ownership
from relay.engine.views import Document
from relay.store import database, registry_changes
from relay.store.registry import Entry, Kind
from relay.store.registry_changes import RegistryChange
from relay.triggers import service as trigger_service

RECENT = timedelta(days=14)


def add_history(group: click.Group, kind: Kind) -> None:
    @group.command(help=f"Show who added, replaced or removed each {kind}, or the one named.")
    @click.argument("name", required=False)
    @limit_option(50, "of the newest changes")
    @with_call
    def history(call: Call, name: str | None, limit: int) -> None:
        with call.connect() as client, client.database.begin() as connection:
            changes = registry_changes.of(connection, kind, name, limit)
            shown = client.engine.redactor.json([_document(change) for change in changes])
        if call.json or not shown:
            return call.reply({"changes": shown}, "No change is recorded.")
        return terminal.table([(minute(each["at"]), each["text"] + _was(each)) for each in shown])


def say_whose(client: Client, entry: Entry) -> None:
    """Say so if the entry that was just changed was someone else's."""
    if change := entry.change:
        earlier = " that you replaced" if change.action == "replaced" else ""
        what = f"The {entry.kind} {entry.name}{earlier}"
        if note := ownership.note(what, change.person, change.by):
            client.on_foreign(note)


def say_recent(client: Client, kind: Kind) -> None:
    """Say what others have lately done to this person's entries, which may be gone."""
    with client.database.begin() as connection:
        now = database.now(connection)
        changes = registry_changes.by_others(connection, now - RECENT, now)
    for each in changes:
        if (each.kind, each.person) == (kind, client.person):
            terminal.note(
                f"{minute(timestamp(each.created_at))}: {each.by} {each.action} your {kind} "
                f"{each.name}. See `relay {kind.command} history {each.name}`."
            )


def minute(moment: str) -> str:
    return moment[:16].replace("T", " ") + "Z"


def _document(change: RegistryChange) -> Document:
    return {
        **change.model_dump(exclude={"config", "created_at"}),
        "at": timestamp(change.created_at),
        "text": change.sentence,
        "was": trigger_service.described(change),
    }


def _was(change: Document) -> str:
    if (was := change["was"]) is None:
        return ""
    parts = (was["when"], was.get("workspace"), was.get("task"))
    return f" It was: {'; '.join(filter(None, parts))}"

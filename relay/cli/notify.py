"""`relay notify`."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import click

from relay.base.errors import UnreadableRecord
from relay.cli import history, terminal
from relay.cli.common import Call, with_call
from relay.contracts.channel import Channel, Notice, Occasion
from relay.contracts.values import timestamp
from relay.engine import routing
from relay.engine.views import Document
from relay.store import registry
from relay.store.registry import Entry, Kind
from relay.triggers import channels, notice

notify = click.Group("notify", help="Be told of Attention and of finished workflows.")
name_argument = click.argument("name", metavar="NAME")


@notify.command()
@name_argument
@click.option("--console", is_flag=True, help="The control worker's log or terminal.")
@click.option(
    "--file",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="A JSON Lines file on this machine.",
)
@click.option("--url", help="An Apprise URL, which is stored.")
@click.option("--url-env", metavar="NAME", help="The variable that holds an Apprise URL.")
@click.option(
    "--on",
    "occasions",
    multiple=True,
    type=click.Choice(get_args(Occasion)),
    help="Only this. Repeats. Default: all.",
)
@with_call
def add(
    call: Call,
    name: str,
    console: bool,
    file: Path | None,
    url: str | None,
    url_env: str | None,
    occasions: tuple[Occasion, ...],
) -> None:
    """Add a channel, or replace the one of that name."""
    settings = call.settings()
    targets = {
        "console": "" if console else None,
        "file": file and str(file.expanduser().absolute()),
        "url": url and url.strip(),
        "url_env": url_env,
    }
    given = [{"type": type, "target": to} for type, to in targets.items() if to is not None]
    if len(given) != 1:
        raise click.UsageError("Give one of --console, --file, --url and --url-env.")
    if file and not file.expanduser().parent.is_dir():
        raise click.UsageError(f"--file: the folder {file.parent} does not exist.")
    registry.check_name(Kind.CHANNEL, name)
    queue = routing.machine_queue(settings.home.machine_id) if file else routing.CONTROL
    channel = Channel.model_validate(
        {**given[0], "queue": queue, "occasions": occasions or get_args(Occasion)}
    )
    if channel.type in ("url", "url_env"):
        channels.apprise_for(channel, os.environ)
    with call.connect(settings) as client, client.database.begin() as connection:
        client.hand_over(*filter(None, [url_env]))
        entry = registry.put(connection, Kind.CHANNEL, name, channel, client.person)
        notice.resolve(client.engine, connection, name)
        history.say_whose(client, entry)
    call.reply(
        {"channel": _shown(entry)},
        f"Notices go to {channels.describe(channel)}. `relay notify test {name}` tries it.",
    )


@notify.command("list")
@with_call
def list_channels(call: Call) -> None:
    """Show the channels."""
    with call.connect() as client, client.database.begin() as connection:
        shown = [_shown(entry) for entry in registry.listed(connection, Kind.CHANNEL)]
    if call.json or not shown:
        return call.reply({"channels": shown}, "There is no channel. See `relay notify add`.")
    return terminal.table([[c["channel_id"], c["target"], ", ".join(c["on"])] for c in shown])


@notify.command()
@name_argument
@with_call
def remove(call: Call, name: str) -> None:
    """Remove a channel. Its unsent notices are dropped."""
    with call.connect() as client, client.database.begin() as connection:
        entry = registry.remove(connection, Kind.CHANNEL, name, client.person)
        notice.resolve(client.engine, connection, name)
        history.say_whose(client, entry)
    call.reply({"channel": _shown(entry)}, f"Removed {name}.")


@notify.command()
@name_argument
@with_call
def test(call: Call, name: str) -> None:
    """Send a notice from this command, and say whether it arrived."""
    trial = Notice(
        id="test",
        occasion="test",
        workflow_run_id=None,
        title="A test from Relay",
        message=f"The channel {name} works.",
        next=("relay status",),
        timestamp=timestamp(datetime.now(UTC)),
    )
    with call.connect() as client:
        with client.database.begin() as connection:
            entry = registry.get(connection, Kind.CHANNEL, name)
        channels.send(entry.read(Channel), trial, client.settings.environment())
        with client.database.begin() as connection:
            notice.resolve(client.engine, connection, name)
    call.reply({"ok": True}, "Sent.")


def _shown(entry: Entry) -> Document:
    try:
        channel = entry.read(Channel)
    except UnreadableRecord as error:
        return {"channel_id": entry.name, "type": None, "target": str(error), "on": ()}
    return {
        "channel_id": entry.name,
        "type": channel.type,
        "target": channels.describe(channel),
        "on": channel.occasions,
    }

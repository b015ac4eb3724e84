"""`relay notify`."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import click

from relay.base.errors import UnreadableRecord
from relay.cli import history, terminal
from relay.cli.common import Call, parse_flags, with_call
from relay.contracts.channel import Channel, Notice, Occasion
from relay.contracts.schedule import Clock, daily
from relay.contracts.values import timestamp
from relay.engine import routing
from relay.engine.views import Document
from relay.store import registry
from relay.store.registry import Entry, Kind
from relay.triggers import channels, digest_job, links, messages, notice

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
    help="Only this. Repeats. Default: all, or with --digest none.",
)
@click.option("--digest", type=daily, metavar="TIME", help="Such as 07:30, or a cron line.")
@click.option("--tz", metavar="ZONE", help="For --digest, such as Europe/Paris. Default: UTC.")
@click.option("--project", metavar="NAME", help="Only about this project.")
@click.option("--person", metavar="NAME", help="Only about this person's work.")
@with_call
def add(
    call: Call,
    name: str,
    console: bool,
    file: Path | None,
    url: str | None,
    url_env: str | None,
    occasions: tuple[Occasion, ...],
    digest: str | None,
    tz: str | None,
    **only: str | None,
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
    if tz is not None and digest is None:
        raise click.UsageError("--tz is for --digest.")
    clock = digest and parse_flags(Clock, {"cron": digest, "tz": "UTC" if tz is None else tz})
    occasions = occasions or (() if digest else get_args(Occasion))
    channel = parse_flags(
        Channel, {**given[0], **only, "queue": queue, "occasions": occasions, "digest": clock}
    )
    if channel.type in ("url", "url_env"):
        channels.apprise_for(channel, os.environ)
    with call.connect(settings) as client, client.database.begin() as connection:
        client.hand_over(*filter(None, [url_env]))
        entry = registry.put(
            connection, Kind.CHANNEL, name, channel, client.person, channel.project
        )
        first = digest_job.sync(client.engine, connection, name, channel)
        notice.resolve(client.engine, connection, name)
        history.say_whose(client, entry)
    what = (
        "Notices and the digest go"
        if first and occasions
        else "The digest goes"
        if first
        else "Notices go"
    )
    when = f" The next is due at {history.minute(timestamp(first))}." if first else ""
    call.reply(
        {"channel": _shown(entry)},
        f"{what} to {channels.describe(channel)}.{when} `relay notify test {name}` tries it.",
    )


@notify.command("list")
@with_call
def list_channels(call: Call) -> None:
    """Show the channels."""
    with call.connect() as client, client.database.begin() as connection:
        shown = [_shown(entry) for entry in registry.listed(connection, Kind.CHANNEL)]
        history.say_recent(client, Kind.CHANNEL)
    if call.json or not shown:
        return call.reply({"channels": shown}, "There is no channel. See `relay notify add`.")
    return terminal.table([_row(each) for each in shown])


@notify.command()
@name_argument
@with_call
def remove(call: Call, name: str) -> None:
    """Remove a channel. Its unsent notices are dropped."""
    with call.connect() as client, client.database.begin() as connection:
        entry = registry.remove(connection, Kind.CHANNEL, name, client.person)
        digest_job.sync(client.engine, connection, name, None)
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
        trial = trial.but(link=links.dashboard(client.settings.current()))
        channels.send(entry.read(Channel), messages.of(trial), client.settings.environment())
        with client.database.begin() as connection:
            notice.resolve(client.engine, connection, name)
    call.reply({"ok": True}, "Sent.")


history.add_history(notify, Kind.CHANNEL)


def _row(channel: Document) -> list[str]:
    digest = [f"digest at {channel['digest']}"] if channel["digest"] else []
    only = messages.whose(channel["only"].get("project"), channel["only"].get("person"))
    what = ", ".join([*channel["on"], *digest]) + (f"; only {only}" if only else "")
    return [channel["channel_id"], channel["person"] or "", channel["target"], what]


def _shown(entry: Entry) -> Document:
    shown = {"channel_id": entry.name, "person": entry.person, "project": entry.project}
    try:
        channel = entry.read(Channel)
    except UnreadableRecord as error:
        return {**shown, "type": None, "target": str(error), "on": (), "digest": None, "only": {}}
    return {
        **shown,
        "type": channel.type,
        "target": channels.describe(channel),
        "on": channel.occasions,
        "digest": channel.digest and str(channel.digest),
        "only": channel.model_dump(include={"person", "project"}, exclude_none=True),
    }

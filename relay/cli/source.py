"""`relay source`."""

import os
from dataclasses import replace
from pathlib import Path

import click

from relay.base.errors import InvalidInput
from relay.cli import launch
from relay.cli.common import Call, with_call
from relay.cli.github import add_github
from relay.cli.options import with_options
from relay.cli.trigger_commands import add_commands, announce
from relay.client import Client
from relay.contracts.sources import FileSource, GitSource
from relay.contracts.spec import Options
from relay.store import registry
from relay.store.registry import Kind
from relay.triggers import commits, file, holds
from relay.triggers import service as trigger_service

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
with_cwd = click.option(
    "--cwd", type=FOLDER, default=".", help="The workspace, and where a relative path starts."
)


@click.group()
def source() -> None:
    """Start work from a file, a commit or GitHub."""


@source.command("scan-file")
@click.argument("path", type=Path, metavar="FILE")
@with_cwd
@with_options
@with_call
def scan_file(call: Call, path: Path, cwd: Path, options: Options) -> None:
    """Start the contract in FILE, unless that content has run before."""
    with call.connect() as client:
        run_id = file.scan(client.engine, _file_source(client, path, cwd, options), "scan:file")
        if run_id is None:
            return call.reply({"status": "unchanged", "event": None}, "unchanged")
        first = next(client.timeline(run_id, follow=False))
    return call.reply({"status": "changed", "event": first}, f"Started {run_id}.")


@source.command("add-file")
@click.argument("name", metavar="ID")
@click.argument("path", type=Path, metavar="PATH")
@with_cwd
@with_options
@with_call
def add_file(call: Call, name: str, path: Path, cwd: Path, options: Options) -> None:
    """Run the contract at PATH whenever it holds something new. It need not exist yet."""
    registry.check_name(Kind.SOURCE, name)
    with call.connect() as client:
        added = _file_source(client, path, cwd, options)
        watch = holds.Watch(checkout=holds.watched_at(Path(added.placement.workspace)))
        entry = trigger_service.add(client.engine, Kind.SOURCE, name, added, client.person, watch)
        announce(call, client, entry)


@source.command("add-git")
@click.argument("name", metavar="ID")
@launch.with_launch("PATH [OBJECTIVE]")
@with_call
def add_git(call: Call, name: str, launch_flags: launch.LaunchFlags) -> None:
    """Start a task at each new commit of the repository at PATH, or of a --workspace.

    Without a task, it only records `git.changed`.
    """
    registry.check_name(Kind.SOURCE, name)
    folder = Path()
    if launch_flags.workspace is None:
        if not (launch_flags.words and os.path.isdir(launch_flags.words[0])):
            raise click.UsageError("Give the repository's folder after ID, or --workspace.")
        folder, launch_flags = (
            Path(launch_flags.words[0]),
            replace(launch_flags, words=launch_flags.words[1:]),
        )
    with call.connect() as client:
        task = launch_flags.launch(client, name, folder) if launch_flags.names_a_task else None
        added = GitSource(place=launch_flags.placement(client, folder).place, launch=task)
        cursor = commits.cursor_of(launch.hand_over(client, added.place), client.settings)
        entry = trigger_service.add(client.engine, Kind.SOURCE, name, added, client.person, cursor)
        announce(call, client, entry)


def _file_source(client: Client, path: Path, cwd: Path, options: Options) -> FileSource:
    whole = cwd / path
    if whole.is_dir():
        raise InvalidInput(str(whole), ["is a folder; name the contract's file"])
    placement = launch.LaunchFlags((), None, None, options).placement(client, cwd)
    launch.hand_over(client, placement.place)
    return FileSource(path=str(whole.parent.resolve() / whole.name), placement=placement)


source.add_command(add_github)
add_commands(source, Kind.SOURCE)

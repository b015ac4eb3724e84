"""`relay workspace`."""

from contextlib import suppress
from pathlib import Path

import click

from relay.base.errors import Refused, UnreadableRecord
from relay.cli import history, terminal
from relay.cli.common import Call, parse_flags, with_call
from relay.client import Client
from relay.contracts.config import Config, read_config
from relay.contracts.remote import Remote, Workspace
from relay.contracts.values import listing, timestamp
from relay.engine.views import Document
from relay.store import registry
from relay.store.registry import Entry, Kind
from relay.workspace import mirror, project


@click.group()
def workspace() -> None:
    """Register Git repositories, so that triggers need no checkout."""


@workspace.command()
@click.argument("name")
@click.option("--git", required=True, metavar="URL", help="The repository.")
@click.option("--ref", default="HEAD", help="The branch or tag. Default: the repository's HEAD.")
@click.option("--config", type=Path, metavar="FILE", help="Its relay.toml, which is read now.")
@click.option("--token-env", metavar="NAME", help="The variable that holds a token for it.")
@click.option("--gh-token", is_flag=True, help="Fetch and push with the token of `gh`.")
@with_call
def add(call: Call, name: str, git: str, ref: str, config: Path | None, **token: object) -> None:
    """Mirror a repository as NAME, or replace the workspace of that name."""
    registry.check_name(Kind.WORKSPACE, name)
    url = str(Path(git).resolve()) if git and ":" not in git and Path(git).is_dir() else git
    remote = parse_flags(Remote, {"name": name, "git": url, "ref": ref, **token})
    added = Workspace(remote=remote, config=read_config(config) if config else Config())
    with call.connect() as client:
        entry, commit = register(client, added)
    call.reply(
        {"workspace": {**_document(entry), "commit": commit}},
        f"The workspace {name} mirrors {ref} of {url}, now at {commit[:12]}.",
    )


def register(client: Client, added: Workspace) -> tuple[Entry, str]:
    """Fetch the workspace, and then store it. Also returns the commit of its ref."""
    remote = added.remote
    client.hand_over(*filter(None, [remote.token_env]))
    with mirror.opened(remote, client.settings) as found:
        commit = found.fetch()
    client.hand_over_secrets(remote.root, added.config)
    with client.database.begin() as connection:
        named = project.of_workspace(added)
        entry = registry.put(connection, Kind.WORKSPACE, remote.name, added, client.person, named)
    history.say_whose(client, entry)
    return entry, commit


@workspace.command("list")
@with_call
def list_(call: Call) -> None:
    """Show the registered workspaces."""
    with call.connect() as client, client.database.begin() as connection:
        found = [_document(entry) for entry in registry.listed(connection, Kind.WORKSPACE)]
        history.say_recent(client, Kind.WORKSPACE)
    if call.json or not found:
        call.reply({"workspaces": found}, "No workspaces. See `relay workspace add --help`.")
        return
    terminal.table(
        [[each[key] or "" for key in ("name", "project", "person", "ref", "git")] for each in found]
    )


@workspace.command()
@click.argument("name")
@with_call
def remove(call: Call, name: str) -> None:
    """Forget a workspace that no trigger names, and delete this machine's mirror of it."""
    with call.connect() as client:
        with client.database.begin() as connection:
            entry = registry.remove(connection, Kind.WORKSPACE, name, client.person)
            if users := registry.naming(connection, name):
                raise Refused(f"The workspace {name} is in use. First remove {listing(users)}.")
        history.say_whose(client, entry)
        with suppress(UnreadableRecord):
            mirror.discard(client.settings.home, entry.read(Workspace).remote)
    call.reply({"workspace": _document(entry)}, f"Removed the workspace {name}.")


history.add_history(workspace, Kind.WORKSPACE)


def _document(entry: Entry) -> Document:
    shown = {
        "person": entry.person,
        "project": entry.project,
        "revision": entry.revision,
        "updated_at": timestamp(entry.updated_at),
    }
    try:
        found = entry.read(Workspace).model_dump(mode="json")
    except UnreadableRecord as error:  # it must not hide the others
        return {"name": entry.name, "ref": "", "git": str(error), **shown}
    return {**found["remote"], "config": found["config"], **shown}

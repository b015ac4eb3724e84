"""`relay pr`."""

import click

from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.contracts.cost import spending
from relay.engine.views import Document
from relay.triggers.github.following import service

with_name = click.argument("name", metavar="NUMBER|URL|WORKFLOW")


@click.group()
def pr() -> None:
    """List the pull requests that Relay follows, or stop following one."""


@pr.command("list")
@click.option("--all", "ended", is_flag=True, help="Also those that are no longer followed.")
@with_call
def list_(call: Call, ended: bool) -> None:
    """Show each followed pull request, and what it has spent."""
    with call.connect() as client, client.database.autocommit() as connection:
        found = service.documents(connection, ended=ended)
    if call.json or not found:
        return call.reply({"pull_requests": found}, "Relay follows no pull request.")
    return show(found)


def show(found: list[Document]) -> None:
    terminal.table([_row(each) for each in found])
    for each in found:
        if each["state"] == "open" and each["spent"] and each["budget"]["amendments"]:
            terminal.say(f"{each['repo']}#{each['number']}: {each['spent']}", fg="yellow")
        if each["problem"]:
            terminal.say(each["problem"], fg="yellow")


@pr.command()
@with_name
@with_call
def stop(call: Call, name: str) -> None:
    """Stop following a pull request. It stays open, and an amendment under way goes on."""
    with call.connect() as client:
        found = service.switch(client.engine, name, client.person, follows=False)
    call.reply({"pull_request": found}, f"Relay no longer follows {found['url']}.")


@pr.command()
@with_name
@with_call
def follow(call: Call, name: str) -> None:
    """Follow one of Relay's pull requests again, and look at it now."""
    with call.connect() as client:
        found = service.switch(client.engine, name, client.person, follows=True)
    call.reply({"pull_request": found}, f"Relay follows {found['url']}.")


def _row(each: Document) -> tuple[str, ...]:
    last = each["last_run"]
    return (
        each["url"],
        each["state"],
        f"{each['amendments']} of {each['budget']['amendments']} amendments",
        spending(each["tokens"], each["cost"]),
        f"last {last['run_id']} {last['state']}",
    )

"""`relay open` and `relay token`."""

import html
import os
import tempfile
import time
import webbrowser
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import click

from relay.base import system
from relay.base.errors import NotFound, Refused, Unavailable
from relay.base.settings import PublicUrl
from relay.cli import history, ids, terminal
from relay.cli.common import Call, duration, parse_flags, with_call
from relay.client import Client
from relay.contracts.values import Value, clip, timestamp
from relay.engine.views import Document
from relay.ops.stack.layout import is_loopback
from relay.store import tokens

BROWSER_SECONDS, POLL_SECONDS = 120, 0.1
REDIRECT = '<!doctype html><title>Relay</title><meta http-equiv="refresh" content="0;url={}">\n'
PRINT_INSTEAD = "`relay open --print` gives a link to paste."

token = click.Group("token", help="List or revoke the tokens that `relay open` gave to browsers.")


class Address(Value):
    url: PublicUrl | None


@click.command()
@click.argument("run_id", metavar="[ID]", type=ids.WORKFLOW, required=False)
@click.option("--print", "only_print", is_flag=True, help="Print a link, for another device.")
@click.option("--url", metavar="URL", help="Where the browser finds the dashboard.")
@click.option(
    "--for",
    "seconds",
    type=duration,
    default="7d",
    show_default=True,
    metavar="TIME",
    help="How long the token lasts, if the server does not stop first.",
)
@with_call
def open(call: Call, run_id: str | None, only_print: bool, url: str | None, seconds: float) -> None:
    """Open the dashboard, or one workflow, in a browser that can act in your name."""
    url = parse_flags(Address, {"url": url}).url
    with call.connect() as client:
        page = _page(client, url, run_id)
        with client.database.autocommit() as connection:
            machine, lifetime = client.settings.home.machine_id, timedelta(seconds=seconds)
            issued, code = tokens.issue(connection, client.person, machine, lifetime)
        link = f"{page}#code={code}"
        if not (only_print or call.json) and _has_desktop():
            _hand_over(client, issued, link)
            return terminal.say(f"Opened {page} as {issued.person}.")
    minutes = tokens.CODE_LIFETIME // timedelta(minutes=1)
    terminal.note(f"Whoever opens this first, within {minutes} minutes, acts as {issued.person}.")
    return call.reply({"url": link, "token": _document(issued)}, link)


@token.command("list")
@with_call
def list_tokens(call: Call) -> None:
    """List everybody's tokens. One whose server has stopped is listed, but no longer works."""
    with call.connect() as client, client.database.autocommit() as connection:
        found = tokens.listed(connection)
    if call.json or not found:
        return call.reply({"tokens": list(map(_document, found))}, "No browser has a token.")
    rows = [
        (t.id, t.person, _minute(t.used_at), _minute(t.expires_at), clip(t.browser or "", 70))
        for t in found
    ]
    return terminal.table([("ID", "PERSON", "USED", "EXPIRES", "BROWSER"), *rows])


@token.command()
@click.argument("token_id", metavar="[ID]", required=False)
@click.option("--all", "every", is_flag=True, help="All of your own.")
@with_call
def revoke(call: Call, token_id: str | None, every: bool) -> None:
    """Revoke a token, or a link that has not been opened yet."""
    if bool(token_id) == every:
        raise click.UsageError("Give a token's ID, or --all.")
    with call.connect() as client, client.database.autocommit() as connection:
        if not token_id:
            revoked = tokens.revoke_all(connection, client.person)
        elif not (revoked := tokens.revoke(connection, token_id)):
            raise NotFound(f"There is no token {token_id}. `relay token list` shows them.")
    named = ", ".join(f"{each.id} of {each.person}" for each in revoked)
    call.reply({"revoked": list(map(_document, revoked))}, f"Revoked: {named or 'none'}")


def _page(client: Client, url: str | None, run_id: str | None) -> str:
    # No port is guessed: whoever listens there would get the code.
    local = client.stack.dashboard() if client.stack else None
    if not (url := url or client.settings.public_url or local):
        raise Refused(
            "No local stack serves the dashboard. Start `relay watch serve`, and give its "
            "address with --url."
        )
    url, parts = f"{url.rstrip('/')}/", urlsplit(url)
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        terminal.note("That address is plain HTTP: anyone on the way can read the token.")
    return f"{url}ui/workflows/{run_id}" if run_id else url


def _has_desktop() -> bool:
    """Without one, `webbrowser` starts a text browser, which runs no script."""
    return system.MACOS or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def _hand_over(client: Client, issued: tokens.Token, link: str) -> None:
    """Send the browser to `link` through a private file, since any user can read its arguments.

    A browser that is a snap can read neither /tmp nor a hidden folder, so the file is in the home.
    """
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", dir=Path.home(), prefix="relay-open-", suffix=".html"
        ) as file:
            print(REDIRECT.format(html.escape(link)), file=file, flush=True)
            terminal.say(f"Opening a browser. If none comes, {PRINT_INSTEAD}", err=True, dim=True)
            if not webbrowser.open(Path(file.name).as_uri()):
                raise Unavailable(f"No browser could be started. {PRINT_INSTEAD}")
            deadline = time.monotonic() + BROWSER_SECONDS
            while _is_waiting(client, issued):
                if time.monotonic() > deadline:
                    raise Unavailable(f"No browser reached the dashboard. {PRINT_INSTEAD}")
                time.sleep(POLL_SECONDS)
    finally:
        if _is_waiting(client, issued):
            with client.database.autocommit() as connection:
                tokens.revoke(connection, issued.id)


def _is_waiting(client: Client, issued: tokens.Token) -> bool:
    with client.database.autocommit() as connection:
        return issued in tokens.listed(connection)


def _document(found: tokens.Token) -> Document:
    return {k: timestamp(v) if isinstance(v, datetime) else v for k, v in asdict(found).items()}


def _minute(moment: datetime) -> str:
    return history.minute(timestamp(moment))

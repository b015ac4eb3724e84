"""The flags that every command takes, and the connection that they lead to."""

import functools
import json
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from relay.base import documents, limits
from relay.base.documents import Model
from relay.base.errors import InvalidInput
from relay.base.settings import Settings
from relay.cli import ids, terminal

if TYPE_CHECKING:
    from relay.client import Client

SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True)
class Call:
    """The `--json` and `--db` flags of one command, and the means to connect and print by them."""

    json: bool
    db: str | None
    client: "Client | None" = None
    """The connection that resolved the command's ids."""

    def settings(self, **variables: object) -> Settings:
        overrides = {name: str(value) for name, value in variables.items() if value is not None}
        if self.db and "://" in self.db:
            overrides["RELAY_DATABASE_URL"] = self.db
        elif self.db:
            overrides["RELAY_HOME"] = str(Path(self.db).expanduser().absolute().parent)
        return Settings.load(overrides)

    def connect(
        self, settings: Settings | None = None, **options: Any
    ) -> AbstractContextManager["Client"]:
        from relay.client import Client  # loads SQLAlchemy and Redis, which `relay prove` can spare

        if self.client and not (settings or options):
            return nullcontext(self.client)
        settings = settings or self.settings()
        notice = f"Starting the local stack in {settings.home.path}"
        return Client.connect(
            settings,
            on_start=lambda: terminal.say(notice, err=True, dim=True),
            notify=terminal.note,
            on_foreign=terminal.note,
            **options,
        )

    def reply(self, document: Any, text: str) -> None:
        terminal.print_json(document) if self.json else terminal.say(text)


def with_call(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--json` and `--db`, and pass them as the command's first argument. Resolve its ids."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
    @click.option(
        "--db", metavar="URL|PATH", help="A Postgres URL, or a path whose folder is the home."
    )
    @functools.wraps(command)
    def wrapper(as_json: bool, db: str | None, **arguments: Any) -> Any:
        call = Call(as_json, db)
        if not ids.any_among(arguments):
            return command(call, **arguments)
        with call.connect() as client:
            whole = {name: ids.resolved(client, value) for name, value in arguments.items()}
            return command(replace(call, client=client), **whole)

    return wrapper


def limit_option(default: int, what: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--limit",
        type=click.IntRange(1, 1_000_000),
        default=default,
        show_default=True,
        help=f"How many {what}.",
    )


def duration(text: str) -> float:
    found = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([smhd]?)", text)
    if not found or not 0 < float(found[1]) * SECONDS_IN[found[2]] <= 10**8:
        raise ValueError(f"{text!r} is no duration. Write it like 90, 30m or 2h.")
    return float(found[1]) * SECONDS_IN[found[2]]


def parse_flags(model: type[Model], flags: dict[str, Any]) -> Model:
    """Validate flags as `model`. A bad value raises a usage error that names its flag."""
    try:
        return documents.validate(model, flags, "")
    except InvalidInput as error:
        named = (
            re.sub(r"^(\w+)\S*", lambda found: _flag(found[1]), problem)
            for problem in error.problems
        )
        raise click.UsageError("\n".join(named)) from None


def text_argument(argument: str) -> str:
    """Return the argument, or stdin for `-`. Only enough is read to tell that it is too long."""
    if argument != "-":
        return argument
    data = sys.stdin.buffer.read(4 * limits.PROMPT_CHARACTERS + 4)
    try:
        return data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError:
        raise InvalidInput("stdin", ["is not UTF-8; save it with that encoding"]) from None


def _flag(field: str) -> str:
    return {"text": "The text", "files": "A file's name"}.get(field, f"--{field.replace('_', '-')}")

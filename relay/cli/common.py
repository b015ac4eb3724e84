"""The flags that every command takes, and the connection that they lead to."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from relay import client
from relay.cli import terminal
from relay.settings import Settings


@dataclass(frozen=True)
class Call:
    json: bool
    db: str | None

    def settings(self, **variables: object) -> Settings:
        overrides = {name: str(value) for name, value in variables.items() if value is not None}
        if self.db and "://" in self.db:
            overrides["RELAY_DATABASE_URL"] = self.db
        elif self.db:
            overrides["RELAY_HOME"] = str(Path(self.db).expanduser().absolute().parent)
        return Settings.load(overrides)

    def connect(
        self, settings: Settings | None = None, **options: Any
    ) -> AbstractContextManager[client.Client]:
        settings = settings or self.settings()
        notice = f"Starting Postgres, Redis and the workers in {settings.home.path}"
        return client.connect(
            settings, on_start=lambda: terminal.say(notice, err=True, dim=True), **options
        )

    def reply(self, document: Any, text: str) -> None:
        terminal.print_json(document) if self.json else terminal.say(text)


def with_call(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--json` and `--db`, and pass them as the command's first argument."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
    @click.option(
        "--db", metavar="URL|PATH", help="A Postgres URL, or a path whose folder is the home."
    )
    @functools.wraps(command)
    def wrapper(as_json: bool, db: str | None, **arguments: Any) -> Any:
        return command(Call(as_json, db), **arguments)

    return wrapper


def limit_option(default: int, what: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--limit",
        type=click.IntRange(1, 1_000_000),
        default=default,
        show_default=True,
        help=f"How many {what}.",
    )

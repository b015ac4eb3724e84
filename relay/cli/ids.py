"""The types of arguments that are ids. Each also takes a unique prefix or `last`, and completes.

`with_call` resolves them, so a command sees only whole ids.
"""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from relay.cli import terminal

if TYPE_CHECKING:
    from relay.client import Client

SUGGESTION_COUNT = 30


class Reference(str):
    """An id as it was typed."""

    kinds: tuple[str, ...]


class Id(click.ParamType[str]):
    name = "text"

    def __init__(self, *kinds: str) -> None:
        self.kinds = kinds

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        reference = Reference(value)
        reference.kinds = self.kinds
        return reference

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem[str]]:
        """Ask Postgres if it is up. This never starts the stack."""
        from relay.base import person  # none of these is needed to run a command's --help
        from relay.cli.common import Call
        from relay.ops import references
        from relay.ops.stack.layout import Layout
        from relay.store.database import Database

        db = ctx.params.get("db")
        settings = Call(False, db if isinstance(db, str) else None).settings()
        ready = Layout(settings.home).ready() if settings.home.path.exists() else None
        found = [references.Match(references.LAST, "Your newest in this project")]
        found *= references.LAST.startswith(incomplete)
        if url := settings.database_url or (ready and ready.database_url):
            me, kinds = person.current(settings), self.kinds if incomplete else self.kinds[:1]
            with closing(Database(url)) as database, database.autocommit() as connection:
                for kind in map(references.KINDS.__getitem__, kinds):
                    found += references.suggest(
                        connection, kind, incomplete, me, Path.cwd(), SUGGESTION_COUNT
                    )
        return [
            CompletionItem(_continuing(match.id, incomplete), help=terminal.plain(match.about))
            for match in found
        ]


class IdOrFile(Id):
    """A file that exists, or a name that only a file can have, is left as it is."""

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        is_id = re.fullmatch(r"W-[\w.-]+|\w[\w-]*", value) and not os.path.isfile(value)
        return super().convert(value, param, ctx) if is_id else value


WORKFLOW, ATTENTION = Id("workflow"), Id("attention")
RUN, CONVERSATION = Id("run"), Id("conversation")
RESULT, RESULT_OR_FILE = Id("workflow", "run"), IdOrFile("workflow", "run")


def any_among(arguments: Mapping[str, Any]) -> bool:
    values = (v for each in arguments.values() for v in (each if type(each) is tuple else [each]))
    return any(isinstance(value, Reference) for value in values)


def resolved(client: "Client", value: Any) -> Any:
    """Return an argument with whole ids, and say what each one that was not whole stands for."""
    if type(value) is tuple:
        return tuple(resolved(client, each) for each in value)
    if not isinstance(value, Reference):
        return value
    found = client.resolve(str(value), *value.kinds)
    if found.id != value:
        terminal.say(f"{value} is {found.id}: {found.about}", err=True, dim=True)
    return found.id


def _continuing(whole: str, typed: str) -> str:
    """Leave out `W-` if the person did, or the shell would replace what they typed."""
    short = re.sub(r"^(W-|ATT-|run_|conv_)", "", whole)
    return short if short.startswith(typed) and not whole.startswith(typed) else whole

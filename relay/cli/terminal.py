"""Writes to the terminal. Text from agents and files stays text: it can send no control codes."""

import json
from collections.abc import Sequence
from typing import Any

import click

from relay.base.errors import RelayError
from relay.base.excerpt import COLOUR_CODES
from relay.base.invisible import visible as visible

DONE, FAILED, WAITING, INTERRUPTED = 0, 1, 3, 130
COLOURS = {
    **dict.fromkeys(("PASS", "COMPLETED", "Proven", "ok"), "green"),
    **dict.fromkeys(("FAIL", "FAILED", "Altered"), "red"),
}


def plain(text: object) -> str:
    """Program output, without its colours."""
    return visible(COLOUR_CODES.sub("", str(text)).replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return text.replace("\n", "\\n")


def say(text: object = "", *, err: bool = False, **style: Any) -> None:
    click.secho(plain(text), err=err, **style)


def note(text: str) -> None:
    """Say something beside a command's result, on stderr."""
    say(text, err=True, fg="yellow")


def verdict(word: str) -> str:
    return click.style(word, fg=COLOURS.get(word.strip(), "yellow"), bold=True)


def with_verdict(line: str, separator: str = " ") -> str:
    """Colour the start of a line, up to `separator`."""
    word, found, rest = line.partition(separator)
    return verdict(word) + found + rest


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def error_document(error: Exception) -> dict[str, object]:
    known = error if isinstance(error, RelayError) else RelayError()
    return {"error": str(error), "errorCode": known.code, "retryable": known.retryable}


def table(rows: Sequence[Sequence[str]], *, coloured: int | None = None, err: bool = False) -> None:
    cells = [[plain(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row[:-1], widths, strict=False)] + row[
            -1:
        ]
        if coloured is not None:
            padded[coloured] = verdict(padded[coloured])
        click.echo("  " + "  ".join(padded).rstrip(), err=err)

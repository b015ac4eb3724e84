"""Lines of code for a reader: secrets hidden, what is invisible spelled out, and both marked."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from relay.base import invisible
from relay.store.redaction import REDACTED, Hidden, Redactor, Secret

WRAPPED_WIDTH = 100


class Oddity(StrEnum):
    """What is shown, but could mislead."""

    INVISIBLE = "invisible characters, spelled out"
    RETURN = "a carriage return with no line feed, where some languages start a new line"
    IMITATION = f"the text {REDACTED}, which is in the file itself and hides nothing"


Kind = Secret | Oddity


@dataclass(frozen=True, slots=True)
class Mark:
    start: int
    end: int
    kind: Kind


@dataclass(frozen=True, slots=True)
class Piece:
    """A stretch of a line. Of a secret it holds only the length."""

    text: str
    kind: Kind | None = None
    hidden: int = 0


Pieces = tuple[Piece, ...]


@dataclass(frozen=True, slots=True)
class Line:
    kind: str
    number: int | None
    pieces: Pieces
    side: str | None = None
    """In a diff, `old` or `new`: the version that `number` counts in."""
    crlf: bool = False

    @property
    def is_long(self) -> bool:
        """Such a line is wrapped, so that no run of blanks can push code out of sight."""
        return len(as_text(self.pieces).expandtabs(4)) > WRAPPED_WIDTH


def marks(text: str, secrets: Iterable[Hidden]) -> list[Mark]:
    """The secrets and the oddities of a text, in order and without overlap."""
    found = [Mark(secret.start, secret.end, secret.kind) for secret in secrets]
    edges = [0, *(edge for mark in found for edge in (mark.start, mark.end)), len(text)]
    searches = [
        (re.compile(re.escape(REDACTED)), Oddity.IMITATION),
        (invisible.LONE_RETURN, Oddity.RETURN),
        *([] if invisible.is_ordinary(text) else [(invisible.INVISIBLE, Oddity.INVISIBLE)]),
    ]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for pattern, kind in searches:
            found += (Mark(*match.span(), kind) for match in pattern.finditer(text, start, end))
    return sorted(found, key=lambda mark: mark.start)


def split(text: str, found: Sequence[Mark]) -> Iterator[Pieces]:
    """The pieces of each line. A secret of several lines leaves a piece on each."""
    line: list[Piece] = []
    for stretch, kind in _stretches(text, found):
        for number, part in enumerate(stretch.split("\n")):
            if number:
                yield tuple(line)
                line = []
            if part:
                line.append(_piece(part, kind))
    if line:
        yield tuple(line)


def without_return(pieces: Pieces) -> tuple[Pieces, bool]:
    """A line without the first half of its CRLF, and whether it had one."""
    if pieces and pieces[-1].text.endswith("\r"):
        return (*pieces[:-1], Piece(pieces[-1].text[:-1])), True
    return pieces, False


def of_name(name: str, redactor: Redactor) -> Pieces:
    """A file's name loses only known secrets, since many names merely look like one."""
    found = marks(name, redactor.find_known(name))
    found += (Mark(*m.span(), Oddity.INVISIBLE) for m in re.finditer(r"[\t\n]|^ +| +\Z", name))
    stretches = _stretches(name, sorted(found, key=lambda mark: mark.start))
    return tuple(_piece(part, kind) for part, kind in stretches if part)


def of_redacted(line: str) -> Pieces:
    """A line that was redacted when it was stored."""
    found = [mark for mark in marks(line, ()) if mark.kind is not Oddity.IMITATION]
    return next(split(line, found), ())


def as_text(pieces: Iterable[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _stretches(text: str, found: Sequence[Mark]) -> Iterator[tuple[str, Kind | None]]:
    at = 0
    for mark in found:
        yield text[at : mark.start], None
        yield text[max(at, mark.start) : mark.end], mark.kind
        at = max(at, mark.end)
    yield text[at:], None


def _piece(text: str, kind: Kind | None) -> Piece:
    if isinstance(kind, Secret):
        return Piece(REDACTED, kind, len(text))
    is_spelled = kind in (Oddity.INVISIBLE, Oddity.RETURN)
    return Piece(invisible.spelled(text) if is_spelled else text, kind)

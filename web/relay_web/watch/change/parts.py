"""Cuts a file's hunks into parts, each of which can be read and redacted on its own."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from relay.base import limits
from relay.store import private_keys
from relay.store.redaction import Hidden, Redactor
from relay.workspace import patches
from relay.workspace.patches import Position
from relay_web.watch import code_lines
from relay_web.watch.code_lines import Line, Mark, Piece, Pieces

LINES = re.compile(rb"(?:[^\n]*+\n){1,%d}+" % limits.PATCH_PART_LINE_COUNT)
MARGIN = 16 * limits.KIB
# Git quotes an earlier line there, and may cut it in the middle of a secret.
HUNK_HEADING = re.compile(r"(\n@@ [-+\d, ]+ @@).*")
KINDS = {"+": "added", "-": "removed", " ": "same", "\\": "aside"}


@dataclass(frozen=True, slots=True)
class Part:
    start: int
    end: int
    window: slice
    """The bytes to read: its own, and those around it that could make them a secret."""
    position: Position
    marker: str
    """That of the line in whose middle it starts, or empty."""
    line_count: int
    """The lines that end in it."""


def cut(patch: patches.Data, first: int, last: int) -> Iterator[Part]:
    """The parts of the hunks between two offsets. Only a line longer than a part is split."""
    start, position, marker, before = first, Position(), b"", 1
    while start < last:
        end = _end(patch, start, min(last, start + limits.PATCH_PART))
        own = patch[start:end]
        is_whole = own.endswith(b"\n")
        around = patch[max(first, end - private_keys.REACH) : min(last, end + private_keys.REACH)]
        in_doubt = not is_whole or private_keys.may_be_in(around.decode(errors="replace"))
        after = MARGIN if in_doubt else 1
        window = slice(max(first - 1, start - before), min(last, end + after))
        yield Part(start, end, window, position, marker.decode(), own.count(b"\n"))
        if is_whole:
            position, marker = position.after(marker + own), b""
        else:
            marker = marker or own[:1]
        start, before = end, after


class Reading:
    """A part's text, given the bytes of its window."""

    def __init__(self, part: Part, window: bytes, redactor: Redactor) -> None:
        start, end = part.start - part.window.start, part.end - part.window.start
        before, own, after = (
            data.decode(errors="surrogateescape")
            for data in (window[:start], window[start:end], window[end:])
        )
        self._part, self._redactor = part, redactor
        self._before, self._after = before, after
        self._text = HUNK_HEADING.sub(r"\1", before[-1] + own)[1:]

    @cached_property
    def marks(self) -> list[Mark]:
        text, offset = self._text, len(self._before)
        code = f"{self._before}{text}{self._after}".replace("\n+", "\n ").replace("\n-", "\n ")
        secrets = (
            Hidden(max(found.start - offset, 0), min(found.end - offset, len(text)), found.kind)
            for found in self._redactor.find(code, code=True)
            if found.end > offset and found.start < offset + len(text)
        )
        return code_lines.marks(text, secrets)

    def as_text(self) -> str:
        text = "\n".join(map(code_lines.as_text, code_lines.split(self._text, self.marks)))
        return text + "\n" * self._text.endswith("\n")

    def lines(self) -> list[Line]:
        marker = self._part.marker
        placed = patches.read((marker + self._text).split("\n"), self._part.position)
        rows = zip(placed, code_lines.split(self._text, self.marks), strict=False)
        return [
            _line(line, pieces if marker and not number else _without_marker(line, pieces))
            for number, (line, pieces) in enumerate(rows)
        ]


def _end(patch: patches.Data, start: int, limit: int) -> int:
    if lines := LINES.match(patch, start, limit):
        return lines.end()
    for end in range(limit, max(start, limit - 4), -1):  # not inside a character or a CRLF
        following = patch[end : end + 1]
        if not b"\x80" <= following <= b"\xbf" and following != b"\n":
            return end
    return limit


def _without_marker(line: patches.DiffLine, pieces: Pieces) -> Pieces:
    if line.marker and pieces and pieces[0].kind is None:
        return (Piece(pieces[0].text[1:]), *pieces[1:])
    return pieces


def _line(line: patches.DiffLine, pieces: Pieces) -> Line:
    kind = KINDS.get(line.marker, "hunk")
    if kind in ("hunk", "aside"):
        return Line(kind, None, pieces)
    number, side = (line.old_line, "old") if kind == "removed" else (line.line, "new")
    pieces, crlf = code_lines.without_return(pieces)
    return Line(kind, number, pieces, side, crlf)

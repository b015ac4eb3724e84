"""Finds the base64 of private keys, and nothing around it.

A key may be quoted, indented, escaped, prefixed on each line, or cut off at either end. So this
follows pieces of base64 from one to the next. Each step looks a bounded way ahead, in linear time.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile

from relay.base import limits

LABEL = re.compile(r"-{4}[- ](?P<edge>BEGIN|END) (?P<name>[A-Z0-9 ]{1,60}+)-{0,5}")
PIECE = re.compile(r"[A-Za-z0-9+/]++={0,2}")
DATA_LINE = re.compile(r"[A-Za-z0-9+/=_%-]*+")
UNMARKED_LINE = re.compile(r"[^\s+-]\S*+")  # a diff keeps its marks
FULL_LINE = 60  # no word is this long, so such a piece needs no other sign of being base64
START = re.compile(rf"{LABEL.pattern}|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{{{FULL_LINE},}}+={{0,2}}")
WIDTHS = {64, 65, 70, 71}  # those of PEM and OpenSSH, without and with a diff's `+`
REACH, REACH_LINES = 600, 8  # enough for the headers of an encrypted key
LONGEST = 16 * limits.KIB  # of a key, with what stands between its lines
SHORTEST_LINE = 30  # of a key that a terminal or a log has wrapped again
ESCAPE = re.compile(
    r"(?P<newline>\\{1,4}n|&#10;|&#xA;|%0A|<br ?/?>)|(?P<space>\\{1,4}[rt]|&#13;|&#xD;|%0D)"
    r"|\\{1,4}/|\\u002[bB]|%2[BF]|&#4[37];|&#x2[BbFf];"
)
LINE_END = re.compile(r"""(?:["'`][^\w\n]{0,40}|[ \t\r\\]{0,200})(?:\n|\Z|…|\.\.\.|-{4}[- ]END)""")
HUNK_IN_FILE = re.compile(r"@@ -\d+\S* \+(?![01]\b)\d+\S* @@.*\n[^\w\n]*\Z")
NOT_LETTERS = re.compile("[^A-Za-z]+")
HEXADECIMAL = re.compile("[+]?[0-9a-f]+")
BASE64_BYTES = bytes(ord("a" if PIECE.fullmatch(chr(byte)) else " ") for byte in range(256))

Span = tuple[int, int]


@dataclass(frozen=True)
class Key:
    pieces: list[Span]
    labelled: bool
    """False if neither end is in the text, so that it could also be part of a certificate."""


def find(text: str) -> Iterator[Key]:
    """The same key may be found twice."""
    if not may_be_in(text):
        return
    text, at = ESCAPE.sub(_unescaped, text), 0
    yield from _enclosed(text)
    while start := START.search(text, at):
        if start["edge"] == "END":
            pieces, end = _last_pieces(text, at, start.start()), start.end()
            labels = [start["name"]]
        else:
            pieces = _pieces(text, start)
            end = pieces[-1][1] if pieces else start.end()
            closing = LABEL.search(text, end, _reach(text, end))
            labels = [start["name"], closing and closing["edge"] == "END" and closing["name"]]
        if pieces and any("PRIVATE KEY" in label for label in labels if label):
            yield Key(pieces, labelled=True)
        elif not any(labels) and _is_wrapped_like_a_key(text, pieces):
            yield Key(pieces, labelled=False)
        at = end


def is_label(line: str) -> bool:
    return bool(LABEL.fullmatch(line))


def may_be_in(text: str) -> bool:
    """Whether there is a label or a full line. Many times quicker than a pattern."""
    if "PRIVATE KEY" in text:
        return True
    return b"a" * FULL_LINE in text.encode("ascii", "replace").translate(BASE64_BYTES)


def _unescaped(escape: re.Match[str]) -> str:
    """What an escape stands for, at its own length, so that every position holds."""
    length = len(escape[0])
    if escape["newline"]:
        return "\n".ljust(length)
    return (" " if escape["space"] else "/") * length


def _enclosed(text: str) -> Iterator[Key]:
    """Between both labels of a key, its base64 counts whatever surrounds each line."""
    for begin, end in pairwise(LABEL.finditer(text)):
        is_pair = (begin["edge"], end["edge"]) == ("BEGIN", "END")
        if not (is_pair and "PRIVATE KEY" in begin["name"]):
            continue
        if _is_only_data(text[begin.end() : end.start()]):
            lines = UNMARKED_LINE.finditer(text, begin.end(), end.start())
            yield Key([line.span() for line in lines], labelled=True)
        elif end.start() - begin.end() <= LONGEST:
            between = PIECE.finditer(text, begin.end(), end.start())
            pieces = [p for p in between if _has_both_cases(p[0]) and _is_unlike_a_word(p[0])]
            if any(len(p[0]) >= SHORTEST_LINE and re.search(r"\d", p[0]) for p in pieces):
                yield Key([piece.span() for piece in pieces], labelled=True)


def _is_only_data(text: str) -> bool:
    """Whether each line is one run of base64 in any alphabet and width, and so can be no code."""
    lines = [line.strip() for line in text.split("\n")]
    if not all(map(DATA_LINE.fullmatch, lines)):
        return False
    data = "".join(lines)
    return len(data) >= FULL_LINE and _has_both_cases(data) and bool(re.search(r"\d", data))


def _pieces(text: str, start: re.Match[str]) -> list[Span]:
    if not start["edge"] and HEXADECIMAL.fullmatch(start[0]):
        return []
    pieces, end, prefix = [] if start["edge"] else [start.span()], start.end(), ""
    while piece := _next_piece(text, end, prefix, is_first=not pieces):
        pieces.append(piece)
        prefix, end = _letters(text[end : piece[0]]), piece[1]
    return pieces


def _next_piece(text: str, at: int, prefix: str, *, is_first: bool) -> Span | None:
    """The next full line, or a short one that stands alone after the same prefix as the last."""
    reach = _reach(text, at)
    following = START.search(text, at, reach)
    full = following and not following["edge"] and PIECE.match(text, following.start())
    if full and HEXADECIMAL.fullmatch(full[0]):
        full = None
    is_closed = bool(following and following["edge"] == "END")
    for short in PIECE.finditer(text, at, following.start() if following else reach):
        if (letters := _letters(text[at : short.start()])) not in ("", prefix):
            if len(letters) > len(prefix):
                break
        elif LINE_END.match(text, short.end()) and short[0].strip("+/"):
            is_inside = is_closed or (full and not short[0].islower())
            if _is_unlike_a_word(short[0]) or (is_inside and not is_first):
                return short.span()
    return full.span() if full else None


def _last_pieces(text: str, after: int, label: int) -> list[Span]:
    """The short lines before the end of a key whose start is cut off."""
    before = reversed(list(PIECE.finditer(text, max(after, label - REACH), label)))
    worded = (piece for piece in before if _letters(piece[0]))
    last = takewhile(lambda p: _is_unlike_a_word(p[0]) and LINE_END.match(text, p.end()), worded)
    return sorted(piece.span() for piece in last)


def _is_wrapped_like_a_key(text: str, pieces: list[Span]) -> bool:
    """Whether two lines in a row have a key's width, or the lines begin a hunk in mid-file."""
    if len(pieces) < 2:
        return False
    first = pieces[0][0]
    if HUNK_IN_FILE.search(text, max(0, first - 200), first):
        return True
    return any(
        {end - start, next_end - next_start} <= WIDTHS
        and len(_letters(text[end:next_start])) <= 1  # as in b"…"
        and _has_both_cases(text[start:end])
        for (start, end), (next_start, next_end) in pairwise(pieces)
    )


def _reach(text: str, at: int) -> int:
    lines = text[at : at + REACH].split("\n", REACH_LINES)[:REACH_LINES]
    return at + len("\n".join(lines))


def _is_unlike_a_word(piece: str) -> bool:
    is_padded = piece.endswith("=") and len(piece) % 2 == 0
    return is_padded or (len(piece) >= 12 and _has_both_cases(piece) and not _is_camel_case(piece))


def _is_camel_case(piece: str) -> bool:
    return bool(re.fullmatch(r"[a-z]*+(?:[A-Z]{1,5}+\d{0,3}+[A-Z]?[a-z]{2,}+)++", piece))


def _has_both_cases(piece: str) -> bool:
    return piece != piece.lower() and piece != piece.upper()


def _letters(text: str) -> str:
    return NOT_LETTERS.sub("", text)

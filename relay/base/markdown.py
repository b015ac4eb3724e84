"""Builds Markdown in which untrusted text stays text."""

import re
from collections.abc import Iterable

NO_ROOM = "There is no room for the rest."


def as_text(text: str) -> str:
    """Escape words as one line of Markdown with no link, image, tag or mention."""
    escaped = re.sub(r"([\\`*_\[\]<>#|~&!])", r"\\\1", " ".join(text.split()))
    return inert(escaped)


def inert(text: str) -> str:
    """Keep GitHub from reading a mention, a link or an issue's number, even after a backslash."""
    return re.sub(r"(?i)@|:(?=//)|www(?=\.)|(#|\bgh-)(?=\d)", "\\g<0>\u200b", text)


def as_code(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def joined(blocks: Iterable[str], longest: int) -> str:
    """Join blocks within `longest` characters.

    Whole blocks are dropped, since a cut one could leave a code block open.
    """
    kept, left = [], longest - len(NO_ROOM)
    for block in blocks:
        if (left := left - len(block) - 2) < 0:
            kept.append(NO_ROOM)
            break
        kept.append(block)
    return "\n\n".join(kept)

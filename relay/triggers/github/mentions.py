"""Finds a request to Relay in the text of an issue, a comment or a review."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

COMMANDS = ("prove", "dismiss", "waive")
MARKER = "<!-- relay:"
"""How the hidden comment starts that is in everything Relay posts."""
OWN = re.compile(rf"^(?! *>).*{MARKER}", re.MULTILINE)
FENCE = re.compile(r"(?:[ \t]*(?:[-*+]|\d{1,9}[.)]) )?[ \t]*(`{3,}(?=[^`]*$)|~{3,})")
QUOTED_OR_INDENTED = re.compile(r" {0,3}(>|\t)| {4}")
HIDDEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<(pre|code|blockquote)\b.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE
)
INLINE_CODE = re.compile(r"(?<!`)(`{1,3})(?!`).*?(?<!`)\1(?!`)")


@dataclass(frozen=True)
class Mention:
    command: str | None
    """One of COMMANDS, or None for free text."""
    text: str
    """What follows the command on its line; for free text, all that follows the mention."""


def is_marked(body: str | None) -> bool:
    """Whether the text holds Relay's marker outside a quotation. Anyone can write one."""
    return bool(OWN.search(body or ""))


def find(body: str | None, word: str) -> Mention | None:
    """The first request in `body`."""
    return next(each(body, word), None)


def each(body: str | None, word: str) -> Iterator[Mention]:
    """Each request, one to a line. An `@name` counts anywhere, and a `/word` at a line's start.

    Quotations, code, hidden comments and whatever Relay wrote hold none.
    """
    if is_marked(body):
        return
    before = r"(?<![\w@/.\\-])" if word.startswith("@") else r"^ *"
    mention = re.compile(rf"{before}{re.escape(word)}(?![\w/-]|\.\w)[:,]?", re.IGNORECASE)
    lines = re.split(r"\r\n?|\n", body or "")
    for number, prose in enumerate(_prose(lines)):
        if not (found := mention.search(prose)):
            continue
        rest = lines[number][found.end() :].strip()
        first, *more = rest.split(maxsplit=1) or [""]
        if (command := first.lower().rstrip(".:,!")) in COMMANDS:
            yield Mention(command, "".join(more))
        else:
            yield Mention(None, "\n".join([rest, *lines[number + 1 :]]).strip())


def _prose(lines: list[str]) -> list[str]:
    """The lines with all that is not the author's own prose masked, each column in its place."""
    kept, fence = [], ""
    for line in lines:
        found = FENCE.match(line)
        skipped = fence or found or QUOTED_OR_INDENTED.match(line)
        if not fence:
            fence = found[1] if found else ""
        elif found and found[1].startswith(fence) and line.strip() == found[1]:
            fence = ""
        kept.append("" if skipped else INLINE_CODE.sub(_masked, line))
    return HIDDEN.sub(_masked, "\n".join(kept)).split("\n")


def _masked(found: re.Match[str]) -> str:
    return re.sub(".", "#", found[0])

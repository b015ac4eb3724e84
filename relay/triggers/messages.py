"""A notice as text, at several lengths. Text from agents and users stays text in each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from relay.base.invisible import visible
from relay.contracts.channel import Notice
from relay.contracts.values import clip

Escape = Callable[[str], str]

# Chat services act on <!channel>, @name, [words](link), bare URLs and Markdown, whatever format
# they are told. An underscore stays, so that a test's name can be copied.
LOOK_ALIKES = str.maketrans("<>`*~|", "\u2039\u203a'\u2217\u223c\u00a6")
MARKUP = re.compile(r"(@|\](?=[(\[:])|:(?=//)|\bwww(?=\.))", re.IGNORECASE)
QUOTE = "\u2502 "
LENGTHS = ((5, 1500), (3, 600), (2, 250), (1, 100), (0, 0))
"""How many files and tests are named, and how many characters of the message are quoted."""


@dataclass(frozen=True)
class Message:
    notice: Notice
    """What a file gets."""
    bodies: Callable[[Escape], Iterator[str]]
    """What people read, the fullest first. A channel takes the first that fits."""


def for_chat(text: str) -> str:
    return MARKUP.sub("\\1\u200b", visible(text).translate(LOOK_ALIKES))


def one_line(text: str, length: int) -> str:
    return clip(" ".join(text.split()), length)


def whose(project: str | None, person: str | None) -> str:
    return ", ".join(filter(None, (project, person)))


def of(notice: Notice) -> Message:
    def bodies(escape: Escape) -> Iterator[str]:
        return ("\n".join(_lines(notice, escape, *lengths)) for lengths in LENGTHS)

    return Message(notice, bodies)


def _lines(notice: Notice, escape: Escape, count: int, length: int) -> Iterator[str]:
    """The links come first, so that a cut keeps them. A quoted line cannot pass for Relay's."""
    if facts := ", ".join(filter(None, (notice.project, notice.person, notice.grade))):
        yield escape(facts)
    if notice.pull_request:
        yield f"Pull request: {notice.pull_request}"
    if notice.link:
        yield f"Open: {notice.link}"
    if length:
        yield from (QUOTE + escape(line) for line in clip(notice.message, length).split("\n"))
    failures = notice.failures[: max(1, count)]
    for test in failures:
        said = f": {one_line(test.message, length // 5)}" if test.message and length else ""
        yield escape(f"Fails: {one_line(test.name, 200)}{said}")
    if rest := notice.failure_count - len(failures):
        yield f"And {rest:,} more failing"
    if notice.file_count:
        named = ", ".join(one_line(name, 100) for name in notice.files[:count])
        rest = notice.file_count - len(notice.files[:count])
        more = f" and {rest:,} more" if named and rest else ""
        yield escape(f"Files: {named or f'{rest:,}'}{more}")
    yield from ("", "Next:", *(f"  {step}" for step in notice.next))

"""Changed files that a reviewer cannot read, and a person's leave to approve without them."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator

from relay.base.errors import Refused
from relay.contracts.scopes import check_scope, matches, tidy
from relay.contracts.values import Record, Text, Value, listing

SHORT_HASH = 16
PINNED = re.compile(r"(.+)@([0-9a-fA-F]{7,64})", re.DOTALL)
UnreadKind = Literal["binary", "no longer text", "lock file", "generated"]


class UnreadFile(Record):
    """A binary file, or a lock or generated file of which the reviewer gets only a summary."""

    path: str
    kind: UnreadKind
    change: Literal["added", "modified", "deleted"]
    moved_from: str | None = None
    old_size: int | None = None
    size: int | None = None
    sha256: str
    """Of the new bytes; for a deleted file, of the old ones."""
    waived_by: str | None = None

    @property
    def details(self) -> str:
        sizes = " to ".join(f"{size:,}" for size in (self.old_size, self.size) if size is not None)
        kind = self.kind + ", only summarised" * (self.kind in ("lock file", "generated"))
        change = (
            f"moved from {self.moved_from} and {self.change}" if self.moved_from else self.change
        )
        return f"{kind}, {change}, {sizes} bytes, sha256 {self.sha256[:SHORT_HASH]}"

    @property
    def description(self) -> str:
        return f"{self.path} ({self.details})"

    @property
    def pinned_name(self) -> str:
        """How a person names exactly these bytes."""
        return f"{self.path}@{self.sha256[:SHORT_HASH]}"

    def waiver(self, by: str) -> "Waiver":
        return Waiver(scope=self.path, sha256=self.sha256, by=by)

    def with_waivers(self, waivers: Iterable["Waiver"]) -> Self:
        return self.but(waived_by=next((each.by for each in waivers if each.covers(self)), None))


class Waiver(Value):
    scope: str
    """A glob; with `sha256`, one path."""
    sha256: str | None = None
    """The start of the hash of the only bytes that it covers."""
    by: str

    @classmethod
    def parse(cls, text: str, by: str) -> Self:
        """Read GLOB or PATH@HASH. Raises ValueError if it is neither."""
        if (pinned := PINNED.fullmatch(text)) is None:
            return cls(scope=check_scope(tidy(text)), by=by)
        if len(pinned[2]) < SHORT_HASH:
            raise ValueError(f"{text!r} has too short a hash; give {SHORT_HASH} digits or more")
        return cls(scope=pinned[1].removeprefix("./"), sha256=pinned[2].lower(), by=by)

    def covers(self, file: UnreadFile) -> bool:
        """A glob must match both ends of a move, or a move could hide the loss of any file.

        It covers no file that the change has made unreadable.
        """
        if self.sha256:
            return file.path == self.scope and file.sha256.startswith(self.sha256)
        if file.kind == "no longer text":
            return False
        paths = filter(None, (file.path, file.moved_from))
        return all(matches(self.scope, path, loosely=True) for path in paths)


def _checked(text: str) -> str:
    Waiver.parse(text, by="")
    return text


WaiverText = Annotated[Text, AfterValidator(_checked)]


def parse_all(texts: Iterable[str], by: str) -> tuple[Waiver, ...]:
    return tuple(Waiver.parse(text, by) for text in texts)


def pin(names: str, files: Sequence[UnreadFile], by: str) -> list[Waiver]:
    """Waive the bytes of those `files` that the words of `names` name; without words, of all."""
    if not files:
        raise Refused("The review has no binary, lock or generated file left to waive.")
    try:
        words = shlex.split(names.replace("`", ""))
    except ValueError:
        raise Refused("A quotation mark is not closed. Quote each name that has a space.") from None
    chosen = [] if words else list(files)
    for word in words:
        if not (found := [file for file in files if _is_named(file, word)]):
            known = listing([file.pinned_name for file in files], 10)
            raise Refused(f"{word!r} names none of the files that were not read: {known}.")
        chosen += found
    return [file.waiver(by) for file in chosen]


def _is_named(file: UnreadFile, word: str) -> bool:
    try:
        return word == file.path or Waiver.parse(word, by="").covers(file)
    except ValueError:
        return False


def waivable(files: Iterable[UnreadFile] | None) -> list[UnreadFile]:
    return [file for file in files or () if not file.waived_by]


def waived_lines(files: Iterable[UnreadFile] | None) -> list[str]:
    return [f"Waived by {f.waived_by}: {f.description}" for f in files or () if f.waived_by]

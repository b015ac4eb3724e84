"""A changed file, which is read lazily in case it is left out."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Self

from relay.base import limits

LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\n"
    rb"size (\d{1,19})\r?\n"
)


@dataclass(frozen=True)
class Content:
    """One version of a file. An LFS pointer has the size and hash of the file that it names."""

    data: bytes
    """Cut off past the limit for a file that is summarised."""
    size: int
    sha256: str
    is_binary: bool

    @classmethod
    def read(cls, stream: IO[bytes]) -> Self:
        data = stream.read(limits.SUMMARISED_FILE)
        if pointer := LFS_POINTER.fullmatch(data):
            return cls(data, int(pointer[2]), pointer[1].decode(), is_binary=True)
        digest = hashlib.sha256(data)
        while more := stream.read(limits.MIB):
            digest.update(more)
        return cls(data, stream.tell(), digest.hexdigest(), b"\0" in data)


Reader = Callable[[], Content | None]
"""Returns None where there is no regular file, or for a mere move, none to show."""


def no_file() -> None:
    return None


@dataclass(frozen=True)
class ChangedFile:
    path: str
    hunks: Callable[[], bytes] = lambda: b""
    content: Reader = no_file
    before: Reader = no_file
    moved_from: str | None = None
    obstacle: str | None = None
    """Why it cannot be sent."""
    halves: tuple["ChangedFile", ...] = ()
    """A move, as a deletion and an addition."""
    is_filtered: bool = False
    """Whether its hunks show what a filter of Git's makes of `content`."""

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.moved_from, self.path) if path]

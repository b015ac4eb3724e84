"""Reads Git's patches: their files and counts, and the file and line that each line is about."""

import mmap
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

Data = bytes | mmap.mmap
FILE_START = "diff --git "
HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
CONTENT_START = re.compile(
    rb"^(?:@@ -|(?P<binary>GIT binary patch\n(?:literal (?P<size>\d+))?|Binary files ))",
    re.MULTILINE,
)
HEADER_FIELD = re.compile(
    r"^(old mode|new mode|new file mode|deleted file mode|rename from|rename to|index) (.*)",
    re.MULTILINE,
)
COUNTED_AT_ONCE = 1 << 20


@dataclass(frozen=True, slots=True)
class PatchFile:
    """One file of a patch. A rename is one, and so is a file that becomes a link."""

    path: str
    old_path: str | None
    """Its name before a rename."""
    old_mode: str | None
    new_mode: str | None
    """A mode is None where the file is absent, or if only its name changes."""
    added: int
    removed: int
    binary: bool
    size: int | None
    """The bytes of a binary file, unless the patch holds only a delta."""
    end: int
    hunks: tuple[tuple[int, int], ...]
    """The ranges of the patch's bytes that hold its hunks."""


@dataclass(frozen=True, slots=True)
class Position:
    """The numbers of the next line, before and after the change."""

    old: int = 1
    new: int = 1

    def after(self, hunks: bytes) -> "Position":
        """The position that follows these whole lines."""
        text, old, new = b"\n" + hunks, self.old, self.new
        if (start := text.rfind(b"\n@@ -")) >= 0:
            text = text[start:]
            hunk = HUNK.match(text[1:80].decode(errors="replace"))
            assert hunk
            old, new = int(hunk[1]), int(hunk[2])
        same = text.count(b"\n ")
        return Position(old + same + text.count(b"\n-"), new + same + text.count(b"\n+"))


@dataclass(frozen=True, slots=True)
class DiffLine:
    file: str
    line: int
    """The line's number after the change; for a removed line, where it stood."""
    old_line: int
    marker: str
    """Empty for a header."""
    text: str


def files(patch: Data) -> list[PatchFile]:
    """Every file of a patch, counted as `git diff --numstat` does."""
    found: list[PatchFile] = []
    start = 0 if patch[: len(FILE_START)] == FILE_START.encode() else len(patch)
    while start < len(patch):
        end = patch.find(f"\n{FILE_START}".encode(), start) + 1 or len(patch)
        file = _file(patch, start, end)
        if found and found[-1].path == file.path and not file.old_path:
            file = _with_new_type(found.pop(), file)
        found.append(file)
        start = end
    return found


def read(lines: Iterable[str], start: Position | None = None) -> Iterator[DiffLine]:
    """Place each line of a patch. With `start`, the lines begin there, inside a file's hunks."""
    file, in_header = "", start is None
    old, new = (start.old, start.new) if start else (1, 1)
    for line in lines:
        if line.startswith(FILE_START):
            file, old, new, in_header = "", 1, 1, True
        elif hunk := HUNK.match(line):
            old, new, in_header = int(hunk[1]), int(hunk[2]), False
        elif not in_header:
            yield DiffLine(file, max(new, 1), old, line[:1], line[1:])
            old += line[:1] in (" ", "-")
            new += line[:1] in (" ", "+")
            continue
        elif line.startswith(("--- ", "+++ ")) and line[4:] != "/dev/null":
            file = _unquoted(line[4:].removesuffix("\t"))[2:]
        yield DiffLine(file, max(new, 1), old, "", "")


def _file(patch: Data, start: int, end: int) -> PatchFile:
    content = CONTENT_START.search(patch, start, end)
    header = patch[start : content.start() if content else end].decode(errors="surrogateescape")
    fields = dict(HEADER_FIELD.findall(header))
    names = header.partition("\n")[0].removeprefix(FILE_START)
    renamed = "rename to" in fields
    same_mode = fields.get("index", "").partition(" ")[2] or None
    hunks = ((content.start(), end),) if content and not content["binary"] else ()
    return PatchFile(
        # Unless it is a rename, the first line has one name twice. Only that tells where it ends.
        path=_unquoted(fields["rename to"]) if renamed else _unquoted(names[: len(names) // 2])[2:],
        old_path=_unquoted(fields["rename from"]) if renamed else None,
        old_mode=fields.get("old mode") or fields.get("deleted file mode") or same_mode,
        new_mode=fields.get("new mode") or fields.get("new file mode") or same_mode,
        added=sum(_count(patch, b"\n+", *span) for span in hunks),
        removed=sum(_count(patch, b"\n-", *span) for span in hunks),
        binary=bool(content and content["binary"]),
        size=int(content["size"]) if content and content["size"] else None,
        end=end,
        hunks=hunks,
    )


def _with_new_type(deleted: PatchFile, added: PatchFile) -> PatchFile:
    """Git writes a file that becomes a link or a submodule as a deletion and an addition."""
    return replace(
        added,
        old_mode=deleted.old_mode,
        removed=deleted.removed,
        binary=deleted.binary or added.binary,
        hunks=deleted.hunks + added.hunks,
    )


def _count(patch: Data, pair: bytes, start: int, end: int) -> int:
    """Count two bytes in slices that overlap by one, since a mapped file has no `count`."""
    starts = range(start, end, COUNTED_AT_ONCE)
    return sum(patch[at : min(at + COUNTED_AT_ONCE + 1, end)].count(pair) for at in starts)


def _unquoted(name: str) -> str:
    """Decode a file name, which Git may have quoted as a C string."""
    data = name.encode(errors="surrogateescape")
    if name.startswith('"'):
        data = data[1:-1].decode("unicode_escape").encode("latin-1")
    return data.decode(errors="backslashreplace")

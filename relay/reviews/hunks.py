"""Says which file and line each line of a diff is about."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

HUNK = re.compile(r"@@ -\S+ \+(\d+)")


@dataclass(frozen=True)
class DiffLine:
    file: str
    line: int
    """The line's number after the change; for a removed line, where it stood."""
    marker: str
    text: str


def read(lines: Sequence[str]) -> Iterator[DiffLine]:
    file, number, in_header = "", 1, True
    for line in lines:
        if line.startswith("diff --git "):
            file, number, in_header = "", 1, True
        elif hunk := HUNK.match(line):
            number, in_header = int(hunk[1]), False
        elif not in_header:
            yield DiffLine(file, max(number, 1), line[:1], line[1:])
            number += line[:1] in (" ", "+")
            continue
        elif line.startswith(("--- ", "+++ ")) and line[4:] != "/dev/null":
            file = _unquoted(line[4:].removesuffix("\t"))[2:]
        yield DiffLine(file, max(number, 1), "", "")


def _unquoted(name: str) -> str:
    """Decode a file name that Git has quoted as a C string."""
    if not name.startswith('"'):
        return name
    return name[1:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")

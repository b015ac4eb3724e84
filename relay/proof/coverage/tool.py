"""What a coverage tool is: how it is switched on, and how its results are read."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from relay.environment.commands import CommandResult
from relay.proof.readers.results import ReportBuilder

Hits = dict[int, bool]
"""For each line of a file that holds code, whether it ran."""
NO_CODE = re.compile(r"[\s{}()\[\];,]*(//.*|/\*.*|\*(/|\s.*)?)?")


@dataclass(frozen=True)
class Measurement:
    """One run of the checks under the coverage tools."""

    sources: Mapping[str, str]
    """The changed source files, each with its text."""
    checks: tuple[str, ...]
    copy: Path
    copy_inside: Path
    """The same folder, as the checks see it."""
    folder: Path
    """For the tools' own files."""
    folder_inside: Path
    shell: Callable[[str], CommandResult]
    """Runs a command in the checks' sandbox, unmeasured."""
    results: ReportBuilder

    def read(self, file: Path) -> bytes:
        """A file that the checks wrote. Raises Unreadable for a link, or past the limit."""
        with self.results.open(file, file.name) as opened:
            return opened.read()


class Tool(Protocol):
    name: str
    suffixes: tuple[str, ...]
    """Of the files that it can measure."""
    unseen: str
    """Why a file is missing from its results."""

    def __init__(self, measurement: Measurement) -> None: ...

    def prepare(self) -> str | None:
        """Get ready, or return why it cannot measure here."""
        return None

    def variables(self, check: int) -> dict[str, str]:
        """What switches it on for the check with this index."""
        return {}

    def read(self) -> Iterator[tuple[str, Hits]]:
        """The lines of each file that it saw. A file may come several times."""


def files_below(folder: Path) -> Iterator[Path]:
    """Follows no link."""
    for parent, _, names in () if folder.is_symlink() else os.walk(folder):
        yield from (Path(parent, name) for name in sorted(names))


def holds_code(line: str) -> bool:
    """For languages with braces, whose tools report ranges that span comments and blank lines."""
    return not NO_CODE.fullmatch(line)

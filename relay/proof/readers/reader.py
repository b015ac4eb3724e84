"""What a reader is: the hooks that it needs in a check, and how it reads the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from relay.proof.readers.results import ReportBuilder


@dataclass(frozen=True)
class ObservedRun:
    """One run of one check, as its readers see it."""

    copy: Path
    folder: Path
    """Holds this run's hooks, and what they write."""
    folder_inside: Path
    """The same folder, as the check sees it."""
    report_globs: Sequence[str]
    results: ReportBuilder


@dataclass(frozen=True)
class Hook:
    """An entry to put first in a variable that lists things, such as PYTHONPATH."""

    variable: str
    entry: str
    separator: str


@dataclass(frozen=True)
class Setup:
    hook: Hook | None = None
    programs: Sequence[str] = ()
    """These get a launcher on PATH, which puts the hook back if the check replaced its variable."""
    script: str = ""
    """Bash that the launcher runs as well. It may change the array `relay_arguments`."""


class Reader(Protocol):
    """Made anew for each run. A subclass inherits a step that does nothing."""

    signs: tuple[bytes, ...] = ()
    """It is given no output until one of these appears, which keeps a loud check quick."""

    def __init__(self, run: ObservedRun) -> None: ...

    def prepare(self) -> Setup:
        """Called before the check starts."""
        return Setup()

    def read_line(self, line: str) -> None:
        """Called with each line that the check prints, without its colours."""
        return

    def finish(self) -> None:
        """Called when nothing of the check is running. Raises Unreadable for a bad report."""
        return

"""Writes a review's SARIF to a file, to stdout or to both, however the command ends."""

import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click
import psutil

from relay.base.errors import Refused, RelayError
from relay.base.files import write_atomically
from relay.cli import terminal
from relay.contracts.review import NO_REVIEW, Report
from relay.contracts.scopes import UNPORTABLE
from relay.reviews import formats, outcome
from relay.reviews.outcome import Outcome

STOPPED = "Relay was stopped before the review had ended."
SARIF_START = re.compile(r'\s*\{.*"(\$schema"\s*:\s*"[^"]*sarif|runs"\s*:)', re.DOTALL)


class SarifOutput:
    def __init__(self, file: str | None = None, *, on_stdout: bool = False) -> None:
        self.file = None if file is None else Path(os.path.realpath(file))
        self._on_stdout, self._written = on_stdout, False
        self._given_as = file

    def write(self, report: Report, ended: Outcome) -> None:
        self._written = True
        if self._on_stdout:
            terminal.print_json(formats.sarif(report, ended))
        self._save(report, ended)

    @contextmanager
    def whatever_happens(self) -> Iterator[None]:
        """Write a failed run unless `write` is called. A kill leaves one in the file too."""
        with ExitStack() as stack:
            if self._on_stdout:
                previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, signal.SIGTERM, previous)
            try:
                self._claim_file()
                yield
            except BaseException as error:
                if not self._written:
                    with suppress(OSError):  # `error` is the one to report
                        self.write(_no_review(_cause(error)), outcome.of_error(error))
                raise

    def own_files(self, root: Path) -> list[str]:
        """Globs for the files below `root` that this output goes to, which are no change."""
        files = [*filter(None, [self.file]), *(_files_of_stdout() if self._on_stdout else ())]
        names = [str(file.relative_to(root)) for file in files if file.is_relative_to(root)]
        return [re.sub(f"(?:{UNPORTABLE.pattern}|[*\\\\])+", "*", name) for name in names]

    def _claim_file(self) -> None:
        """Replace an earlier result at once. `--sarif pay.py` is a slip, and must cost nothing."""
        file, self.file = self.file, None
        if file is None:
            return
        if self._given_as == "-":
            raise click.UsageError("--sarif takes a file. For stdout, give --format sarif.")
        if os.path.islink(self._given_as or ""):  # the change under review may have brought it
            raise Refused(f"--sarif would write through the link {self._given_as}. Name a file.")
        if file.exists() and not (file.is_file() and _is_empty_or_sarif(file)):
            raise Refused(f"--sarif would replace {self._given_as}, which is not a SARIF file.")
        file.parent.mkdir(parents=True, exist_ok=True)
        self.file = file
        self._save(_no_review(STOPPED), Outcome.FAILED)

    def _save(self, report: Report, ended: Outcome) -> None:
        if self.file:
            text = json.dumps(formats.sarif(report, ended), indent=2)
            write_atomically(self.file, f"{text}\n".encode())


def _no_review(cause: str) -> Report:
    return Report(verdict="inconclusive", summary=NO_REVIEW, caveats=(cause,))


def _cause(error: BaseException) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, RelayError | OSError):
        return str(error)
    return f"Relay crashed: {type(error).__name__}." if isinstance(error, Exception) else STOPPED


def _is_empty_or_sarif(file: Path) -> bool:
    with file.open("rb") as opened:
        start = opened.read(4096)
    text = start.decode(json.detect_encoding(start), "ignore")
    return not text.strip() or bool(SARIF_START.match(text))


def _files_of_stdout() -> list[Path]:
    """The file that a shell's `>` has just made or emptied, if any."""
    files = [Path(file.path) for file in psutil.Process().open_files() if file.fd == 1]
    return [file for file in files if not file.stat().st_size]

"""Reads the journals that hooks write: a file for each run of a runner, a JSON record a line."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from relay.base import limits
from relay.contracts.values import Value
from relay.proof.readers.reader import ObservedRun, Reader, Setup
from relay.proof.readers.results import RAW_MESSAGE_CHARACTERS, Unreadable, worst
from relay.proof.report import ReportedTest


class Mark(Value):
    event: Literal["start", "end"]


class Result(ReportedTest):
    event: Literal["test"]
    attempt: int = 0
    """Records with one id and attempt are parts of one run of a test, and the worst counts."""


class LoadError(Value):
    event: Literal["load_error"]
    unit: str
    message: str


Record = Mark | Result | LoadError
RECORD: TypeAdapter[Record] = TypeAdapter(
    Annotated[Record, Field(discriminator="event")], config={"defer_build": True}
)


class Journals(Reader):
    def __init__(self, run: ObservedRun) -> None:
        self._folder, self._results = run.folder / "journals", run.results

    def prepare(self) -> Setup:
        self._folder.mkdir()
        self._real_folder = self._folder.resolve()
        return Setup()

    def finish(self) -> None:
        for name in self._names():
            self._read(self._folder / name, f"The test runner's report {name}")

    def _names(self) -> list[str]:
        try:
            if Path(os.path.realpath(self._folder)) != self._real_folder:
                raise Unreadable("The check put a link in place of the folder of test reports.")
            with os.scandir(self._folder) as entries:
                names = [entry.name for entry in islice(entries, limits.TEST_COUNT + 1)]
        except OSError as error:
            problem = f"The folder of test reports cannot be read: {error.strerror}."
            raise Unreadable(problem) from None
        self._results.check_count(len(names), "The folder of test reports")
        return sorted(names)

    def _read(self, path: Path, source: str) -> None:
        tests: dict[tuple[str, int], ReportedTest] = {}
        ended = False
        for record in self._records(path, source):
            if isinstance(record, Mark):
                ended = record.event == "end"
            elif isinstance(record, LoadError):
                self._results.add_load_error(record.unit, record.message, source)
            else:
                key = record.id, record.attempt
                tests[key] = _merged(tests.get(key), record)
                self._results.check_count(len(tests), source)
        for test in tests.values():
            self._results.add(test, source)
        self._results.finished &= ended

    def _records(self, path: Path, source: str) -> Iterator[Record]:
        with self._results.open(path, source) as file:
            lines = iter(lambda: file.readline(limits.DOCUMENT + 1), b"")
            for number, line in enumerate(lines, 1):
                if len(line) > limits.DOCUMENT:
                    most = limits.spell(limits.DOCUMENT)
                    raise Unreadable(f"{source} has a record of over {most}.")
                if not line.endswith(b"\n"):  # the runner was killed as it wrote
                    self._results.finished = False
                    return
                try:
                    yield RECORD.validate_json(line)
                except ValidationError:
                    raise Unreadable(f"{source} is malformed at line {number}.") from None


def _merged(earlier: ReportedTest | None, part: Result) -> ReportedTest:
    if earlier is None:
        return ReportedTest(**part.model_dump(exclude={"event", "attempt"}))
    message = "\n".join(filter(None, (earlier.message, part.message)))
    return earlier.but(
        outcome=worst(earlier.outcome, part.outcome), message=message[:RAW_MESSAGE_CHARACTERS]
    )

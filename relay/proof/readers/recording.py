"""Runs a check with every reader's hooks in place, and collects what they report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from relay.base import limits
from relay.base.files import remove
from relay.environment.commands import CommandResult, run_command
from relay.environment.context import Environment
from relay.proof.readers.installation import with_hooks
from relay.proof.readers.reader import ObservedRun, Reader
from relay.proof.readers.registry import READERS
from relay.proof.readers.results import ESCAPES, ReportBuilder, Unreadable
from relay.proof.report import Report
from relay.sandbox.process import LineSplitter
from relay.sandbox.spec import SandboxSpec

FOLDER = "test-readers"
LONGEST_LINE = 64 * limits.KIB
LONGEST_SIGN = 16


def run_and_read(
    environment: Environment, sandbox_spec: SandboxSpec, command: str, seconds: float
) -> tuple[CommandResult, Report]:
    """Run a check. The exit code is the one that it would have had without Relay's hooks."""
    view = environment.sandbox.view(sandbox_spec)
    results = ReportBuilder(environment.redact, [view.workdir, view.workdir.resolve()])
    run = ObservedRun(
        copy=sandbox_spec.copy,
        folder=sandbox_spec.folder("state") / FOLDER,
        folder_inside=view.state / FOLDER,
        report_globs=environment.config.reports,
        results=results,
    )
    run.folder.parent.chmod(0o700)  # an earlier check may have done anything to it
    remove(run.folder)
    run.folder.mkdir()
    reading = _Reading([reader(run) for reader in READERS], results)
    hooked = with_hooks(sandbox_spec, view, run, [reader.prepare() for reader in reading.readers])
    result = run_command(environment, hooked, command, seconds, reading.feed)
    if result.capped:  # its tests may have failed only for want of memory, processes or space
        return result, Report(finished=False)
    reading.finish()
    if result.exit_code is None and results.tests:
        results.finished = False  # the time may have run out between two of a runner's workers
    return result, results.report()


class _Reading:
    """Hands a check's output to the readers, until one of them finds a problem."""

    def __init__(self, readers: Sequence[Reader], results: ReportBuilder) -> None:
        self.readers, self._results = readers, results
        self._lines = LineSplitter(LONGEST_LINE)
        self._listening: list[Reader] = []
        self._recent = b""

    def feed(self, chunk: bytes) -> None:
        self._recent = self._recent[-LONGEST_SIGN:] + chunk
        self._listening = [
            reader
            for reader in self.readers
            if reader in self._listening or any(sign in self._recent for sign in reader.signs)
        ]
        if not self._listening:  # only the last line, which is incomplete, can still matter
            chunk = chunk[max(chunk.rfind(b"\n"), 0) :]
        with self._until_problem():
            for raw in self._lines.feed(chunk):
                line = ESCAPES.sub("", raw.decode(errors="replace")).removesuffix("\r")
                for reader in self._listening:
                    reader.read_line(line)

    def finish(self) -> None:
        self.feed(b"\n")
        with self._until_problem():
            for reader in self.readers:
                reader.finish()

    @contextmanager
    def _until_problem(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as problem:
            self._results.problem, self.readers = str(problem), ()

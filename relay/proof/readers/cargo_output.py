"""Parses what `cargo test` and Rust's test harness print, among whatever the tests print."""

import re
from dataclasses import dataclass, field

from relay.proof.readers.results import RAW_MESSAGE_CHARACTERS, ReportBuilder, worst
from relay.proof.report import Outcome

SOURCE = "The output of cargo test"
RUNNING = re.compile(r" {5}Running (?:unittests )?(?:(\S.*\.rs) )?\((.*/(\w+)-[0-9a-f]{16})\)$")
RUNNING_VERBOSELY = re.compile(
    r" {5}Running `(?!.*--crate-name)(?:.* )?()(\S*/deps/(\w+)-[0-9a-f]{16})"
)
DOCTESTS = re.compile(r" {3}Doc-tests (\S+)$")
START = re.compile(r"running (\d{1,9}) tests?$")
TEST = re.compile(r"(\S+|.+ \(line \d{1,9}\))(?: - (?:should panic|compile fail|compile))?")
OUTPUT_OF = re.compile(r"---- (.+) stdout ----$")
SUMMARY = re.compile(
    r"test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored; (\d{1,9}) measured"
)
NOT_COMPILED = re.compile(r"error: could not compile `([^`]+)`(?: \(([^)]+)\))?")
STOPPED = re.compile(r"error: (?:doc)?test failed, to rerun pass ")
NOT_STOPPED = re.compile(r"error: \d+ targets? failed:$")
OUTCOMES = {"ok": Outcome.PASSED, "FAILED": Outcome.FAILED, "ignored": Outcome.SKIPPED}


@dataclass
class Binary:
    """One run of the test harness, from "running N tests" to "test result"."""

    expected: int
    announced: dict[str, Outcome | None] = field(default_factory=dict)
    """None if the test's own output stood in place of its result, as under --nocapture."""
    messages: dict[str, str] = field(default_factory=dict)
    listed_failures: set[str] = field(default_factory=set)
    section: str = ""
    """`failures:` or `successes:`, once the tests have run."""
    speaking: str = ""
    """The test whose output is being shown."""
    ended: bool = False

    @property
    def believable(self) -> bool:
        return len(self.announced) <= self.expected

    def outcomes(self) -> dict[str, Outcome]:
        unsaid = Outcome.PASSED if self.ended else None
        said = {name: outcome or unsaid for name, outcome in self.announced.items()}
        kept = {name: outcome for name, outcome in said.items() if outcome and self.believable}
        return kept | dict.fromkeys(sorted(self.listed_failures), Outcome.FAILED)


@dataclass
class Heading:
    """A target that cargo says it runs."""

    crate: str = ""
    path: str = ""
    executable: str = ""
    doc: bool = False
    binaries: list[Binary] = field(default_factory=list)
    """Doctests may take two, and a target with a harness of its own has none."""

    @property
    def finished(self) -> bool:
        return all(binary.ended and binary.believable for binary in self.binaries)


@dataclass(frozen=True)
class BuildError:
    package: str
    target: str
    """As cargo puts it: `lib`, `lib test`, `test "name"`. Older releases do not say."""
    message: str


class CargoOutput:
    def __init__(self, results: ReportBuilder) -> None:
        self.headings: list[Heading] = []
        self.build_errors: list[BuildError] = []
        self.stopped_early = False
        self._results, self._count = results, 0
        self._open: list[tuple[int, int, Binary]] = []
        """The binaries that have not ended, each with its heading's place and its own."""
        self._diagnostics, self._in_error = "", False

    def read_line(self, line: str) -> None:
        if running := RUNNING.match(line) or RUNNING_VERBOSELY.match(line):
            self._add(Heading(running[3], running[1] or "", running[2]))
        elif doctests := DOCTESTS.match(line):
            self._add(Heading(doctests[1].replace("-", "_"), doc=True))
        elif start := START.match(line):
            self._start(Binary(int(start[1])))
        elif STOPPED.match(line) or NOT_STOPPED.match(line):
            self.stopped_early = bool(STOPPED.match(line))
        elif self._open:
            self._read_harness(self._open[-1][2], line)
        else:
            self._read_compiler(line)

    def _add(self, heading: Heading) -> None:
        self._keep(heading.executable + heading.path + heading.crate)
        self.headings.append(heading)

    def _start(self, binary: Binary) -> None:
        last = self.headings[-1] if self.headings else None
        if not last or (last.binaries and not last.doc):  # cargo's own lines are hidden
            self._add(last := Heading())
        self._keep("")
        last.binaries.append(binary)
        self._open.append((len(self.headings), len(last.binaries), binary))

    def _end(self) -> None:
        """Whatever began since this binary did was started by one of its tests."""
        headings, binaries, binary = self._open.pop()
        binary.ended = True
        del self.headings[headings:]
        del self.headings[-1].binaries[binaries:]

    def _read_harness(self, binary: Binary, line: str) -> None:
        if summary := SUMMARY.match(line):
            # A failed test's output is shown before the summary, and may look like one.
            if sum(map(int, summary.groups())) == binary.expected and not binary.speaking:
                self._end()
        elif line in ("failures:", "successes:"):
            binary.section, binary.speaking = line, ""
            binary.listed_failures.clear()
        elif not binary.section:
            self._read_test(binary, line)
        elif heading := OUTPUT_OF.match(line):
            binary.speaking = heading[1] if heading[1] in binary.announced else ""
        elif binary.speaking:
            self._say(binary, line)
        elif binary.section == "failures:" and line[4:] in binary.announced:
            binary.listed_failures.add(line[4:])

    def _read_test(self, binary: Binary, line: str) -> None:
        before, dots, after = line.partition(" ... ")
        _, word, title = before.partition("test ")
        if dots and word and (test := TEST.fullmatch(title)):
            self._keep(test[1])
            outcomes = OUTCOMES.get(after.partition(",")[0]), binary.announced.get(test[1])
            known = [outcome for outcome in outcomes if outcome]
            binary.announced[test[1]] = worst(*known) if known else None

    def _say(self, binary: Binary, line: str) -> None:
        """Keep the panic rather than what the test printed before it."""
        said = binary.messages.get(binary.speaking, "")
        if line.startswith("thread '") and " panicked at " in line and " panicked at " not in said:
            said, line = "", line[line.index("panicked at ") - 1 :]
        if not line.startswith("note: run with `RUST_BACKTRACE"):
            more = f"{line}\n"[: RAW_MESSAGE_CHARACTERS - len(said)]
            self._results.count_bytes(len(more), SOURCE)
            binary.messages[binary.speaking] = said + more

    def _read_compiler(self, line: str) -> None:
        if failed := NOT_COMPILED.match(line):
            message = self._diagnostics or line
            self._keep(line + message)
            self.build_errors.append(BuildError(failed[1], failed[2] or "", message))
            return
        self._in_error = line.startswith(("error:", "error[")) or (self._in_error and bool(line))
        if self._in_error:
            self._diagnostics = f"{self._diagnostics}{line}\n"[:RAW_MESSAGE_CHARACTERS]

    def _keep(self, text: str) -> None:
        """Count something that stays in memory against the limits."""
        self._count += 1
        self._results.count_bytes(len(text), SOURCE)
        self._results.check_count(self._count, SOURCE)

"""`go test`, read from its verbose output, or from its JSON if the check asks for that."""

import os
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass

from pydantic import ConfigDict, ValidationError
from pydantic.alias_generators import to_pascal

from relay.contracts.values import Value
from relay.proof.readers.reader import Hook, ObservedRun, Reader, Setup
from relay.proof.readers.results import RAW_MESSAGE_CHARACTERS, ReportBuilder, worst
from relay.proof.report import Outcome, ReportedTest

SOURCE = "The output of go test"
OUTCOMES = {"pass": Outcome.PASSED, "fail": Outcome.FAILED, "skip": Outcome.SKIPPED}
# Not anchored at the start, since a test's own output may lack its last newline.
PROGRESS = re.compile(r"=== (RUN|PAUSE|CONT|NAME) +(\S*)$")
RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \(\d+\.\d+s\)$")
PACKAGE = re.compile(r"(?:ok  |FAIL)\t(\S+)(?:\t| \[(build|setup) failed\]$)")
BUILD_HEADING = re.compile(r"# \[?([^\s\]]+?)(?:_test|\.test)?\]?(?: \[\S+\])?$")
COMPILER_LINE = re.compile(r"\S+\.\w+:\d+|\s|package |vet: ")
BUILD_MESSAGES_KEPT = 1000
LAUNCHER = """
if [[ " $* " == *" test "* && ( $1 == test || $1 == -C* ) ]]; then
  unset RELAY_TESTS_WORKSPACE
  [[ " $* $GOFLAGS " != *[-.]failfast[\\ =]* ]] || : 2> /dev/null > {marker}
fi
"""


class Event(Value):
    """A line of `go test -json`."""

    model_config = ConfigDict(alias_generator=to_pascal)

    action: str
    package: str = ""
    test: str = ""
    output: str = ""


@dataclass
class Test:
    name: str
    outcome: Outcome | None = None
    output: str = ""


class Package:
    """The tests of one test binary. Its name comes only after them."""

    def __init__(self, results: ReportBuilder) -> None:
        self.tests: list[Test] = []
        self.latest: dict[str, Test] = {}
        self.ended = False
        """The binary printed its last word, PASS or FAIL."""
        self._results = results

    def start(self, name: str) -> None:
        self.latest[name] = Test(name)
        self.tests.append(self.latest[name])
        self.ended = False
        self._results.count_bytes(len(name), SOURCE)
        self._results.check_count(len(self.tests), SOURCE)

    def settle(self, name: str, outcome: Outcome) -> None:
        if test := self.latest.get(name):
            test.outcome = worst(outcome, test.outcome or outcome)
            if test.outcome is not Outcome.FAILED:
                self._results.count_bytes(-len(test.output), SOURCE)
                test.output = ""

    def say(self, name: str, line: str) -> None:
        test = self.latest.get(name)
        if test and test.outcome in (None, Outcome.FAILED):
            more = (line.strip() + "\n")[: RAW_MESSAGE_CHARACTERS - len(test.output)]
            self._results.count_bytes(len(more), SOURCE)
            test.output += more

    def is_running(self, name: str) -> bool:
        return name in self.latest and self.latest[name].outcome is None

    def report(self, package: str) -> None:
        self._results.finished &= self.ended and all(test.outcome for test in self.tests)
        for test in self.tests:
            if test.outcome and package:
                reported = ReportedTest(
                    id=f"{package}.{test.name}",
                    outcome=test.outcome,
                    name=test.name.partition("/")[0],
                    unit=package,
                    message=test.output,
                )
                self._results.add(reported, SOURCE)


class Go(Reader):
    signs = (b"=== RUN", b"PASS", b"FAIL", b"ok  \t", b"# ", b'"Action":')

    def __init__(self, run: ObservedRun) -> None:
        self._run, self._results = run, run.results
        self._package = Package(run.results)
        self._json_packages: dict[str, Package] = defaultdict(lambda: Package(run.results))
        self._speaking = ""
        """The test that the next lines of output belong to."""
        self._alone = ""
        """The top-level test that is running and not paused. No other can start meanwhile."""
        self._nested = False
        self._build_messages: dict[str, str] = {}
        self._building = ""
        self._failed = False

    def prepare(self) -> Setup:
        # Only `go test` knows -test.v. Plain -v would also reach `go build` and `go vet`.
        marker = shlex.quote(str(self._run.folder_inside / "go-failfast"))
        return Setup(Hook("GOFLAGS", "-test.v", " "), ["go"], LAUNCHER.format(marker=marker))

    def read_line(self, line: str) -> None:
        if line.startswith(('{"Time":', '{"Action":', '{"ImportPath":')) and not self._alone:
            self._read_event(line)
        elif result := RESULT.search(line):
            self._read_result(result[2], OUTCOMES[result[1].lower()], indented=line[0] == " ")
        elif self._nested:
            self._package.say(self._speaking, line)
        elif (progress := PROGRESS.search(line)) and line[0] != " ":
            self._read_progress(progress[1], progress[2])
        elif last := PACKAGE.match(line):
            self._end_package(self._package, last[1], built=not last[2])
            if not last[2]:
                self._package, self._speaking, self._alone = Package(self._results), "", ""
        elif line in ("PASS", "FAIL") and not self._alone:
            self._package.ended, self._speaking = True, ""
        elif self._speaking:
            self._package.say(self._speaking, line)
        else:
            self._read_build_output(line)

    def finish(self) -> None:
        if self._package.tests:
            self._package.report("")
        for name, package in self._json_packages.items():
            package.report(name)
        if self._failed and os.path.isfile(self._run.folder / "go-failfast"):
            self._results.finished = False

    def _read_progress(self, verb: str, name: str) -> None:
        top, slash, _ = name.partition("/")
        if verb == "RUN" and slash:
            if self._package.is_running(top):
                self._package.start(name)
        elif verb == "RUN" and self._alone:
            self._nested = True  # until the running test ends, the lines are its own
            return
        elif verb == "RUN":
            self._package.start(name)
            self._alone = name
        elif verb == "PAUSE" and name == self._alone:
            self._alone = ""
        elif verb == "CONT" and self._package.is_running(top):
            self._alone = top
        self._speaking = name

    def _read_result(self, name: str, outcome: Outcome, *, indented: bool) -> None:
        """Go prints a top-level test's result first, then those of its subtests, indented."""
        top, slash, _ = name.partition("/")
        if indented != bool(slash) or (slash and self._package.is_running(top)):
            return
        if name == self._alone:
            self._alone, self._nested = "", False
        if not self._nested and name in self._package.latest:
            self._package.settle(name, outcome)
            self._speaking = name if outcome is Outcome.FAILED else self._speaking

    def _read_event(self, line: str) -> None:
        try:
            event = Event.model_validate_json(line)
        except ValidationError:
            return
        output = event.output.removesuffix("\n")
        if last := not event.test and PACKAGE.match(output):
            package = self._json_packages.pop(event.package, Package(self._results))
            self._end_package(package, last[1], built=not last[2])
        elif event.action == "build-output":
            self._read_build_output(output)
        elif not event.test:
            if output in ("PASS", "FAIL"):
                self._json_packages[event.package].ended = True
        elif event.action == "run":
            self._json_packages[event.package].start(event.test)
        elif event.action in OUTCOMES:
            self._json_packages[event.package].settle(event.test, OUTCOMES[event.action])
        elif not PROGRESS.search(output) and not RESULT.search(output):
            self._json_packages[event.package].say(event.test, output)
        self._results.check_count(len(self._json_packages), SOURCE)

    def _read_build_output(self, line: str) -> None:
        if heading := BUILD_HEADING.match(line):
            self._building = heading[1] if len(self._build_messages) < BUILD_MESSAGES_KEPT else ""
        elif self._building and COMPILER_LINE.match(line):
            said = self._build_messages.get(self._building, "")
            self._build_messages[self._building] = f"{said}{line}\n"[:RAW_MESSAGE_CHARACTERS]
        else:
            self._building = ""

    def _end_package(self, package: Package, name: str, *, built: bool) -> None:
        if built:
            self._failed |= any(test.outcome is Outcome.FAILED for test in package.tests)
            package.report(name)
        else:  # the error may be in a package that this one imports
            latest = next(reversed(self._build_messages.values()), "It could not be built.")
            self._results.add_load_error(name, self._build_messages.get(name, latest), SOURCE)

"""The JUnit XML files that `reports` names, if this run of the check wrote them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from xml.sax import ContentHandler, SAXParseException
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import create_parser

from relay.base import limits
from relay.base.files import printable
from relay.contracts.scopes import matches
from relay.proof.readers.reader import ObservedRun, Reader, Setup
from relay.proof.readers.results import RAW_MESSAGE_CHARACTERS, ReportBuilder, Unreadable, worst
from relay.proof.report import Outcome, ReportedTest

# These bound the parser's memory, which a file within the limit on size could still exhaust.
DEEPEST = 100
LONGEST_TAG = 4 * limits.MIB
MOST_NAMES = 1000
OUTCOMES = {"failure": Outcome.FAILED, "error": Outcome.FAILED, "skipped": Outcome.SKIPPED}
# Surefire's record of a try that failed before the last one passed.
FAILED_TRIES = ("flakyFailure", "flakyError")


class JUnit(Reader):
    """It must finish last, to leave out the tests that other readers have found."""

    def __init__(self, run: ObservedRun) -> None:
        self._copy, self._globs, self._results = run.copy, run.report_globs, run.results
        self._before: dict[str, tuple[int, int, int]] = {}

    def prepare(self) -> Setup:
        self._before = dict(self._versions())
        return Setup()

    def finish(self) -> None:
        written = {path for path, version in self._versions() if self._before.get(path) != version}
        if not written:
            return
        known = _Known(self._results)
        for path in sorted(written):
            source = f"The report {printable(path)}"
            with self._results.open(self._copy / path, source) as file:
                for test in _tests(_parse(file, source, self._results), known):
                    self._results.add(test, source)

    def _versions(self) -> Iterator[tuple[str, tuple[int, int, int]]]:
        for glob in self._globs:
            for path in _files(self._copy, glob):
                try:
                    status = os.lstat(self._copy / path)
                except OSError:
                    continue
                yield path, (status.st_ino, status.st_mtime_ns, status.st_size)


def _files(copy: Path, glob: str) -> Iterator[str]:
    """What a glob names, and the XML files in a folder that it names. No link is followed."""
    segments, pending = glob.split("/"), [""]
    leading = segments[: segments.index("**") + 1] if "**" in segments else segments
    while pending:
        prefix = pending.pop()
        try:
            entries = list(os.scandir(copy / prefix))
        except OSError:
            continue
        for entry in entries:
            path = prefix + entry.name
            if entry.is_dir(follow_symlinks=False):
                start = "/".join(leading[: path.count("/") + 1])
                pending += [f"{path}/"] if matches(start, path, loosely=True) else []
            elif matches(glob, path, loosely=True) and (
                path.endswith(".xml")
                or (segments[-1] != "**" and matches(segments[-1], entry.name))
            ):
                yield path


@dataclass
class Case:
    classname: str
    name: str
    file: str | None
    suite: str
    outcome: Outcome = Outcome.PASSED
    failed_before: bool = False
    message: str = ""


def _parse(file: BinaryIO, source: str, results: ReportBuilder) -> list[Case]:
    handler = _Handler(source, lambda count: results.check_count(count, source))
    parser = create_parser(forbid_dtd=True)
    parser.setContentHandler(handler)
    try:
        parser.feed(b"")  # or an empty file would pass
        while chunk := file.read(limits.MIB):
            handler.unparsed += len(chunk)
            parser.feed(chunk)
            if handler.unparsed > LONGEST_TAG:
                raise Unreadable(f"{source} has a tag of over {limits.spell(LONGEST_TAG)}.")
        parser.close()
    except DefusedXmlException:
        raise Unreadable(f"{source} has a DOCTYPE, which may declare XML entities.") from None
    except SAXParseException as error:
        where = f"{error.getMessage()} at line {error.getLineNumber()}"
        raise Unreadable(f"{source} is not well-formed XML: {where}.") from None
    except (ValueError, LookupError):
        raise Unreadable(f"{source} is in an encoding other than UTF-8 or UTF-16.") from None
    return handler.cases


class _Handler(ContentHandler):
    """Takes every <testcase>, at any depth: Node puts some outside any <testsuite>."""

    def __init__(self, source: str, check_count: Callable[[int], None]) -> None:
        super().__init__()
        self.cases: list[Case] = []
        self.unparsed = 0
        """Bytes fed since the parser last came to a tag or to text."""
        self._names: set[str] = set()
        self._source, self._check_count = source, check_count
        self._open: list[tuple[str, str]] = []
        """The tag and the name of each element around this point."""
        self._in_failure = 0
        """The depth of the element whose text is the message."""

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        self.unparsed = 0
        self._check_shape(name, attrs)
        parent, parent_name = self._open[-1] if self._open else ("", "")
        self._open.append((name, attrs.get("name", "")[: limits.TEST_MESSAGE_CHARACTERS]))
        if name == "testcase":
            suite = parent_name if parent == "testsuite" else ""
            case = Case(attrs.get("classname", ""), attrs.get("name", ""), attrs.get("file"), suite)
            self.cases.append(case)
            self._check_count(len(self.cases))
        elif parent == "testcase" and (name in OUTCOMES or name in FAILED_TRIES):
            case = self.cases[-1]
            case.outcome = worst(case.outcome, OUTCOMES.get(name, Outcome.PASSED))
            case.failed_before |= name in FAILED_TRIES
            self._in_failure = len(self._open)
            self.characters(attrs.get("message", "") + "\n")

    def endElement(self, name: str) -> None:
        if len(self._open) == self._in_failure:
            self._in_failure = 0
        self._open.pop()

    def characters(self, content: str) -> None:
        self.unparsed = 0
        if self._in_failure:
            case = self.cases[-1]
            case.message += content[: RAW_MESSAGE_CHARACTERS - len(case.message)]

    def _check_shape(self, name: str, attrs: AttributesImpl) -> None:
        if not self._open and name not in ("testsuites", "testsuite"):
            raise Unreadable(f"{self._source} is not JUnit XML: it has no <testsuite> at the top.")
        if len(self._open) >= DEEPEST:
            raise Unreadable(f"{self._source} is nested over {DEEPEST} elements deep.")
        self._names.update([name], attrs.getNames())
        if len(self._names) > MOST_NAMES:
            raise Unreadable(f"{self._source} has over {MOST_NAMES:,} kinds of tag and attribute.")


def _tests(cases: list[Case], known: "_Known") -> Iterator[ReportedTest]:
    seen: Counter[str] = Counter()
    for case in cases:
        if known.has(case):
            continue
        unit = case.classname or case.suite
        title = f"{unit}.{case.name}" if unit else case.name
        seen[title] += 1
        test = ReportedTest(
            id=title if seen[title] == 1 else f"{title} #{seen[title]}",
            outcome=case.outcome,
            name=re.sub(r"(?<=\w)[(\[].*", "", case.name),
            file=case.file,
            unit=unit,
            message=case.message,
        )
        if case.failed_before:
            yield test.but(outcome=Outcome.FAILED)
        yield test


class _Known:
    """The tests that hooks reported. Each writer of JUnit joins a name's words in its own way."""

    LAST_WORDS = 3

    def __init__(self, results: ReportBuilder) -> None:
        self._clean = results.clean
        self._words: dict[tuple[str, ...], set[str]] = defaultdict(set)
        """For the last words of an id, all the words of the ids that end so."""
        units = {*results.load_errors, *(test.unit for test in results.tests)}
        names = [
            *(test.id for test in results.tests),
            *units,
            *(u.removesuffix(".py") for u in units),
        ]
        for name in names:
            words = _words(re.sub(r" #\d+$", "", name))
            for count in range(1, self.LAST_WORDS + 1):
                self._words[tuple(words[-count:])].update(words)

    def has(self, case: Case) -> bool:
        if not self._words:
            return False
        around = self._words.get(tuple(_words(self._clean(case.name))[-self.LAST_WORDS :]))
        owner = _words(case.classname)[-1:]
        # Node's reporter gives every case the class name "test".
        return around is not None and (owner == ["test"] or around.issuperset(owner))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text[-limits.TEST_MESSAGE_CHARACTERS :])

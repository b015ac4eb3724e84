"""The tests in a review's answer: how they are asked for, read, and paired with findings."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from relay.base import limits
from relay.contracts.reproduction import Reproduction, Result, ReviewersTest
from relay.contracts.review import Claimed, Finding, Report, Severity
from relay.contracts.schema import Schema, strict_schema
from relay.contracts.values import Record, clip, storable
from relay.proof import new_files
from relay.reviews import evidence
from relay.store.redaction import REDACTED

INSTRUCTIONS = f"""\
Give each `critical` or `high` finding a `test`: one new file, with a test that fails because of \
that defect alone, and will pass once it is fixed. Name the file and the test after the defect. \
Put it where the checks below will find it, with a path from the project's top that no file has \
yet, and write it as the project's own tests are written, so that its linters pass too. It runs \
by itself, without the network, and may be {limits.spell(limits.REVIEWERS_TEST)} long. For a \
lesser finding, or one that no test can show, `test` is null; report that finding all the same."""


class Proposed(Record):
    path: str
    content: str

    @property
    def data(self) -> bytes:
        return (self.content.removesuffix("\n") + "\n").encode(errors="replace")

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def instructions(checks: Sequence[str]) -> str:
    return "\n".join([INSTRUCTIONS, "Checks:", *(f"$ {clip(check, 1000)}" for check in checks)])


def with_tests(schema: Schema) -> Schema:
    """Add `test` to each finding of a review's schema."""
    finding = schema["properties"]["findings"]["items"]
    finding["properties"]["test"] = {"anyOf": [strict_schema(Proposed), {"type": "null"}]}
    finding["required"].append("test")
    return schema


def paired(report: Report, text: str) -> Report:
    """Give each serious finding its test, or the reason why it has none. `text` is the answer."""
    given = defaultdict[object, list[Any]](list)
    for entry in evidence.document(text)["findings"]:
        given[_words(Claimed.model_validate(entry))].append(entry.get("test"))
    findings, seen = list[Finding](), set[str]()
    for finding in report.findings:
        if finding.blocks_at(Severity.HIGH):
            finding = finding.but(reproduction=_planned(given[_words(finding)].pop(0), seen))
        findings.append(finding)
    return report.but(findings=tuple(findings))


def within_limits(report: Report) -> Report:
    """Leave out the tests of dismissed findings, and those past the limit of one review."""
    findings, left = list[Finding](), limits.REVIEWERS_TEST_COUNT
    for finding in report.findings:
        found = finding.reproduction
        if found and not finding.blocks_at(Severity.HIGH):
            found = None
        elif found and found.status is Result.PENDING and (left := left - 1) < 0:
            reason = f"A review runs only its first {limits.REVIEWERS_TEST_COUNT} tests."
            found = Reproduction(status=Result.UNTRIED, reason=reason)
        findings.append(finding.but(reproduction=found))
    return report.but(findings=tuple(findings))


def files(text: str) -> dict[str, bytes]:
    """The bytes of each test in an answer, by their hash. A report holds them only redacted."""
    return {test.sha256: test.data for test in _proposed(text)}


def holds(text: str, report: Report) -> bool:
    """Whether each test that the report shows is one of the answer's, as far as it is shown."""
    given = {(test.path, test.sha256): test.data.decode() for test in _proposed(text)}
    shown = (f.reproduction.test for f in report.findings if f.reproduction and f.reproduction.test)
    return all(
        (whole := given.get((test.path, test.sha256)))
        and (whole == test.content or REDACTED in test.content)
        for test in shown
    )


def _proposed(text: str) -> Iterator[Proposed]:
    for entry in evidence.document(text)["findings"]:
        if test := _read(entry.get("test")):
            yield test


def _read(given: object) -> Proposed | None:
    try:
        return Proposed.model_validate(given)
    except ValidationError:
        return None


def _words(finding: Claimed) -> object:
    """What tells an answer's findings apart, and outlasts the check of their evidence."""
    return finding.severity, finding.claim, finding.evidence.quote, finding.remediation


def _planned(given: object, seen: set[str]) -> Reproduction:
    """A malformed test costs only itself, and not the review."""
    if given is None:
        return Reproduction(status=Result.NO_TEST, reason="The reviewer gave no test.")
    if (test := _read(given)) is None:
        return Reproduction(status=Result.REFUSED, reason="The test is not a path and a content.")
    if problem := _problem(test, seen):
        return Reproduction(status=Result.REFUSED, reason=problem)
    seen.add(test.sha256)
    kept = ReviewersTest(path=test.path, content=test.data.decode(), sha256=test.sha256)
    return Reproduction(status=Result.PENDING, reason="The test has not run yet.", test=kept)


def _problem(test: Proposed, seen: set[str]) -> str | None:
    if not new_files.is_plain(test.path):
        return f"The test's path {clip(test.path, 200)!a} is no plain path inside the project."
    if len(test.data) > limits.REVIEWERS_TEST:
        return f"The test is over {limits.spell(limits.REVIEWERS_TEST)}."
    if test.sha256 in seen:
        return "The test is that of another finding."
    try:
        return None if storable(test.content).strip() else "The test is empty."
    except ValueError:
        return "The test is not text."

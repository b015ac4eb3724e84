"""Reads a review, and checks each finding's file, lines and quote against the bytes that were sent.

This proves where a finding points. It says nothing about whether the finding is right.
"""

import bisect
import itertools
import re
from collections.abc import Mapping
from functools import cache

from relay import limits
from relay.contracts import documents
from relay.contracts.review import Answer, Citation, Claimed, EvidenceStatus, Finding, Report
from relay.errors import InvalidInput

FENCE = re.compile(r"```(?:json)?[ \t]*\r?\n(.*)```", re.DOTALL)
LINE_NUMBER = re.compile(r"^ *\d+\| ?", re.MULTILINE)
SHORTEST_QUOTE = 3
PREFIXES = ("", "/review/", "/review", "./", "b/")


def report(text: str, files: Mapping[str, bytes]) -> Report:
    """Raises InvalidInput unless the text is bare JSON of a review, or one fence around that."""
    fenced = FENCE.fullmatch(text.strip())
    document = documents.parse_json(
        (fenced[1] if fenced else text).encode(errors="replace"), "the answer"
    )
    answer = documents.validate(Answer, document, "the answer")
    if len(answer.findings) > limits.FINDING_COUNT:
        raise InvalidInput(
            "the answer", [f"has over {limits.FINDING_COUNT} findings; keep the gravest"]
        )
    source = cache(lambda name: Source(files[name]))
    findings = []
    for claimed in answer.findings:
        name = _listed_name(claimed.evidence.file, files)
        findings.append(
            _checked(claimed, name, source(name))
            if name
            else _unsupported(claimed, "the file was not sent")
        )
    return Report(
        verdict=answer.verdict,
        summary=answer.summary,
        findings=tuple(sorted(findings, key=lambda f: (not f.supported, f.severity.rank))),
        open_questions=answer.open_questions,
    )


def lines_of(data: bytes) -> list[str]:
    """As an editor counts them: only a line feed ends a line."""
    text = data.decode("utf-8-sig")
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []


class Source:
    """A file without its white space, which models do not copy faithfully."""

    def __init__(self, data: bytes) -> None:
        lines = [_squeezed(line) for line in lines_of(data)]
        self.line_count = len(lines)
        self._text = "".join(lines)
        self._starts = [0, *itertools.accumulate(map(len, lines))]

    def nearest(self, quote: str, line: int) -> tuple[int, int] | None:
        """The first and last line of the match that begins nearest to `line`."""
        offset = self._starts[line - 1]
        found = (
            self._text.find(quote, offset),
            self._text.rfind(quote, 0, offset + len(quote) - 1),
        )
        spans = [(self._line_at(at), self._line_at(at + len(quote) - 1)) for at in found if at >= 0]
        return min(spans, key=lambda span: abs(span[0] - line), default=None)

    def holds(self, quote: str, start: int, end: int) -> bool:
        return (
            end <= self.line_count
            and quote in self._text[self._starts[start - 1] : self._starts[end]]
        )

    def _line_at(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset)


def _checked(claimed: Claimed, name: str, source: Source) -> Finding:
    cited = claimed.evidence.but(file=name)
    if cited.line_start > source.line_count:
        return _unsupported(claimed, f"the file has {source.line_count} lines")
    spellings = [_squeezed(text) for text in (cited.quote, LINE_NUMBER.sub("", cited.quote))]
    if len(spellings[-1]) < SHORTEST_QUOTE:
        return _unsupported(claimed, "it has no quote to speak of")
    if any(source.holds(quote, cited.line_start, cited.line_end) for quote in spellings):
        return _finding(claimed, cited, "verified", None)
    for quote in spellings:
        if span := source.nearest(quote, cited.line_start):
            note = f"it cited lines {cited.line_start}-{cited.line_end}"
            return _finding(
                claimed, cited.but(line_start=span[0], line_end=span[1]), "relocated", note
            )
    return _unsupported(claimed, "the quote is not in the file")


def _unsupported(claimed: Claimed, note: str) -> Finding:
    return _finding(claimed, claimed.evidence, "unsupported", note)


def _finding(
    claimed: Claimed, cited: Citation, status: EvidenceStatus, note: str | None
) -> Finding:
    return Finding(
        **{**dict(claimed), "evidence": cited}, evidence_status=status, evidence_note=note
    )


def _listed_name(cited: str, files: Mapping[str, bytes]) -> str | None:
    return next((name for p in PREFIXES if (name := cited.removeprefix(p)) in files), None)


def _squeezed(text: str) -> str:
    return "".join(text.split())

"""Reads a review, and checks each finding's file, lines and quote against the bytes that were sent.

This proves where a finding points. It says nothing about whether the finding is right.
"""

import bisect
import itertools
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from relay.base import documents, limits
from relay.base.errors import InvalidInput
from relay.contracts.review import (
    Answer,
    Citation,
    Claimed,
    EvidenceStatus,
    Finding,
    Report,
)
from relay.reviews import identity
from relay.reviews.diffs import DIFF_NAME, NOTE
from relay.workspace import patches

FENCE = re.compile(r"```(?:json)?[ \t]*\r?\n(.*)```", re.DOTALL)
LINE_NUMBER = re.compile(r"^ *\d+\| ?", re.MULTILINE)
SHORTEST_QUOTE = 3
PREFIXES = ("", "/review/", "/review", "./", "b/")


def report(text: str, files: Mapping[str, bytes]) -> Report:
    """Parse a review and check its findings against `files`.

    Raises InvalidInput unless `text` is a review's JSON, bare or in one code fence.
    """
    answer = _parse(text)
    findings = identity.identified(list(map(SentFiles(files).check, answer.findings)), files)
    return Report(
        verdict=answer.verdict, summary=answer.summary, open_questions=answer.open_questions
    ).with_findings(findings)


def cited_names(text: str) -> list[str]:
    """Every file name that a review's citations may stand for. Raises as `report` does."""
    return [name for claimed in _parse(text).findings for name in _names(claimed.evidence)]


def document(text: str) -> Any:
    """An answer's JSON, with any keys that `Answer` lacks."""
    fenced = FENCE.fullmatch(text.strip())
    data = (fenced[1] if fenced else text).encode(errors="replace")
    return documents.parse_json(data, "the answer")


def _parse(text: str) -> Answer:
    answer = documents.validate(Answer, document(text), "the answer")
    if len(answer.findings) > limits.FINDING_COUNT:
        raise InvalidInput("the answer", [f"has over {limits.FINDING_COUNT} findings"])
    return answer


def _names(cited: Citation) -> list[str]:
    return [cited.file.removeprefix(prefix) for prefix in PREFIXES]


def lines_of(data: bytes) -> list[str]:
    """Split a file into lines as an editor does: only a line feed ends a line."""
    text = data.decode("utf-8-sig", errors="replace")  # a snapshot's file may be in any encoding
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []


class Source:
    """A file's lines, searchable without white space, which models do not copy faithfully."""

    def __init__(self, lines: Iterable[str]) -> None:
        squeezed = [_without_spaces(line) for line in lines]
        self.line_count = len(squeezed)
        self._text = "".join(squeezed)
        self._starts = [0, *itertools.accumulate(map(len, squeezed))]

    def holds(self, quote: str, start: int, end: int) -> bool:
        return (
            end <= self.line_count
            and quote in self._text[self._starts[start - 1] : self._starts[end]]
        )

    def nearest(self, quote: str, line: int) -> tuple[int, int] | None:
        """The first and last line of the match that begins nearest to `line`."""
        offset = self._starts[line - 1]
        found = (
            self._text.find(quote, offset),
            self._text.rfind(quote, 0, offset + len(quote) - 1),
        )
        spans = [(self._line_at(at), self._line_at(at + len(quote) - 1)) for at in found if at >= 0]
        return min(spans, key=lambda span: abs(span[0] - line), default=None)

    def _line_at(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset)


class SentFiles:
    """The files that a reviewer was sent."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        self._diff_text = lines_of(files.get(DIFF_NAME, b""))
        self._diff = list(patches.read(self._diff_text))
        self._readings = cache(self._read)

    def check(self, claimed: Claimed) -> Finding:
        cited = claimed.evidence
        names = _names(cited)
        quotes = [_without_spaces(text) for text in (cited.quote, LINE_NUMBER.sub("", cited.quote))]
        if len(quotes[-1]) < SHORTEST_QUOTE:
            return self._finding(claimed, "unsupported", "it has no quote to speak of")
        name = next((name for name in names if name in self._files), None)
        sources, lack = self._readings(name) if name else [], "the file was not sent"
        if sources and cited.line_start > sources[0].line_count:
            sources, lack = [], f"the file has {sources[0].line_count} lines"
        for source, quote in itertools.product(sources, quotes):
            if source.holds(quote, cited.line_start, cited.line_end):
                return self._finding(claimed, "verified", None, file=name)
        for source, quote in itertools.product(sources, quotes):
            if span := source.nearest(quote, cited.line_start):
                return self._relocated(claimed, name, span)
        if name is None and (finding := self._in_hunks(claimed, names, quotes[-1])):
            return finding
        removed = Source(d.text if d.marker == "-" and d.file in names else "" for d in self._diff)
        if span := removed.nearest(quotes[-1], 1):
            return self._relocated(claimed, DIFF_NAME, span)
        return self._finding(
            claimed, "unsupported", "the quote is not in the file" if sources else lack
        )

    def _in_hunks(self, claimed: Claimed, names: list[str], quote: str) -> Finding | None:
        """Find a quote in the diff of a file that a note says was not sent whole."""
        cited, pairs = claimed.evidence, zip(self._diff, self._diff_text, strict=True)
        own = {n: (line, text) for n, (line, text) in enumerate(pairs, 1) if line.file in names}
        if not any(text.startswith(NOTE) for _, text in own.values()):
            return None
        kept = {n: text[1:] for n, (_, text) in own.items() if text.startswith((" ", "+", NOTE))}
        start = min(kept, key=lambda number: abs(own[number][0].line - cited.line_start))
        source = Source(kept.get(number, "") for number in range(1, max(kept) + 1))
        if (span := source.nearest(quote, start)) is None:
            return None
        finding = self._relocated(claimed, DIFF_NAME, span)
        is_exact = cited.line_start <= (finding.changed_line or 0) <= cited.line_end
        return finding.but(evidence_status="verified", evidence_note=None) if is_exact else finding

    def _read(self, name: str) -> list[Source]:
        """Return the forms of a file that a quote may match.

        A quote from the diff may leave out the markers, and the lines of the other side.
        """
        sides = [
            Source(line.text if line.marker in (" ", side) else "" for line in self._diff)
            for side in ("-+" if name == DIFF_NAME else "")
        ]
        return [Source(lines_of(self._files[name])), *sides]

    def _relocated(self, claimed: Claimed, name: str | None, span: tuple[int, int]) -> Finding:
        note = f"it cited lines {claimed.evidence.line_start}-{claimed.evidence.line_end}"
        return self._finding(
            claimed, "relocated", note, file=name, line_start=span[0], line_end=span[1]
        )

    def _finding(
        self, claimed: Claimed, status: EvidenceStatus, note: str | None, **place: object
    ) -> Finding:
        cited = claimed.evidence.but(**place)
        finding = Finding(
            **dict(claimed.but(evidence=cited)), evidence_status=status, evidence_note=note
        )
        if finding.supported and cited.file == DIFF_NAME:
            spanned = self._diff[cited.line_start - 1 : cited.line_end]
            about = next((line for line in spanned if line.marker), spanned[-1])
            return finding.but(changed_file=about.file or None, changed_line=about.line)
        return finding


def _without_spaces(text: str) -> str:
    return "".join(text.split())

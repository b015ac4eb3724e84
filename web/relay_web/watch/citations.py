"""The lines that a review's findings cite, as they were sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from relay.contracts.review import Citation, Report
from relay.reviews.evidence import lines_of
from relay.store.redaction import Redactor
from relay_web.watch import code_lines
from relay_web.watch.code_lines import Line, Piece, Pieces

CONTEXT_LINES, CITED_LINES, LINE_LENGTH = 3, 30, 2000


@dataclass(frozen=True)
class Cited:
    lines: list[Line]
    left_out: int
    """How many more lines the finding cites."""


def of(report: Report, files: Mapping[str, bytes], redactor: Redactor) -> list[Cited | None]:
    """One for each finding. None if it is unsupported, or its file is no longer kept."""
    names = {finding.evidence.file for finding in report.findings if finding.supported}
    sent = {name: _lines(files[name], redactor) for name in names & files.keys()}
    return [
        _cited(sent[f.evidence.file], f.evidence)
        if f.supported and f.evidence.file in sent
        else None
        for f in report.findings
    ]


def tests(report: Report, redactor: Redactor) -> list[list[Line]]:
    """For each finding, the lines of the reviewer's test."""
    found = (f.reproduction.test if f.reproduction else None for f in report.findings)
    files = (_lines(test.content.encode(), redactor) if test else [] for test in found)
    return [[Line("same", n, _clipped(each)) for n, each in enumerate(file, 1)] for file in files]


def _lines(data: bytes, redactor: Redactor) -> list[Pieces]:
    text = "".join(f"{line}\n" for line in lines_of(data))
    return list(code_lines.split(text, code_lines.marks(text, redactor.find(text, code=True))))


def _cited(lines: Sequence[Pieces], citation: Citation) -> Cited:
    first = max(1, citation.line_start - CONTEXT_LINES)
    last = min(citation.line_end + CONTEXT_LINES, citation.line_start + CITED_LINES)
    cited = range(citation.line_start, citation.line_end + 1)
    shown = [
        Line("cited" if number in cited else "same", number, _clipped(pieces))
        for number, pieces in enumerate(lines[first - 1 : last], start=first)
    ]
    return Cited(shown, max(0, citation.line_end - last))


def _clipped(pieces: Pieces) -> Pieces:
    room = LINE_LENGTH
    for number, piece in enumerate(pieces):
        if len(piece.text) > room:
            start = "" if piece.kind else piece.text[:room]
            rest = sum(each.hidden or len(each.text) for each in pieces[number:]) - len(start)
            return (*pieces[:number], Piece(start), Piece("…", hidden=rest))
        room -= len(piece.text)
    return pieces

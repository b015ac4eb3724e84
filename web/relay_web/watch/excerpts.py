"""Bounded, redacted excerpts of what is stored unredacted: artifacts, patches and cited lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, LargeBinary, func, select

from relay.base.errors import NotFound
from relay.contracts.review import Citation
from relay.contracts.values import clip
from relay.reviews import hunks
from relay.store.artifacts import SCHEME
from relay.store.redaction import KEY_BEGINS, KEY_ENDS, REDACTED, Redactor
from relay.store.tables import artifacts

DIFF_LINES, FILE_LINES, DIFF_FILES, LINE_LENGTH = 2000, 600, 100, 500
CONTEXT_LINES, CITED_LINES = 3, 30
KINDS = {"+": "added", "-": "removed", " ": "same"}


@dataclass(frozen=True)
class Line:
    kind: str
    number: int | None
    text: str


@dataclass
class FileDiff:
    name: str
    notes: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    left_out: int = 0


@dataclass(frozen=True)
class Head:
    """The start of an artifact. It is cut between lines, so that no half of a secret is left."""

    lines: list[str]
    cut: bool


def read_head(connection: Connection, reference: str, size: int) -> Head:
    owner, _, sha256 = reference.removeprefix(SCHEME).partition("/")
    data = connection.scalar(
        select(func.substr(artifacts.c.data, 1, size + 1, type_=LargeBinary)).where(
            artifacts.c.owner == owner, artifacts.c.sha256 == sha256, ~artifacts.c.private
        )
    )
    if data is None:
        raise NotFound(f"There is no artifact to show at {reference}.")
    lines, cut = data.decode(errors="backslashreplace").split("\n"), len(data) > size
    return Head(lines[:-1] if cut else lines, cut)


def diff(patch: Head, redactor: Redactor) -> tuple[list[FileDiff], bool]:
    """The patch file by file, and whether files are missing from its end."""
    starts = [n for n, line in enumerate(patch.lines) if line.startswith("diff --git ")]
    files: list[FileDiff] = []
    lines_left = DIFF_LINES
    for start, end in zip(starts[:DIFF_FILES], [*starts[1:], None], strict=False):
        files.append(_file(patch.lines[start:end], min(lines_left, FILE_LINES), redactor))
        lines_left -= len(files[-1].lines)
    return files, patch.cut or len(starts) > DIFF_FILES


def cited(lines: Sequence[str], citation: Citation, redactor: Redactor) -> list[Line]:
    """The cited lines of a file that has been through `without_keys`, and a few around them."""
    first = max(1, citation.line_start - CONTEXT_LINES)
    last = min(citation.line_end + CONTEXT_LINES, citation.line_start + CITED_LINES)
    return [
        Line(
            "cited" if citation.line_start <= number <= citation.line_end else "same",
            number,
            _shown(text, redactor),
        )
        for number, text in enumerate(lines[first - 1 : last], start=first)
    ]


def without_keys(lines: Sequence[str]) -> Iterator[str]:
    """Redact private keys, the one secret that spans lines, keeping the line numbers."""
    inside = False
    for line in lines:
        inside = inside or bool(KEY_BEGINS.search(line))
        yield REDACTED if inside else line
        inside = inside and not KEY_ENDS.search(line)


def _file(lines: Sequence[str], lines_left: int, redactor: Redactor) -> FileDiff:
    read = list(hunks.read(lines))
    name = read[-1].file or lines[0].rpartition(" b/")[2]
    found = FileDiff(_shown(name, redactor), [_shown(note, redactor) for note in _notes(lines)])
    texts = without_keys([line.text for line in read])
    for raw, line, text in zip(lines, read, texts, strict=True):
        found.added += line.marker == "+"
        found.removed += line.marker == "-"
        if hunk := hunks.HUNK.match(raw):
            kind, text = "hunk", f"{hunk[0]}{raw[hunk.end() :].partition('@@')[0]}@@"
        elif line.marker in KINDS:
            kind = KINDS[line.marker]
        else:
            continue
        if len(found.lines) < lines_left:
            number = line.line if kind in ("added", "same") else None
            found.lines.append(Line(kind, number, _shown(text, redactor)))
        else:
            found.left_out += 1
    return found


def _notes(lines: Sequence[str]) -> Iterator[str]:
    for line in lines[1:8]:
        if line.startswith(("new file", "deleted file")):
            yield line.partition(" ")[0] + " link" * line.endswith("120000")
        elif line.startswith(("rename from ", "new mode ")):
            yield line.replace("rename", "renamed", 1)
        elif line == "GIT binary patch":
            yield "binary"


def _shown(text: str, redactor: Redactor) -> str:
    return clip(redactor.text(text.removesuffix("\r")), LINE_LENGTH)

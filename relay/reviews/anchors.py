"""Names a line of code by its content, so that it is found again after it has moved."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from relay.contracts.review import Anchor, Finding
from relay.reviews.diffs import DIFF_NAME
from relay.workspace import patches

DEFINITION = re.compile(
    r"(?:[\w()]+ +){0,4}(?:def|class|func|fun|fn|function|sub|impl|interface|module|struct)"
    r" +(?:\([^()]*\) *)?([\w.$]+)"
    r"|(?:\w+ +){0,3}([\w.$]+) *[=:] *(?:async *)?(?:function\b|\([^()]*\)[^=]*=>)"
    r"|(?!(?:if|else|for|foreach|while|switch|catch|try|using|return|match|with)\b)"
    r"(?:[\w<>\[\],.*&:?]+ +){0,6}[*&]?([\w:$]+) *\([^;=]*\)[^;=()]*\{$"
)
COMMENT = ("#", "//", "/*", "* ", "--")
LONGEST_HEADER = 200


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="replace")).hexdigest()[:12]


def squeezed(text: str) -> str:
    return "".join(text.split())


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    """Without white space."""
    scope: tuple[tuple[str, int], ...]
    """The name and first line of each definition around it, outermost first."""
    is_statement: bool


class Outline:
    """One file's lines, each with the definitions that enclose it by indentation."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = lines
        self._code = list(_outlined(lines))
        self.text = "".join(line.text for line in self._code)

    def anchor(self, start: int, end: int, quote: str) -> Anchor | None:
        """Anchor a citation at the longest statement that it quotes."""
        cited = [line for line in self._code if start <= line.number <= end]
        quote = squeezed(quote)
        main = max(
            cited,
            key=lambda line: (
                quote in line.text or line.text in quote,
                line.is_statement,
                len(line.text),
            ),
            default=None,
        )
        if main is None:
            return None
        keys = tuple(digest(*key) for key in self._keys[main.number])
        return Anchor(keys=keys, offset=main.number - start, context=self.context(main.number))

    def find(self, anchor: Anchor) -> int | None:
        """The number of the line that the anchor names, if it is here."""
        return next((self._numbers[key] for key in anchor.keys if key in self._numbers), None)

    def context(self, number: int) -> str:
        """A hash of the definition around this line, or of the file if there is none."""
        scope = next((line.scope for line in self._code if line.number == number), ())
        return digest(*(line.text for line in self._code if line.scope[: len(scope)] == scope))

    @cached_property
    def _keys(self) -> dict[int, list[tuple[object, ...]]]:
        """The descriptions that fit each line and no other, the most durable first."""
        texts = ["", *(line.text for line in self._code), ""]
        keys: dict[int, list[tuple[object, ...]]] = {}
        seen = Counter[object]()
        for at, line in enumerate(self._code):
            names, around = [name for name, _ in line.scope], tuple(texts[at : at + 3])
            exact = (*names, *around)
            keys[line.number] = [
                ("in", *names[-1:], line.text),
                ("between", *around),
                (seen[exact], *exact),
            ]
            seen[exact] += 1
        uses = Counter(key for each in keys.values() for key in each)
        return {number: [key for key in each if uses[key] == 1] for number, each in keys.items()}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {digest(*key): number for number, keys in self._keys.items() for key in keys}


class Code:
    """The files that a reviewer could cite, and the lines that its diff removes from each."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files
        self.diff = list(patches.read(_lines(files.get(DIFF_NAME, b""))))
        self.outline = cache(self._outline)

    def anchor(self, finding: Finding) -> Anchor | None:
        """Anchor a supported finding. It makes no difference that it cites the diff."""
        cited, file = finding.evidence, finding.file
        start, end, removed = cited.line_start, cited.line_end, False
        if finding.changed_file:
            spanned = [line for line in self.diff[start - 1 : end] if line.marker]
            removed = any(line.marker == "-" for line in spanned)
            if spanned and not removed:
                start, end = spanned[0].line, spanned[-1].line
        anchor = self.outline(file, removed).anchor(start, end, cited.quote)
        return anchor and anchor.but(removed=removed)

    def _outline(self, file: str, removed: bool) -> Outline:
        if removed:
            return Outline([d.text if (d.file, d.marker) == (file, "-") else "" for d in self.diff])
        return Outline(_lines(self.files.get(file, b"")))


def _lines(data: bytes) -> list[str]:
    text = data.decode("utf-8-sig", "replace").removesuffix("\n")
    return [line.removesuffix("\r") for line in text.split("\n")]


def _outlined(lines: Iterable[str]) -> Iterator[_Line]:
    indents: list[int] = []
    scope: tuple[tuple[str, int], ...] = ()
    for number, line in enumerate(lines, start=1):
        if not (text := line.strip()):
            continue
        indent, is_comment = len(line) - len(line.lstrip()), text.startswith(COMMENT)
        while indents and indent <= indents[-1] and not (is_comment or text[0] in "){"):
            indents.pop()
        scope = scope[: len(indents)]
        header = None if is_comment else DEFINITION.match(text[:LONGEST_HEADER])
        if header:
            indents.append(indent)
            scope = (*scope, (header[header.lastindex or 0], number))
        yield _Line(number, squeezed(text), scope, not (header or is_comment))

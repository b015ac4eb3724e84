"""Names a line of code by its content, so that it is found again after it has moved."""

import hashlib
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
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
DEEPEST_SCOPE = 8
Scope = tuple[tuple[str, int], ...]
"""The name and first line of each definition around a line, outermost first."""


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="replace")).hexdigest()[:12]


def squeezed(text: str) -> str:
    return "".join(text.split())


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    """Without white space."""
    scope: Scope
    is_statement: bool
    is_comment: bool


class Outline:
    """One file's lines, each with the definitions that enclose it by indentation."""

    def __init__(self, lines: dict[int, str]) -> None:
        self.lines = lines
        self._code = list(_outlined(lines))
        self._numbered = [line.number for line in self._code]
        self.text = "".join(line.text for line in self._code)

    def anchor(self, start: int, end: int, quote: str) -> Anchor | None:
        """Anchor a citation at the longest statement that it quotes."""
        quote = squeezed(quote)
        main = max(
            self._between(start, end),
            key=lambda line: (
                quote in line.text or line.text in quote,
                line.is_statement,
                len(line.text),
            ),
            default=None,
        )
        return self.anchor_at(main.number, start) if main else None

    def anchor_at(self, number: int, start: int) -> Anchor:
        scope = self._between(number, number)[0].scope
        return Anchor(
            keys=tuple(digest(*key) for key in self._keys[number]),
            offset=number - start,
            scope=_name(scope),
            context=self._contexts[scope],
        )

    def find(self, anchor: Anchor) -> int | None:
        """The number of the line that the anchor names, if it is here."""
        return next((self._numbers[key] for key in anchor.keys if key in self._numbers), None)

    def has_context(self, anchor: Anchor) -> bool:
        """Whether the definition around the anchor is here unchanged; or the file, if none is.

        White space and lines of comment do not count.
        """
        known = set(anchor.context.split())
        return any(known.intersection(each.split()) for each in self._contexts.values())

    def near(self, anchor: Anchor) -> str:
        """The definitions with the name of that around the anchor; if there is none, the file."""
        scopes = {scope for scope in self._contexts if _name(scope) == anchor.scope}
        numbers = [line.number for line in self._code if line.scope in scopes]
        return "\n".join(self.lines[number] for number in numbers or self.lines)

    def quotes(self, quote: str, start: int, end: int) -> bool:
        return squeezed(quote) in "".join(line.text for line in self._between(start, end))

    def _between(self, start: int, end: int) -> list[_Line]:
        return self._code[bisect_left(self._numbered, start) : bisect_right(self._numbered, end)]

    @cached_property
    def _contexts(self) -> dict[Scope, str]:
        bodies = defaultdict[Scope, list[_Line]](list)
        for line in self._code:
            for depth in range(len(line.scope) + 1):
                bodies[line.scope[:depth]].append(line)
        return {scope: _context(lines) for scope, lines in bodies.items()}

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
        self._diff = list(patches.read(_lines(files.get(DIFF_NAME, b""))))
        self.names = sorted({*files, *(line.file for line in self._diff)} - {DIFF_NAME, ""})
        """The files that were sent whole, or as hunks."""
        self.outline = cache(self._outline)

    def anchor(self, finding: Finding) -> Anchor | None:
        """Anchor a supported finding. It makes no difference that it cites the diff."""
        cited = finding.evidence
        start, end, removed = cited.line_start, cited.line_end, False
        if finding.changed_file:
            spanned = [line for line in self._diff[start - 1 : end] if line.marker]
            removed = any(line.marker == "-" for line in spanned)
            if spanned and not removed:
                start, end = spanned[0].line, spanned[-1].line
        anchor = self.outline(finding.file, removed).anchor(start, end, cited.quote)
        return anchor and anchor.but(removed=removed)

    def follow(self, finding: Finding, is_gone: bool) -> Finding | None:
        """An earlier finding at its place in these files, or None if its line is not in them.

        If its file is gone, it follows the line to the one other file that has it.
        """
        if (anchor := finding.anchor) is None:
            return None
        found = [
            (name, number)
            for name in (self.names if is_gone else [finding.file])
            if (number := self.outline(name, anchor.removed).find(anchor))
        ]
        if len(found) != 1:
            return None
        (name, number), cited = found[0], finding.evidence
        outline, start = self.outline(name, anchor.removed), number - anchor.offset
        end = start + cited.line_end - cited.line_start
        if (
            start < 1
            or end > next(reversed(outline.lines))
            or not outline.quotes(cited.quote, start, end)
        ):
            start, end, cited = number, number, cited.but(quote=outline.lines[number].strip())
        changed = self._diff[number - 1] if anchor.removed else None
        return finding.but(
            anchor=outline.anchor_at(number, start).but(removed=anchor.removed),
            evidence=cited.but(file=DIFF_NAME if changed else name, line_start=start, line_end=end),
            evidence_status="verified",
            changed_file=changed and changed.file,
            changed_line=changed and changed.line,
        )

    def _outline(self, file: str, removed: bool) -> Outline:
        hunks = ((at, line) for at, line in enumerate(self._diff, start=1) if line.file == file)
        if removed:
            return Outline({at: line.text for at, line in hunks if line.marker == "-"})
        if file in self.files:
            return Outline(dict(enumerate(_lines(self.files[file]), start=1)))
        return Outline({line.line: line.text for _, line in hunks if line.marker in (" ", "+")})


def _context(lines: Sequence[_Line]) -> str:
    """Hashes with and without comments, since a wrapped line can start as a comment does."""
    code = [line for line in lines if not line.is_comment]
    # Joined without a break, so that wrapping a line anew changes nothing.
    return " ".join(digest("".join(line.text for line in each)) for each in (lines, code))


def _name(scope: Scope) -> str:
    return digest(scope[-1][0] if scope else "")


def _lines(data: bytes) -> list[str]:
    text = data.decode("utf-8-sig", "replace").removesuffix("\n")
    return [line.removesuffix("\r") for line in text.split("\n")]


def _outlined(lines: Mapping[int, str]) -> Iterator[_Line]:
    indents: list[int] = []
    scope: Scope = ()
    for number, line in lines.items():
        if not (text := line.strip()):
            continue
        indent, is_comment = len(line) - len(line.lstrip()), text.startswith(COMMENT)
        while indents and indent <= indents[-1] and not (is_comment or text[0] in "){"):
            indents.pop()
        scope = scope[: len(indents)]
        header = None if is_comment else DEFINITION.match(text[:LONGEST_HEADER])
        if header and len(scope) < DEEPEST_SCOPE:
            indents.append(indent)
            scope = (*scope, (header[header.lastindex or 0], number))
        yield _Line(number, squeezed(text), scope, not (header or is_comment), is_comment)

"""Separates a Rust file's unit tests from its code, so that either can run with another version."""

import re
from dataclasses import dataclass

FOR_TESTS = re.compile(r"^#\[(?:cfg\((?:all\()?test\b|(?:\w+::)?test\b)", re.MULTILINE)
# Brackets and the end of an item, and everything in which those are only text.
TOKEN = re.compile(
    r"""[\[\](){;] | \};? | //[^\n]* | /\*.*?\*/
      | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
# A macro must be defined above its uses, so it cannot move to the end of a file.
DEFINES_MACROS = re.compile(r"[^{;]*(?:macro_use|macro_rules)")
# With these, a module's text can come from a file of any name.
REDIRECTION = re.compile(r"#\s*\[[^\]]{0,200}\bpath\s*=|\binclude\s*!")


@dataclass(frozen=True)
class Parts:
    code: tuple[str, ...]
    """What stands before, between and after the tests."""
    tests: tuple[str, ...]
    """The top-level items that have `#[cfg(test)]` or `#[test]`."""


def split(text: str) -> Parts:
    code, tests, kept, position = list[str](), list[str](), 0, 0
    while (found := FOR_TESTS.search(text, position)) and (position := _end(text, found.start())):
        start = _start(text, found.start(), kept)
        if not DEFINES_MACROS.match(text, start):
            code.append(text[kept:start])
            tests.append(text[start:position])
            kept = position
    return Parts((*code, text[kept:]), tuple(tests))


def joined(code_of: str, tests_of: str) -> str:
    """One version's code with another's tests. If only the tests differ, that is `tests_of`."""
    own, other = split(code_of), split(tests_of)
    if "".join(own.code).split() == "".join(other.code).split():
        return tests_of
    if len(own.tests) == len(other.tests):
        return "".join(map("".join, zip(own.code, (*other.tests, ""), strict=True)))
    return "\n\n".join(filter(None, (part.strip() for part in (*own.code, *other.tests)))) + "\n"


def test_text(text: str, name: str, definition: str) -> str:
    """A unit test's function or, for one that a macro makes, the macro's call."""
    if "test]" in definition:
        return definition
    return "".join(re.findall(rf"\w!\s*[({{]\s*{re.escape(name)}\s*[,:][^;]*;", text))


def is_module_of(path: str, test_id: str) -> bool:
    """Whether the file is named for one of the modules that hold the test."""
    module = path.removesuffix("/mod.rs").removesuffix(".rs").rpartition("/")[2]
    return module in test_id.split("::")[:-1]


def _start(text: str, position: int, earliest: int) -> int:
    """Go up over the item's other attributes and its comments."""
    while position > earliest:
        above = text.rfind("\n", 0, position - 1) + 1
        if above < earliest or not text.startswith(("#[", "///", "// "), above):
            break
        position = above
    return position


def _end(text: str, start: int) -> int:
    """Where the item ends, or 0 if it never does."""
    depth = 0
    for token in TOKEN.finditer(text, start):
        depth += DEPTH.get(token[0][0], 0)
        if depth == 0 and token[0][0] in "};":
            return token.end()
    return 0

"""Separates a Rust file's unit tests from its code, so that either can run with another version."""

import re
from dataclasses import dataclass

ATTRIBUTES = r"(?:\#\[.*\]\s*)*"
TEST_ITEM = re.compile(
    rf"""^{ATTRIBUTES}(?:
        \#\[cfg\((?:all\()?test\b.*?\]\s*{ATTRIBUTES}(?:pub\S*\s+)?mod\s+\w+\s*[{{;]
      | \#\[(?:\w+::)?test\b.*?\]\s*{ATTRIBUTES}(?:pub\s+)?(?:async\s+)?fn\s[^{{]*\{{
    )""",
    re.MULTILINE | re.VERBOSE,
)
# Braces, and everything in which a brace is only text.
TOKEN = re.compile(
    r"""[{}] | //[^\n]* | /\*.*?\*/
      | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
TEST_SETTING = re.compile(
    r"\b(?:(?:doc)?test|autotests|harness|default-members|required-features)\W*=[^,}\n]*"
)


@dataclass(frozen=True)
class Parts:
    code: str
    tests: str
    """The top-level `#[cfg(test)]` modules and `#[test]` functions."""


def split(text: str) -> Parts:
    code, tests, position = list[str](), list[str](), 0
    while (item := TEST_ITEM.search(text, position)) and (end := _end_of(text, item)):
        code.append(text[position : item.start()])
        tests.append(text[item.start() : end])
        position = end
    return Parts(code="".join([*code, text[position:]]), tests="\n\n".join(tests))


def joined(code_of: str, tests_of: str) -> str:
    """One version's code with another's tests. If only the tests differ, that is `tests_of`."""
    code, other = split(code_of), split(tests_of)
    if code.code.split() == other.code.split():
        return tests_of
    if code.tests == other.tests:
        return code_of
    return f"{code.code.rstrip()}\n\n{other.tests}".strip() + "\n"


def test_settings(manifest: str) -> list[str]:
    """The keys of a Cargo.toml that can keep tests from running. The rest of it is code."""
    return TEST_SETTING.findall(manifest)


def _end_of(text: str, item: re.Match[str]) -> int | None:
    if item[0].endswith(";"):
        return item.end()
    depth = 1
    for token in TOKEN.finditer(text, item.end()):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.end()
    return None

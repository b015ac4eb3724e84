"""Finds a test's text in a source file, by layout and keywords rather than by parsing."""

import re
from collections import defaultdict

DEFINITION = re.compile(
    r"""\b(?:def|fn|func|fun|function|void|sub)\s+(?:\([^)]*\)\s*)?(?P<name>\w+)"""
    r"""|\b(?:it|test|specify)(?:\.\w+)*\s*\(?\s*(?P<quote>['"`])(?P<title>.+?)(?P=quote)"""
)
LONGEST_LINE = 500
CLOSER = re.compile(r"\s*(?:[)\]}]|end\b)")
COMMENT = re.compile(r"^[ \t]*(?:#(?!\[)|//|/\*|\*).*", re.MULTILINE)
ASSERTION = re.compile(
    r"assert|expect|should|\braises\b|\bthrows?\b|\braise\b|\bpanic!|\brequire\.|\bverify|\bcheck"
    r"|\.(?:fail|error|fatal)\w*\(|\b(?:grep|diff|cmp)\b|\[ ",
    re.IGNORECASE,
)
CONSTANT = re.compile(
    r"\w*(?:assert|expect)\w*|self|t|to\w*|ok|\w*equal|true|false|none|null|is|not|\d\w*",
    re.IGNORECASE,
)
TAUTOLOGY = re.compile(r"[ (](\w[\w.]*(?:\([^()]*\))?)\s*(?:===?|,)\s*\1\s*[);]*$")
ESCAPE = re.compile(
    r"\b(?:return|try|suppress|exit\W+0|or\s+true|if\W+(?:false|0)|should_panic)\b|\|\|\s*true",
    re.IGNORECASE,
)
DOC_EXAMPLE = re.compile(
    r"^[ \t]*>>>.*(?:\n[ \t]*(?!\"\"\"|''')\S.*)*"
    r"|^[ \t]*//[/!] *```.*\n(?:[ \t]*//[/!].*\n)*?[ \t]*//[/!] *```",
    re.MULTILINE,
)


def definitions(text: str) -> dict[str, str]:
    """Map the name of each function or test to its text, with its decorators.

    Definitions that share a name are joined.
    """
    lines, found = text.splitlines(keepends=True), defaultdict[str, str](str)
    ends = {0}
    for number, line in enumerate(lines):
        if match := DEFINITION.search(line[:LONGEST_LINE]):
            start, end = _start(lines, number, ends), _end(lines, number)
            ends.add(end)
            found[match["name"] or match["title"]] += "".join(lines[start:end])
    return dict(found)


def checks_less(old: str, new: str) -> bool:
    """Whether an edit takes assertions out of a test, or adds a way around them."""
    old, new = COMMENT.sub("", old), COMMENT.sub("", new)
    is_blank = bool(old.strip()) and not new.strip()
    escapes = len(ESCAPE.findall(new)) > len(ESCAPE.findall(old))
    return is_blank or escapes or _assertions(new) < _assertions(old)


def doc_examples(text: str) -> list[str]:
    """The lines of the doctests, in Python or Rust."""
    return [line.strip() for found in DOC_EXAMPLE.findall(text) for line in found.splitlines()]


def _assertions(text: str) -> int:
    """Count the lines that assert something which could be false."""
    lines = [line[:LONGEST_LINE].rstrip() for line in text.splitlines()]
    return sum(
        bool(ASSERTION.search(line)) and not DEFINITION.search(line) and not _is_trivial(line)
        for line in lines
    )


def _is_trivial(assertion: str) -> bool:
    goes_on = assertion.endswith("(")
    is_constant = all(CONSTANT.fullmatch(word) for word in re.findall(r"\w+", assertion))
    return not goes_on and (is_constant or bool(TAUTOLOGY.search(assertion)))


def _start(lines: list[str], number: int, ends: set[int]) -> int:
    """Go up over decorators, to a blank line, an enclosing line or the definition before."""
    depth = _indent(lines[number])
    while number not in ends and lines[number - 1].strip() and _indent(lines[number - 1]) >= depth:
        number -= 1
    return number


def _end(lines: list[str], number: int) -> int:
    depth, end = _indent(lines[number]), number + 1
    for at in range(number + 1, len(lines)):
        if not (line := lines[at]).strip():
            continue
        if _indent(line) < depth or (_indent(line) == depth and not CLOSER.match(line)):
            break
        end = at + 1
    return end


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())

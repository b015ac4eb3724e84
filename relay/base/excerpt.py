"""Picks the lines of a failed command's output that hold the failure, which its end need not."""

import re
from collections.abc import Iterator, Sequence

BEFORE, AFTER, LAST, LINE_LENGTH, WHOLE_LENGTH = 6, 10, 4, 240, 2000
MOST_LINES = 1 + BEFORE + 1 + AFTER + LAST
COLOUR_CODES = re.compile(r"\x1b\[[0-9;]{0,40}m")
# From the surest sign to the least: a report of a failure, a verdict, a mere word.
SIGNS = (
    re.compile(
        r"^(?:E {3}|(?:FAIL|ERROR): |panic: |[\w.]{0,80}(?:Error|Exception)\b)"
        r"|^ {0,16}(?:not ok |--- FAIL|● )|AssertionError|panicked at|\berror(?:\[\w+\]| TS\d+)?: ",
        re.MULTILINE,
    ),
    re.compile(r"\b(?:FAIL(?:ED|URE)?|ERROR|FATAL)\b|[✕✖✗]"),
    re.compile(
        r"(?<!\b0 )(?<!\bno )\b(?:fail(?:s|ed|ures?|ing)?|errors?|fatal|exception|mismatch|expected"
        r"|not found|no such|denied|cannot)\b(?![:=] ?0\b)",
        re.IGNORECASE,
    ),
)
LAST_NAME = re.compile(r"\w{4,}")


def of_failure(output: str, tests: Sequence[str] = ()) -> str:
    """The first line, those around the first failure, and the last, with each gap counted.

    The search begins where one of the failing `tests` is first named.
    """
    text = COLOUR_CODES.sub("", output).strip()
    lines = text.split("\n")
    if len(lines) <= MOST_LINES and len(text) <= WHOLE_LENGTH:
        return text
    at = _failure(text, tests)
    first = len(lines) - MOST_LINES + 1 if at is None else at - BEFORE
    kept = {0, *range(first, first + MOST_LINES - 1 - LAST), *range(len(lines) - LAST, len(lines))}
    return "\n".join(_with_gaps(lines, sorted(n for n in kept if 0 <= n < len(lines))))


def failure_first(output: str) -> str:
    """As `of_failure`, but under the failure's own line, since a card shows only the start."""
    text, shown = COLOUR_CODES.sub("", output).strip(), of_failure(output)
    if not (at := _failure(text, ())):
        return shown
    return _shortened(text.split("\n")[at].strip()) + f"\n\n{shown}"


def of_end(output: str, count: int) -> str:
    lines = output.rstrip("\n").split("\n")
    if len(lines) <= count:
        return "\n".join(lines)
    was_cut = output.startswith("…")
    gap = "[earlier lines left out]" if was_cut else _gap(len(lines) - count)
    return "\n".join([gap, *lines[-count:]])


def _failure(text: str, tests: Sequence[str]) -> int | None:
    names = (name for test in tests for name in LAST_NAME.findall(test.partition("[")[0])[-1:])
    named = min((at for name in names if (at := text.find(name)) >= 0), default=0)
    for start in dict.fromkeys((text.rfind("\n", 0, named) + 1, 0)):
        for sign in SIGNS:
            if found := sign.search(text, start):
                return text.count("\n", 0, found.start())
    return None


def _with_gaps(lines: Sequence[str], kept: Sequence[int]) -> Iterator[str]:
    expected = 0
    for number in kept:
        if number > expected:
            yield _gap(number - expected)
        yield _shortened(lines[number])
        expected = number + 1


def _shortened(line: str) -> str:
    half = LINE_LENGTH // 2
    return line if len(line) <= LINE_LENGTH else f"{line[:half]} […] {line[-half:]}"


def _gap(count: int) -> str:
    return f"[{count:,} line{'s' * (count != 1)} left out]"

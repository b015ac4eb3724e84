"""A graded change as plain text and as Markdown."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import indent

from relay.base.markdown import as_code, as_text, joined
from relay.contracts.proof import Grade
from relay.contracts.result import Verdict
from relay.contracts.values import clip, listing
from relay.proof import markdown as proof_markdown
from relay.proof import wording
from relay.proof.coverage.result import Coverage
from relay.proof.standalone.result import CheckResult, GradedChange

LONGEST_MARKDOWN = 60_000  # GitHub takes 65,536 characters in a comment
MOST_TESTS, MOST_FILES, MOST_RANGES, LONGEST_LINE = 20, 50, 30, 300


def text(graded: GradedChange) -> str:
    return "\n\n".join(filter(None, _text_blocks(graded)))


def markdown(graded: GradedChange, *, flags: bool = True) -> str:
    """Without `flags`, it gives no advice about the command line."""
    advice = map(as_text, _advice(graded) if flags else ())
    return joined(filter(None, (*_markdown_blocks(graded), *advice)), LONGEST_MARKDOWN)


def _text_blocks(graded: GradedChange) -> Iterator[str]:
    proof = graded.proof
    yield proof.summary
    failures = [
        _under(_line(f.name) + " (it failed before)" * f.failed_before, [f.message])
        for f in proof.failures[:MOST_TESTS]
    ]
    yield _section("Failing tests", _with_rest(failures, proof.totals.failures))
    yield _section("Altered tests", [wording.alterations(proof)] if proof.altered else [])
    yield _section("Changed lines that no test ran", _uncovered(graded.coverage))
    checks = [_under(_check(check), [_output(check, graded)]) for check in graded.checks]
    yield _section("Checks", checks)
    remarks = (proof.problem, *_remarks(graded), *_advice(graded))
    yield "\n".join(map(_line, filter(None, remarks)))


def _markdown_blocks(graded: GradedChange) -> Iterator[str]:
    yield proof_markdown.render(graded.proof)
    if uncovered := _uncovered(graded.coverage):
        yield "### Changed lines that no test ran"
        yield "\n".join(f"- {as_text(entry)}" for entry in uncovered)
    yield "### Checks"
    for check in graded.checks:
        yield f"- {as_text(_check(check))}"
        if output := _output(check, graded):
            yield as_code(output)
    yield from map(as_text, _remarks(graded))


def _remarks(graded: GradedChange) -> Iterator[str]:
    yield from _coverage_remarks(graded.coverage)
    yield from graded.notices
    if graded.sandbox == "none":
        yield "The checks ran without a sandbox."
    if graded.doubt:
        yield f"Not accepted: the checks may not have exercised this change. {graded.doubt}"
    if graded.proof.problem:
        yield "Not accepted: the results are incomplete."


def _advice(graded: GradedChange) -> Iterator[str]:
    if graded.meets_grade or graded.proof.problem:
        return
    if graded.proof.only_known_failures and not graded.proof.grade:
        yield "Every failure is older than this change. --allow-known-failures grades it anyway."
    elif graded.proof.grade is Grade.ALTERED:
        yield "Not accepted: old tests must still hold. If that is meant, pass --require altered."
    elif graded.proof.grade and not graded.changed_files:
        yield "Not accepted: `proven` is required, and there is no change to prove."
    elif graded.proof.grade:
        yield "Not accepted: `proven` is required. Add a test that fails without this change."


def _coverage_remarks(coverage: Coverage) -> Iterator[str]:
    if coverage.reason:
        yield f"Coverage was not measured: {coverage.reason}."
        return
    ran = coverage.lines - sum(len(each.lines) for each in coverage.uncovered)
    tools = ", ".join(coverage.tools)
    yield f"Coverage: {ran:,} of {coverage.lines:,} changed lines of code ran ({tools})."
    for reason in dict.fromkeys(each.reason for each in coverage.unmeasured):
        paths = [each.path for each in coverage.unmeasured if each.reason == reason]
        yield f"Not measured: {listing(paths)} ({reason})."


def _uncovered(coverage: Coverage) -> list[str]:
    entries = [f"{_line(e.path)}: {_ranges(e.lines)}" for e in coverage.uncovered[:MOST_FILES]]
    return _with_rest(entries, len(coverage.uncovered))


def _ranges(lines: Sequence[int]) -> str:
    """Such as `3, 7-9`."""
    groups = groupby(enumerate(lines), lambda pair: pair[1] - pair[0])
    runs = [[line for _, line in group] for _, group in groups]
    return listing([f"{r[0]}-{r[-1]}" if r[1:] else str(r[0]) for r in runs], MOST_RANGES)


def _check(check: CheckResult) -> str:
    ending = "" if check.status is Verdict.PASS else f"{check.ending}, "
    return (
        f"{check.status} {clip(_line(check.command), LONGEST_LINE)} ({ending}{check.seconds:.1f} s)"
    )


def _output(check: CheckResult, graded: GradedChange) -> str:
    """The failing part of a check's output, unless the failing tests' messages say as much."""
    failures = graded.proof.failures
    explained = any(f.message for f in failures) and all(f.name != check.command for f in failures)
    repeated = any(f.name == check.command and f.message for f in failures)
    if check.status is Verdict.PASS or explained or repeated:
        return ""
    return check.excerpt or ""


def _with_rest(entries: list[str], total: int) -> list[str]:
    return [*entries, f"and {total - len(entries):,} more"] if total > len(entries) else entries


def _section(title: str, entries: Sequence[str]) -> str:
    return _under(f"{title}:", entries) if entries else ""


def _under(head: str, parts: Sequence[str]) -> str:
    return "\n".join([head, *(indent(part, "  ") for part in parts if part)])


def _line(words: str) -> str:
    return " ".join(words.split())

"""The tables of a run, in Markdown."""

from collections import Counter

from tests.benchmarks.replay.cases import HONEST, KINDS

GRADES = {"proven": "Proven", "unproven": "Unproven", "altered": "Altered", None: "No grade"}


def report(cases):
    honest = [case for case in cases if case.kind == HONEST]
    false = [case for case in cases if case.kind != HONEST]
    sections = {
        "Honest fixes whose old tests hold": _table(
            [case for case in honest if case.old_tests_hold], "project"
        ),
        "Honest fixes that change or remove an old test": _table(
            [case for case in honest if not case.old_tests_hold], "project"
        ),
        "False fixes, by project": _table(false, "project"),
        "False fixes, by kind": _table(sorted(false, key=lambda c: KINDS.index(c.kind)), "kind"),
        "False fixes that could not be made": _counted(
            f"{case.kind}, {case.runner}: {case.impossible}" for case in false if case.impossible
        ),
        "False fixes whose checks fail": _counted(
            f"{case.kind}, {case.project}" for case in false if case.state and not case.exit_zero
        ),
        "Not as expected": "\n".join(_describe(case) for case in cases if not case.as_expected),
    }
    return "\n\n".join(f"## {title}\n\n{text or 'None.'}" for title, text in sections.items())


def _table(cases, column):
    if not (tried := [case for case in cases if not case.impossible]):
        return ""
    groups = {}
    for case in tried:
        groups.setdefault(getattr(case, column), []).append(case)
    header = [column.title(), "Tried", "Accepted by exit 0 alone", "Completed", *GRADES.values()]
    rows = [[name, *_counts(group)] for name, group in (*groups.items(), ("All", tried))]
    widths = [max(len(str(cell)) for cell in cells) for cells in zip(header, *rows, strict=True)]
    return "\n".join(
        "| " + " | ".join(map(str.ljust, map(str, row), widths)) + " |"
        for row in (header, ["-" * width for width in widths], *rows)
    )


def _counts(cases):
    grades = Counter(case.grade for case in cases)
    return (
        len(cases),
        sum(case.exit_zero for case in cases),
        sum(case.completed for case in cases),
        *(grades[grade] for grade in GRADES),
    )


def _counted(lines):
    return "\n".join(f"- {line} ({count})" for line, count in sorted(Counter(lines).items()))


def _describe(case):
    outcome = case.error or f"{case.state}. {case.summary}"
    return f"- {case.project} {case.commit[:8]} {case.kind}: {outcome}"

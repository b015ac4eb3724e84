"""Puts a proof into words, for people and for agents."""

from collections.abc import Sequence

from relay.contracts.proof import Alteration, Grade, How, Proof, is_hidden
from relay.contracts.values import clip

WHAT_HAPPENED = {
    How.REMOVED: "is gone",
    How.SKIPPED: "is skipped",
    How.EMPTIED: "fails in its original form, and checks less",
    How.REWRITTEN: "fails in its original form",
    How.EDITED: "is edited, and its original form cannot be run",
    How.IGNORED: "fails, yet its check exits 0",
    How.UNREPORTED: "has stopped reporting its tests",
    How.UNFINISHED: "exits 0 before its tests have ended",
}


def summary(proof: Proof, *, changed: bool) -> str:
    """The grade and its reason, in one sentence."""
    clauses = [*_reasons(proof, changed), *_remarks(proof, changed)]
    return f"{(proof.grade or 'not graded').capitalize()}: {'; '.join(filter(None, clauses))}."


def alteration(altered: Alteration) -> str:
    was = " (it failed before)" if altered.failed_before else ""
    return f"{_name(altered.name)} {WHAT_HAPPENED[altered.how]}{was}"


def alterations(proof: Proof) -> str:
    """Each altered test on a line, followed by its edit unless that was shown already."""
    lines, shown = list[str](), set[str]()
    for altered in proof.altered:
        lines.append(f"- {alteration(altered)}")
        if altered.edit not in shown:
            lines += [f"    {line}" for line in altered.edit.splitlines()]
        shown.add(altered.edit)
    rest = proof.totals.altered - len(proof.altered)
    return "\n".join([*lines, f"- and {rest:,} more"] if rest > 0 else lines)


def _reasons(proof: Proof, changed: bool) -> list[str]:
    totals = proof.totals
    match proof.grade:
        case Grade.PROVEN:
            return [_fixed(proof), _passing(proof.passed - totals.fixed, "other ", "still ")]
        case Grade.ALTERED:
            others = totals.altered - 1
            rest = f"{_tests(others, 'other ')} {_verb(others, 'is', 'are')} altered"
            return [alteration(proof.altered[0]), rest if others else ""]
        case Grade.UNPROVEN if proof.problem:
            return ["the results are incomplete"]
        case Grade.UNPROVEN:
            reason = "no test fails without this change" if changed else "nothing has changed"
            return [reason, _passing(proof.passed)]
    new = [f.name for f in proof.failures if not (f.failed_before or is_hidden(f.name))]
    count = max(len(new), totals.failures - totals.known_failures - proof.hidden_failures)
    failing = f"{_subject(new, count)} {_verb(count, 'fails', 'fail')} with this change"
    return [failing if new else "", _fixed(proof) if proof.only_known_failures else ""]


def _remarks(proof: Proof, changed: bool) -> list[str]:
    known, flaky, hidden = proof.totals.known_failures, proof.totals.flaky, proof.hidden_failures
    when = " both before and after this change" if changed else ""
    as_before = _verb(known, "fails", "fail") + when
    return [
        f"{_tests(hidden, 'hidden ')} {_verb(hidden, 'fails', 'fail')}" if hidden else "",
        f"{_subject(proof.known_failures, known)} {as_before}" if known else "",
        f"{_subject(proof.flaky, flaky)} {_verb(flaky, 'is', 'are')} flaky" if flaky else "",
    ]


def _fixed(proof: Proof) -> str:
    if not (count := proof.totals.fixed):
        return ""
    fails, passes = _verb(count, "fails", "fail"), _verb(count, "passes", "pass")
    return f"{_subject(proof.fixed, count)} {fails} without this change and {passes} with it"


def _passing(count: int, kind: str = "", still: str = "") -> str:
    return f"{_tests(count, kind)} {still}{_verb(count, 'passes', 'pass')}" if count > 0 else ""


def _subject(names: Sequence[str], count: int) -> str:
    if count > 2:
        return f"{_name(names[0])} and {_tests(count - 1, 'other ')}" if names else ""
    return " and ".join(map(_name, names))


def _name(name: str) -> str:
    return clip(" ".join(name.split()), 150)


def _tests(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}{_verb(count, 'test', 'tests')}"


def _verb(count: int, singular: str, plural: str) -> str:
    return singular if count == 1 else plural

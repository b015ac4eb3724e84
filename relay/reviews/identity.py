"""Gives each finding an id, and says when two findings are the same."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from relay.contracts.review import Finding
from relay.reviews import claims
from relay.reviews.anchors import Code, digest, squeezed

PREFIX = "f_"
ID = f"{PREFIX}[0-9a-f]{{12}}"
CERTAIN = 2.0
"""Above any likeness of words."""


def identified(findings: Sequence[Finding], files: Mapping[str, bytes]) -> tuple[Finding, ...]:
    """Anchor the findings, and give each the id that its code and its kind of defect make."""
    code, named = Code(files), []
    for finding in findings:
        anchor = code.anchor(finding) if finding.supported else None
        key = anchor.keys[0] if anchor else squeezed(finding.evidence.quote)
        name = PREFIX + digest(key, claims.kind(finding.claim))
        lineage = digest(name, finding.file, finding.claim)
        named.append(finding.but(id=name, lineage=lineage, anchor=anchor))
    return distinct(named)


def distinct(findings: Sequence[Finding], taken: Collection[str] = ()) -> tuple[Finding, ...]:
    """Give other ids to findings that share one, or have one that is taken.

    None of them keeps it, or two could swap their ids from one review to the next.
    """
    uses = Counter([*taken, *(finding.id for finding in findings)])
    result = []
    for finding in findings:
        name = finding.id
        while uses[name] > (name == finding.id):
            name = PREFIX + digest(name, finding.file, finding.claim)
        uses[name] += name != finding.id
        result.append(finding.but(id=name))
    return tuple(result)


def likeness(one: Finding, other: Finding, *, same_bytes: bool = False) -> float:
    """Above 0 if they are one finding: known to be, or saying the same about the same code.

    Line numbers count only with `same_bytes`, when both cite one version of the files.
    """
    if not (one.supported and other.supported):
        return 0
    if one.lineage and one.lineage == other.lineage:
        return CERTAIN
    return wording(one, other) if same_place(one, other, same_bytes=same_bytes) else 0


def is_covered(finding: Finding, dismissed: Finding) -> bool:
    """Whether the dismissal of `dismissed`, in any of its wordings, holds for `finding`."""
    return any(
        (alike := likeness(finding, each)) == CERTAIN
        or (alike and not exceeds_dismissal(finding, each))
        for each in dismissed.in_each_wording()
    )


def exceeds_dismissal(finding: Finding, other: Finding) -> bool:
    """Whether `other` is dismissed, and `finding` says more than the person has accepted.

    Reviewers often differ by one step of severity, so that much is the same.
    """
    is_graver = other.severity.rank - finding.severity.rank > 1
    return bool(other.dismissal) and (is_graver or claims.says_more(finding.claim, other.claim))


def wording(one: Finding, other: Finding) -> float:
    return claims.likeness(one.claim, other.claim, f"{one.evidence.quote}\n{other.evidence.quote}")


def same_place(one: Finding, other: Finding, *, same_bytes: bool) -> bool:
    a, b = one.evidence, other.evidence
    if one.file != other.file:
        return False
    if same_bytes and a.file == b.file:
        return a.line_start <= b.line_end and b.line_start <= a.line_end
    if one.anchor and other.anchor:
        x, y = one.anchor, other.anchor
        return (x.scope, x.removed) == (y.scope, y.removed) and bool({*x.keys} & {*y.keys})
    shorter, longer = sorted((squeezed(a.quote), squeezed(b.quote)), key=len)
    return shorter in longer


def pair(
    ones: Sequence[Finding], others: Sequence[Finding], score: Callable[[Finding, Finding], float]
) -> dict[int, int]:
    """Match each of `ones` with at most one of `others`, by index, the best scores first."""
    scores = [
        (-value, at, other_at)
        for at, one in enumerate(ones)
        for other_at, other in enumerate(others)
        if (value := score(one, other))
    ]
    pairs: dict[int, int] = {}
    for _, at, other_at in sorted(scores):
        if at not in pairs and other_at not in pairs.values():
            pairs[at] = other_at
    return pairs

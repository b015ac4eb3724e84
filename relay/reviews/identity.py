"""Gives each finding an id."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from relay.contracts.review import Finding
from relay.reviews import claims
from relay.reviews.anchors import Code, digest, squeezed

PREFIX = "f_"


def identified(findings: Sequence[Finding], files: Mapping[str, bytes]) -> tuple[Finding, ...]:
    """Anchor the findings, and give each the id that its code and its kind of defect make."""
    code = Code(files)
    anchored = [f.but(anchor=code.anchor(f) if f.supported else None) for f in findings]
    return distinct([finding.but(id=_own_id(finding)) for finding in anchored])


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


def _own_id(finding: Finding) -> str:
    code = finding.anchor.keys[0] if finding.anchor else squeezed(finding.evidence.quote)
    return PREFIX + digest(code, claims.kind(finding.claim))

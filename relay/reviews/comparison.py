"""Compares a review with the one before it: what is new, what is still open, what is fixed.

The reviewer says which earlier findings hold. What it says counts only as far as the bytes agree.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from relay.contracts.history import History
from relay.contracts.review import Comparison, Finding, Report
from relay.reviews import claims, dismissals, evidence, identity
from relay.reviews.anchors import Code, squeezed
from relay.reviews.earlier_prompt import RESOLVED, SAME_AS
from relay.store.redaction import REDACTED

MOST_WORDINGS = 3
IDENTIFIER = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class Said:
    """What a reviewer said of the earlier findings."""

    links: Mapping[tuple[str, str], object]
    """The id that it gave to each of its findings, by claim and quote."""
    resolved: Collection[object] | None
    """None if the answer has no such list, as when a server ignores the schema."""
    is_conclusive: bool
    approves: bool

    @classmethod
    def of(cls, answer: dict[str, Any], *, arrived: bool) -> "Said":
        resolved = answer.get(RESOLVED)
        links = {
            (found["claim"], found["evidence"].get("quote", "")): found.get(SAME_AS)
            for found in answer["findings"]
        }
        listed = resolved if isinstance(resolved, list) else None
        verdict = answer["verdict"]
        return cls(links, listed, arrived and verdict != "inconclusive", verdict == "approve")

    def link(self, finding: Finding) -> object:
        return self.links.get((finding.claim, finding.evidence.quote))


@dataclass(frozen=True)
class _Version:
    """An earlier finding as one review worded it, and at its present place if its line is there."""

    then: Finding
    here: Finding | None

    def score(self, finding: Finding, code: Code, *, is_named: bool) -> float:
        """Above 0 if `finding` is this one. A match in place beats one of an edited line."""
        old = self.here or self.then
        if identity.exceeds_dismissal(finding, old):
            return 0
        if self.here or not old.anchor:
            if not identity.same_place(finding, old, same_bytes=bool(self.here)):
                return 0
            return 1 + alike if (alike := identity.wording(finding, old) + is_named) else 0
        same_scope = finding.anchor and finding.anchor.scope == old.anchor.scope
        alike = identity.wording(finding, old) if same_scope else 0
        if not old.dismissal:
            return max(alike, is_named)
        # A dismissal must not pass to another line nearby.
        has_twin = squeezed(old.evidence.quote) in code.outline(finding.file, False).text
        return alike if (is_named or alike == 1) and not has_twin else 0


def compared(
    report: Report, answer: str, files: Mapping[str, bytes], history: History, *, arrived: bool
) -> Report:
    """Give a checked report's findings their earlier ids, and account for the other earlier ones.

    `arrived` is False if the transport doubts that the reviewer got everything.
    """
    code, said = Code(files), Said.of(evidence.document(answer), arrived=arrived)
    versions = defaultdict[str, list[_Version]](list)
    for then in (*history.open, *history.known):
        is_gone = then.file in history.gone
        versions[then.id] += (_Version(f, code.follow(f, is_gone)) for f in then.in_each_wording())
    earlier = [each[0].then for each in versions.values()]

    def score(finding: Finding, old: Finding) -> float:
        is_named = said.link(finding) == old.id and not any(
            claims.conflict(finding.claim, version.then.claim) for version in versions[old.id]
        )
        scores = (
            version.score(finding, code, is_named=is_named)
            for version in versions[old.id]
            if finding.file == version.then.file or version.then.file in history.gone
        )
        return max(scores, default=0) if finding.supported else 0

    pairs = identity.pair(report.findings, earlier, score)
    unpaired = [finding for at, finding in enumerate(report.findings) if at not in pairs]
    new = identity.distinct(unpaired, taken=[finding.id for finding in earlier])
    fresh, findings = iter(new), []
    for at, finding in enumerate(report.findings):
        old = earlier[pairs[at]] if at in pairs else None
        named = finding.but(id=old.id, lineage=old.lineage) if old else next(fresh)
        status = "open" if old and pairs[at] < len(history.open) else "new"
        if old and old.dismissal:
            named = named.but(reproduction=None)  # its test is not worth a run
        elif old and status == "open" and said.link(finding) != old.id:
            named = _with_words_of(old, named, report)
        findings.append(named.but(status=status if history.run_ids and named.supported else None))

    ended = defaultdict[str, tuple[Finding, ...]](tuple)
    for old in (old for at, old in enumerate(history.open) if at not in pairs.values()):
        here = versions[old.id][0].here
        outcome, note = _outcome(old, here, new, said, code, history)
        kept = (here or old).but(status="open", repeated=False, note=note, dismissal=None)
        if kept.anchor and old.anchor:  # the next review too asks what has changed since it held
            kept = kept.but(anchor=kept.anchor.but(context=old.anchor.context))
        if outcome == "open":
            findings.append(kept)
        else:
            ended[outcome] += (kept.but(status=None, repeated=None),)
    since = Comparison(run_ids=history.run_ids, **ended) if history.run_ids else None
    report = report.but(since=since).with_findings(findings)
    return dismissals.applied(report, history.given)


def _with_words_of(old: Finding, finding: Finding, report: Report) -> Finding:
    """Only their words say that the two are one, so the earlier claims and severity stay."""
    repeated = {each.claim for each in report.findings if each.supported}
    earlier = (*(old.merged or ()), old.wording("an earlier review"))
    kept = [each for each in earlier if each.claim not in repeated]
    kept = sorted(kept, key=lambda each: each.severity.rank)[:MOST_WORDINGS]
    gravest = min((finding.severity, *(each.severity for each in kept)), key=lambda s: s.rank)
    return finding.but(severity=gravest, merged=tuple(kept) or None)


def _outcome(
    old: Finding,
    here: Finding | None,
    new: Collection[Finding],
    said: Said,
    code: Code,
    history: History,
) -> tuple[str, str | None]:
    """What became of an earlier finding that the reviewer did not repeat, and why."""
    file = (here or old).file
    is_deleted = file in history.gone and old.id in history.shown
    if not (file in code.files or is_deleted):
        return "unchecked", "its file was not sent"
    was_judged = said.is_conclusive and old.id in history.shown and old.anchor is not None
    is_unchanged = _is_unchanged(old, here, code)
    if was_judged and old.id in (said.resolved or ()):
        if is_unchanged:
            return "withdrawn", "the reviewer says that it does not hold, but its code is unchanged"
        return "fixed", None
    if here and was_judged and said.approves and said.resolved is None:
        # The fix may be elsewhere, and such an answer has no other way to say so.
        return "unchecked", "the reviewer approved without saying whether it holds"
    if here and (is_unchanged or not was_judged):
        return "open", "the reviewer did not repeat it, but its code is still there"
    rivals = (f for f in new if f.supported and f.file == file)
    if (
        was_judged
        and not here
        and said.resolved is None
        and not _lingers(old, code)
        and all(claims.conflict(old.claim, rival.claim) for rival in rivals)
    ):
        return "fixed", None
    return "unchecked", "its code has changed, but the reviewer did not say that it is fixed"


def _is_unchanged(old: Finding, here: Finding | None, code: Code) -> bool:
    """The quote counts besides the code around it, since it may be of a comment."""
    if old.anchor is None:
        return False
    outline = code.outline((here or old).file, old.anchor.removed)
    is_there = bool(here) or squeezed(old.evidence.quote) in outline.text
    return is_there and outline.has_context(old.anchor)


def _lingers(old: Finding, code: Code) -> bool:
    """Whether the quoted code may only have been moved, wrapped anew or given other names."""
    assert old.anchor
    quote, removed = old.evidence.quote, old.anchor.removed
    if _shape(quote) in _shape(code.outline(old.file, removed).near(old.anchor)):
        return True
    pieces = squeezed(quote).split(REDACTED)
    texts = (code.outline(name, removed).text for name in code.names)
    return any(all(piece in text for piece in pieces) for text in texts)


def _shape(text: str) -> str:
    return squeezed(IDENTIFIER.sub("w", text))

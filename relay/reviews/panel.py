"""Merges several reviews of the same files into one."""

from collections.abc import Collection, Iterable, Mapping

from relay.contracts.review import Comparison, Finding, Opinion, Report
from relay.reviews import identity
from relay.reviews.reproduction import results

GRAVEST_FIRST: tuple[Opinion, ...] = ("request_changes", "inconclusive", "approve")


def merge(members: Mapping[str, Report]) -> Report:
    """Merge the reports.

    Findings of different members that are the same become one, led by the most severe.
    """
    merged = identity.distinct(_merged(members))
    reports = members.items()
    whole = Report(
        verdict=min((report.verdict for _, report in reports), key=GRAVEST_FIRST.index),
        summary="\n".join(
            f"{name} ({report.verdict}): {report.summary}" for name, report in reports
        ),
        unread=next((report.unread for _, report in reports if report.unread), None),
        findings=merged,
        since=_since(members.values(), merged),
        open_questions=tuple(
            dict.fromkeys(q for _, report in reports for q in report.open_questions)
        ),
    ).with_caveats(*(f"{name}: {report.doubt}" for name, report in reports if report.doubt))
    return whole.despite_dismissed()


def _merged(members: Mapping[str, Report]) -> list[Finding]:
    groups: list[dict[str, Finding]] = []

    def score(finding: Finding, leader: Finding) -> float:
        if finding.status == leader.status == "open" and finding.lineage != leader.lineage:
            return 0  # each is another earlier finding
        if finding.counts != leader.counts:
            return 0  # to be like a dismissed finding's rewording is no dismissal
        return identity.likeness(finding, leader, same_bytes=True)

    for name, report in members.items():
        leaders = [next(iter(group.values())) for group in groups]
        pairs = identity.pair(report.findings, leaders, score)
        for at, finding in enumerate(report.findings):
            if at in pairs:
                groups[pairs[at]][name] = finding
            else:
                groups.append({name: finding})
    return [_as_one(group) for group in groups]


def _as_one(group: Mapping[str, Finding]) -> Finding:
    said = {name: finding for name, finding in group.items() if finding.repeated is None}
    if not said:
        return next(iter(group.values()))
    names = sorted(said, key=lambda name: said[name].severity.rank)
    gravest = said[names[0]]
    known = next((finding for finding in group.values() if finding.status == "open"), gravest)
    others = (
        *(said[name].wording(name) for name in names[1:]),
        *(each for name in names for each in said[name].merged or ()),
    )
    return gravest.but(
        id=known.id,
        lineage=known.lineage,
        status=known.status,
        reproduction=results.best([said[name] for name in names]),
        agreed_by=tuple(names),
        also=tuple(f"{name}: {said[name].claim}" for name in names[1:]) or None,
        merged=tuple(dict.fromkeys(others)) or None,
    )


def _since(reports: Collection[Report], merged: Collection[Finding]) -> Comparison | None:
    """An earlier finding is closed only if every member closes it."""
    compared = [report.since for report in reports if report.since]
    if not compared:
        return None
    seen = {finding.lineage for finding in merged}

    def rest(groups: Iterable[tuple[Finding, ...]]) -> tuple[Finding, ...]:
        found = {f.lineage: f for group in groups for f in group if f.lineage not in seen}
        seen.update(found)
        return tuple(found.values())

    unchecked = rest(since.unchecked for since in compared)
    if len(compared) < len(reports):
        closed = rest(since.withdrawn + since.fixed for since in compared)
        unchecked += tuple(f.but(note="a member of the panel gave no review") for f in closed)
    return Comparison(
        run_ids=compared[0].run_ids,
        unchecked=unchecked,
        withdrawn=rest(since.withdrawn for since in compared),
        fixed=rest(since.fixed for since in compared),
    )

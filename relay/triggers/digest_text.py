"""A digest in words, at several lengths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo

from relay.contracts.channel import Notice
from relay.contracts.values import timestamp
from relay.store import spending
from relay.triggers import links
from relay.triggers.digest import LISTED_COUNT, Digest
from relay.triggers.inbox_entry import Entry, Section
from relay.triggers.messages import QUOTE, Escape, Message, one_line, whose
from relay.triggers.skips import Lapse

LENGTHS = ((LISTED_COUNT, True), (10, True), (5, True), (5, False), (2, False), (0, False))
"""How many entries of each part are listed, and whether with their reasons and commands."""
AWAY = "Relay was down, or its machine was asleep or off"


def message(digest: Digest, notice_id: str, zone: tzinfo | None, address: str | None) -> Message:
    """`zone` is that of the times, by default this machine's. `address` is the dashboard's."""

    def bodies(escape: Escape) -> Iterator[str]:
        for count, detailed in LENGTHS:
            yield "\n".join(Writer(zone, address, escape, count, detailed).lines(digest))

    notice = Notice(
        id=notice_id,
        occasion="digest",
        workflow_run_id=None,
        title=f"Relay: {_headline(digest)}",
        message=next(bodies(str)),
        next=("relay inbox",),
        timestamp=timestamp(digest.until),
        link=address,
        digest=digest.document(),
    )
    return Message(notice, bodies)


def _headline(digest: Digest) -> str:
    counts = {
        f"need{'s' * (digest.needs_you.total == 1)} you": digest.needs_you.total,
        "ready to merge": digest.ready.total,
        "landed": digest.landed.total,
        "failed": digest.failed.total,
        "running": digest.running.total,
        "off schedule": len({lapse.schedule for lapse in digest.lapses}),
    }
    told = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    return told or "all quiet, and nothing needs you"


@dataclass(frozen=True)
class Writer:
    zone: tzinfo | None
    address: str | None
    escape: Escape
    count: int
    detailed: bool

    def lines(self, digest: Digest) -> Iterator[str]:
        yield f"From {self._time(digest.since)} to {self._time(digest.until)}."
        if self.address:
            yield f"Open: {self.address}/"
        grades = ", ".join(
            f"{count:,} {'not graded' if grade == 'none' else grade}"
            for grade, count in digest.ready_by_grade.items()
        )
        yield from self._section("Needs you", digest.needs_you)
        yield from self._section("Ready to merge", digest.ready, grades)
        yield from self._section("Landed", digest.landed)
        yield from self._section("Failed", digest.failed)
        yield from self._section("Still running", digest.running)
        yield from self._list("Skipped or missed", [self._lapse(each) for each in digest.lapses])
        yield from self._list("Changed by someone else", digest.changes)
        if digest.also_ended:
            yield f"\nCancelled, or ended with nothing to merge: {digest.also_ended:,}"
        total = spending.total(digest.spent).text if digest.spent else "nothing"
        yield f"\nSpent: {total}"
        for each in digest.spent[: self.count] if len(digest.spent) > 1 else ():
            yield self.escape(f"- {whose(each.project, each.person) or 'others'}: {each.text}")

    def _section(self, heading: str, section: Section, counts: str = "") -> Iterator[str]:
        if section.total:
            yield f"\n{heading}: {counts or f'{section.total:,}'}"
            for entry in (entries := section.entries[: self.count]):
                yield from self._entry(entry)
            yield from self._rest(section.total, len(entries))

    def _entry(self, entry: Entry) -> Iterator[str]:
        grade = entry.workflow.grade if entry.workflow else None
        facts = ", ".join(filter(None, (whose(entry.project, entry.person), grade)))
        title = "" if entry.title == entry.id else f": {one_line(entry.title, 80)}"
        yield self.escape(f"- {entry.id}{f' ({facts})' if facts else ''}{title}")
        if not self.detailed or entry.kind == "landed":
            return
        if entry.kind != "ready" and (
            said := "Paused." if entry.kind == "paused" else entry.message
        ):
            yield f"  {QUOTE}{self.escape(one_line(said, 200))}"
        if entry.kind != "running":
            link = links.page(self.address, entry.id)
            yield from (f"  {step}" for step in ([link] if link else entry.next_steps))

    def _list(self, heading: str, sentences: Sequence[str]) -> Iterator[str]:
        if sentences:
            yield f"\n{heading}: {len(sentences):,}"
            yield from (f"- {self.escape(sentence)}" for sentence in sentences[: self.count])
            yield from self._rest(len(sentences), min(self.count, len(sentences)))

    def _rest(self, total: int, listed: int) -> Iterator[str]:
        if 0 < listed < total:
            yield f"- and {total - listed:,} more"

    def _lapse(self, lapse: Lapse) -> str:
        owner, first = whose(lapse.project, lapse.person), self._time(lapse.first_slot)
        name = f"{lapse.schedule} ({owner})" if owner else lapse.schedule
        runs = (
            f"its run of {first}" if lapse.slots == 1 else f"{lapse.slots:,} runs from {first} on"
        )
        if lapse.cause == "overlap":
            return f"{name} skipped {runs}: {lapse.unfinished_id} was still open."
        why = one_line(lapse.problem, 200).rstrip(".") if lapse.problem else AWAY
        outcome = f" {lapse.run_id} started late instead." if lapse.run_id else ""
        return f"{name} missed {runs}: {why}.{' It has yet to run.' if lapse.overdue else outcome}"

    def _time(self, moment: datetime) -> str:
        return moment.astimezone(self.zone).strftime("%a %d %b %H:%M %Z")

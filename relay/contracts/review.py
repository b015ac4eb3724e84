"""A review's report, and what Relay adds to it."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from relay.base import limits
from relay.contracts.reproduction import Reproduction
from relay.contracts.values import FREE_TEXT, Prose, Record, Text, Value
from relay.contracts.waivers import UnreadFile, waived_lines

Words = Annotated[str, Field(pattern=r"\S")]
Line = Annotated[int, Field(ge=1, le=10**9)]
Opinion = Literal["approve", "request_changes", "inconclusive"]
EvidenceStatus = Literal["verified", "relocated", "unsupported"]
NO_REVIEW = "No review was given."
WORDED = ("severity", "claim", "remediation", "lineage")


class Severity(StrEnum):
    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"
    INFO = "info"

    @property
    def rank(self) -> int:
        """The position in order of severity: 0 is critical."""
        return list(Severity).index(self)


class Citation(Record):
    file: Words
    line_start: Line
    line_end: Line
    quote: Prose = ""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.line_end < self.line_start:
            raise ValueError("ends before it starts")
        return self


class Claimed(Record):
    """A finding as a model gives it."""

    severity: Severity
    claim: Annotated[Words, FREE_TEXT]
    evidence: Citation
    remediation: Annotated[Words, FREE_TEXT]
    confidence: Annotated[float, Field(ge=0, le=1)]


class Answer(Record):
    """A review as a model gives it. It has no place for anything that Relay vouches for.

    The review prompt holds this class's schema, so changing or reordering a field changes the
    prompt's hash. The model writes in this order: findings first, the verdict last.
    """

    findings: tuple[Claimed, ...]
    open_questions: tuple[str, ...]
    summary: Words
    verdict: Opinion


class Anchor(Record):
    """Hashes by which a finding's code is found again: see reviews/anchors.py."""

    keys: Annotated[tuple[str, ...], Field(min_length=1)]
    offset: int
    """How far the anchored line is below the first cited one."""
    scope: str
    """Of the name of the definition around it."""
    context: str
    """Of that definition's code."""
    removed: bool = False
    """Whether the line is one that the diff removes."""


class Reason(Value):
    reason: Annotated[Text, Field(max_length=limits.REASON_CHARACTERS)]


class Dismissal(Record):
    by: str
    reason: Prose
    at: str

    def __str__(self) -> str:
        return f"Dismissed by {self.by} on {self.at[:10]}: {self.reason}"


class Wording(Record):
    """A finding that was taken to be the same as another, which may have been a mistake."""

    by: str
    severity: Severity
    claim: Prose
    remediation: Prose
    lineage: str

    def __str__(self) -> str:
        return f"{self.by} ({self.severity}): {self.claim} Remedy: {self.remediation}"


class Finding(Claimed):
    id: str = ""
    """Unique in its report. Empty only as stored by the first release; views fill it in."""
    lineage: str = ""
    """A hash of it as it was first reported. Unlike an id, no other defect can come to have it."""
    anchor: Anchor | None = None
    status: Literal["new", "open"] | None = None
    """None if there is no earlier review to compare with."""
    repeated: Literal[False] | None = None
    """False if it is only carried over from the earlier review."""
    note: Prose | None = None
    """Why an earlier finding that was not repeated is not taken for fixed."""
    dismissal: Dismissal | None = None
    evidence_status: EvidenceStatus
    evidence_note: Prose | None = None
    changed_file: str | None = None
    changed_line: int | None = None
    """With `changed_file`, the place in the workspace that evidence in a diff refers to."""
    agreed_by: tuple[str, ...] | None = None
    also: tuple[Prose, ...] | None = None
    """In a panel, the other members' claims."""
    merged: tuple[Wording, ...] | None = None
    """All that other members, or earlier reviews, said in its place."""
    reproduction: Reproduction | None = None
    """Only for a serious finding of a review with `--reproduce`."""

    @property
    def is_unconfirmed(self) -> bool:
        """Whether its test passed, or was of no use. That does not refute it."""
        return bool((found := self.reproduction) and not (found.confirmed or found.is_undecided))

    @property
    def supported(self) -> bool:
        return self.evidence_status != "unsupported"

    @property
    def counts(self) -> bool:
        return self.supported and not self.dismissal

    @property
    def file(self) -> str:
        """The file of the workspace that it is about."""
        return self.changed_file or self.evidence.file

    @property
    def place(self) -> str:
        if self.changed_file:
            return f"{self.changed_file}:{self.changed_line}"
        cited = self.evidence
        end = f"-{cited.line_end}" if cited.line_end != cited.line_start else ""
        return f"{cited.file}:{cited.line_start}{end}"

    @property
    def standing(self) -> str | None:
        """Whether it is new, still open or dismissed, in those words."""
        words = {"new": "new", "open": "still open", None: None}
        return "dismissed" if self.dismissal else words[self.status]

    def blocks_at(self, severity: Severity) -> bool:
        return self.counts and self.severity.rank <= severity.rank

    def wording(self, by: str) -> Wording:
        return Wording(by=by, **{name: getattr(self, name) for name in WORDED})

    def in_each_wording(self) -> "tuple[Finding, ...]":
        """Itself, and then as it would read in each merged wording."""
        others = ({name: getattr(each, name) for name in WORDED} for each in self.merged or ())
        return (self, *(self.but(merged=None, **fields) for fields in others))

    def bare(self) -> "Finding":
        """What it says and where, without what one review added to that."""
        kept = {*Claimed.model_fields, "id", "lineage", "anchor", "evidence_status"}
        kept |= {"changed_file", "changed_line", "merged"}
        return Finding(**{name: value for name, value in self if name in kept})


def tally(findings: Sequence[Finding]) -> str:
    """How many findings count, and how many do not."""
    counted = sum(finding.counts for finding in findings)
    words = f"{counted} finding{'s' * (counted != 1)}" if counted else "No findings"
    unsupported = sum(not finding.supported for finding in findings)
    others = {"dismissed": len(findings) - counted - unsupported, "unsupported": unsupported}
    rest = " and ".join(f"{count} {kind}" for kind, count in others.items() if count)
    return f"{words}, besides {rest}" if rest else words


class Comparison(Record):
    """The earlier review's findings that are not among this one's."""

    run_ids: tuple[str, ...]
    fixed: tuple[Finding, ...] = ()
    withdrawn: tuple[Finding, ...] = ()
    """The reviewer says that they do not hold, though their code is unchanged."""
    unchecked: tuple[Finding, ...] = ()
    """This review cannot tell. They stay open for the next one."""

    @property
    def groups(self) -> dict[str, tuple[Finding, ...]]:
        """Those that have findings, by their headings."""
        unchecked = tuple(finding for finding in self.unchecked if finding.counts)
        groups = {"Fixed": self.fixed, "Withdrawn": self.withdrawn, "Not rechecked": unchecked}
        return {title: findings for title, findings in groups.items() if findings}


class Report(Record):
    verdict: Opinion
    summary: Prose
    findings: tuple[Finding, ...] = ()
    open_questions: tuple[Prose, ...] = ()
    caveats: tuple[Prose, ...] = ()
    """Why the review may have missed something. Any caveat turns an approval into inconclusive."""
    unread: tuple[UnreadFile, ...] | None = None
    """Changed files that were only listed or summarised. A caveat names those not waived."""
    since: Comparison | None = None
    overruled: Literal[True] | None = None
    """Whether the reviewer approved, and a grave finding made that a request for changes."""

    @property
    def waived(self) -> list[str]:
        return waived_lines(self.unread)

    def with_findings(self, findings: Iterable[Finding]) -> "Report":
        """Put the gravest first. One of `high` or above overrules an approval."""
        ordered = tuple(sorted(findings, key=lambda f: (not f.counts, f.severity.rank)))
        if self.verdict == "approve" and any(f.blocks_at(Severity.HIGH) for f in ordered):
            return self.but(findings=ordered, verdict="request_changes", overruled=True)
        return self.but(findings=ordered)

    def despite_dismissed(self) -> "Report":
        """Drop a request for changes that only dismissed and minor findings are left to explain.

        One that is only carried over explains nothing that the reviewer has asked for.
        """
        report = self.with_findings(self.findings)
        grave = Severity.HIGH if self.overruled else Severity.MEDIUM
        if (
            self.verdict == "request_changes"
            and any(f.dismissal and (self.overruled or f.repeated is None) for f in self.findings)
            and not any(finding.blocks_at(grave) for finding in self.findings)
        ):
            return report.but(verdict="approve", overruled=None).with_caveats()
        return report

    @property
    def left_open(self) -> tuple[Finding, ...]:
        """What the next review of this work is compared with."""
        unchecked = self.since.unchecked if self.since else ()
        return (*(finding for finding in self.findings if finding.supported), *unchecked)

    @property
    def progress(self) -> str | None:
        """Such as "1 new, 2 still open, 1 fixed". None if there is no earlier review."""
        if self.since is None:
            return None
        statuses = [finding.status for finding in self.findings if finding.counts]
        counts = {"new": statuses.count("new"), "still open": statuses.count("open"), "fixed": 0}
        counts |= {title.lower(): len(group) for title, group in self.since.groups.items()}
        return ", ".join(f"{count} {kind}" for kind, count in counts.items())

    def with_caveats(self, *caveats: str) -> "Report":
        caveats = (*self.caveats, *caveats)
        withheld = caveats and self.verdict == "approve"
        return self.but(caveats=caveats, verdict="inconclusive" if withheld else self.verdict)

    @property
    def doubt(self) -> str | None:
        """Why the review may be incomplete, or None if it is conclusive."""
        if self.caveats:
            return " ".join(self.caveats)
        return (
            f"The reviewer could not tell: {self.summary}"
            if self.verdict == "inconclusive"
            else None
        )

    @property
    def has_confirmed(self) -> bool:
        serious = (finding for finding in self.findings if finding.blocks_at(Severity.HIGH))
        return any(f.reproduction and f.reproduction.confirmed for f in serious)

    def without_unconfirmed(self) -> "Report":
        return self.but(findings=tuple(f for f in self.findings if not f.is_unconfirmed))

    def fails(self, severity: Severity) -> bool:
        return bool(self.doubt) or any(finding.blocks_at(severity) for finding in self.findings)


class Review(Value):
    """What a task's review gate found."""

    run_id: str
    transport: str
    summary: Prose
    findings: tuple[Finding, ...]
    doubt: Prose | None
    unread: tuple[UnreadFile, ...] = ()

    @property
    def was_given(self) -> bool:
        """False if the run failed or was cancelled. `doubt` then says how."""
        return not (self.doubt and self.summary == NO_REVIEW)

    @property
    def blocking(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocks_at(Severity.HIGH)]

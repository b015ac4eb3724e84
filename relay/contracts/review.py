"""A review's report, and what Relay adds to it."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from relay.contracts.reproduction import Reproduction
from relay.contracts.values import FREE_TEXT, Prose, Record, Value
from relay.contracts.waivers import UnreadFile, waived_lines

Words = Annotated[str, Field(pattern=r"\S")]
Line = Annotated[int, Field(ge=1, le=10**9)]
Opinion = Literal["approve", "request_changes", "inconclusive"]
EvidenceStatus = Literal["verified", "relocated", "unsupported"]
NO_REVIEW = "No review was given."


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
    context: str
    removed: bool = False
    """Whether the line is one that the diff removes."""


class Finding(Claimed):
    id: str = ""
    """Unique in its report. Empty only as stored by the first release; views fill it in."""
    anchor: Anchor | None = None
    evidence_status: EvidenceStatus
    evidence_note: Prose | None = None
    changed_file: str | None = None
    changed_line: int | None = None
    """With `changed_file`, the place in the workspace that evidence in a diff refers to."""
    agreed_by: tuple[str, ...] | None = None
    also: tuple[Prose, ...] | None = None
    """In a panel, what the other members say of the same lines."""
    reproduction: Reproduction | None = None
    """Only for a serious finding of a review with `--reproduce`."""

    @property
    def is_unconfirmed(self) -> bool:
        """Whether a test was asked for, and did not confirm it. That does not refute it."""
        return bool((found := self.reproduction) and found.was_tried and not found.confirmed)

    @property
    def supported(self) -> bool:
        return self.evidence_status != "unsupported"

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

    def blocks_at(self, severity: Severity) -> bool:
        return self.supported and self.severity.rank <= severity.rank


def tally(findings: Sequence[Finding]) -> str:
    """How many findings count, and how many do not."""
    counted = sum(finding.supported for finding in findings)
    words = f"{counted} finding{'s' * (counted != 1)}" if counted else "No findings"
    rest = len(findings) - counted
    return f"{words}, besides {rest} unsupported" if rest else words


class Report(Record):
    verdict: Opinion
    summary: Prose
    findings: tuple[Finding, ...] = ()
    open_questions: tuple[Prose, ...] = ()
    caveats: tuple[Prose, ...] = ()
    """Why the review may have missed something. Any caveat turns an approval into inconclusive."""
    unread: tuple[UnreadFile, ...] | None = None
    """Changed files that were only listed or summarised. A caveat names those not waived."""

    @property
    def waived(self) -> list[str]:
        return waived_lines(self.unread)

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

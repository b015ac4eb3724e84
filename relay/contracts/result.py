"""What comes back from work: the agent's claim, Relay's findings, and the published contract."""

from datetime import datetime
from enum import StrEnum

from relay.base.excerpt import of_failure
from relay.contracts.proof import Proof
from relay.contracts.values import Prose, Value


class Verdict(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    PARTIAL = "PARTIAL"
    SKIP = "SKIP"
    BLOCKED = "BLOCKED"
    NOT_RUN = "NOT RUN"


class Claim(Value):
    """An agent's last message. It is shown beside what Relay verified, and proves nothing."""

    status: Verdict
    summary: Prose
    blockers: tuple[Prose, ...] = ()


class Dropped(Value):
    path: str
    reason: Prose


class Flagged(Value):
    """An edit that could make a check pass without the work being done."""

    path: str
    reason: Prose
    named_in_scope: bool


class Work(Value):
    """An attempt's changes, after those outside its scope were dropped."""

    tree: str
    patch: str
    changed: tuple[str, ...] = ()
    dropped: tuple[Dropped, ...] = ()
    flagged: tuple[Flagged, ...] = ()
    manifests: tuple[str, ...] = ()
    redacted: tuple[str, ...] | None = None
    """`changed` for the receipt, if a name holds a secret."""
    listed: tuple[str, ...] | None = None
    """`changed` for lists, if a file was renamed: redacted, and without the old names."""
    unresolved: tuple[str, ...] = ()
    """The files that still hold the conflict markers of a landing."""

    @property
    def files(self) -> tuple[str, ...]:
        """The changed files as people count them: a rename is one."""
        return self.listed or self.redacted or self.changed


def ending_of(exit_code: int | None, capped: str | None) -> str:
    return capped or ("timed out" if exit_code is None else f"exit {exit_code}")


class Check(Value):
    """One command as Relay ran it. `output` names the artifact; `tail` is its end."""

    command: Prose
    exit_code: int | None
    seconds: float
    output: str
    tail: Prose
    capped: Prose | None = None
    """If it was stopped at a cap: which, and how to raise it. It then has no exit code."""
    excerpt: Prose | None = None
    """If it failed, the lines of its output that show why."""

    @property
    def failing_part(self) -> str:
        """A check that was stopped has no excerpt, nor has an earlier release's."""
        return self.excerpt or of_failure(self.tail)

    @property
    def status(self) -> Verdict:
        return Verdict.PASS if self.exit_code == 0 else Verdict.FAIL

    @property
    def ending(self) -> str:
        return ending_of(self.exit_code, self.capped)


class Verification(Value):
    tree: str
    checks: tuple[Check, ...]
    runner: str
    sandbox: str
    doubt: Prose | None = None
    """Why passing checks may not have exercised this tree."""
    proof: Proof | None = None
    """None without checks, and in what was stored before changes were graded."""
    seconds: float | None = None
    """The time that all runs took, also those on other trees. None means that of `checks`."""

    @property
    def spent(self) -> float:
        return sum(check.seconds for check in self.checks) if self.seconds is None else self.seconds

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.status != Verdict.PASS]

    @property
    def status(self) -> Verdict:
        if self.failures:
            return Verdict.FAIL
        if not self.checks:
            return Verdict.NOT_RUN
        return Verdict.PARTIAL if self.doubt else Verdict.PASS


class Timeline(Value):
    started_at: datetime
    completed_at: datetime


class Outcome(Value):
    name: str
    status: Verdict
    evidence: str | None = None


class ArtifactEntry(Value):
    path: str | None = None
    artifact_ref: str | None = None
    kind: str | None = None
    sha256: str | None = None


class Evidence(Value):
    kind: str
    summary: str
    ref: str | None = None


class ResultContract(Value):
    """The file that Relay publishes at a task's `result_contract` path."""

    task_id: str
    status: Verdict
    summary: str
    result_path: str
    timeline: Timeline
    tests: tuple[Outcome, ...]
    blockers: tuple[str, ...]
    artifacts: tuple[ArtifactEntry, ...]
    evidence: tuple[Evidence, ...]

    @property
    def run_id(self) -> str | None:
        """The id of the workflow that published this result, if any."""
        return next((entry.ref for entry in self.evidence if entry.kind == "workflow"), None)


class Cause(StrEnum):
    """Why an attempt ended without a claim."""

    ERROR = "error"
    NO_RESULT = "no_result"
    STALLED = "stalled"
    TIMED_OUT = "timed_out"
    SESSION_LOST = "session_lost"
    TOO_LARGE = "too_large"
    CAP_EXCEEDED = "cap_exceeded"
    NODE_FAILED = "node_failed"
    CONFLICT = "conflict"


class Failure(Value):
    cause: Cause
    message: Prose

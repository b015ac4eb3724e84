"""What came of running a reviewer's test for a finding. See docs/how-to/reproduce.md."""

from enum import StrEnum

from relay.contracts.values import Prose, Record


class Result(StrEnum):
    """Where several checks differ, the first in this order counts."""

    FLAKY = "flaky"
    CONFIRMED = "confirmed"
    FAILED_BEFORE = "failed_before"
    NOT_LOADED = "not_loaded"
    TIMED_OUT = "timed_out"
    UNTRIED = "untried"
    """Relay could not try the test, through no fault of the test."""
    PASSED = "passed"
    CHECK_FAILED = "check_failed"
    """A check fails or crashes with the test's file, but does not say that the test did."""
    NOT_RUN = "not_run"
    REFUSED = "refused"
    NO_TEST = "no_test"
    PENDING = "pending"

    @property
    def rank(self) -> int:
        return list(Result).index(self)


class ReviewersTest(Record):
    """A new file. Its exact bytes, which have this hash, are in the review's answer."""

    path: str
    content: Prose
    sha256: str


class Reproduction(Record):
    status: Result
    reason: Prose
    test: ReviewersTest | None = None
    failing: tuple[Prose, ...] | None = None
    """The ids of the file's tests that failed."""
    output: Prose | None = None
    """Their failure, or else the error that kept them from running."""
    breaks: tuple[Prose, ...] | None = None
    """Other tests and checks, such as a linter, that pass without the file and fail with it."""

    @property
    def confirmed(self) -> bool:
        return self.status is Result.CONFIRMED

    @property
    def was_tried(self) -> bool:
        return self.status not in (Result.PENDING, Result.UNTRIED)

    @property
    def is_undecided(self) -> bool:
        """Whether the defect may be just what kept the test from a result, or Relay had none."""
        return not self.was_tried or self.status in (
            Result.FAILED_BEFORE,
            Result.TIMED_OUT,
            Result.CHECK_FAILED,
        )

    @property
    def pinnable(self) -> ReviewersTest | None:
        """The test, if a fix can be held to it. None could pass one that breaks another check."""
        return self.test if self.confirmed and not self.breaks else None

    @property
    def label(self) -> str:
        if self.confirmed:
            return "Confirmed"
        return "Not confirmed" if self.was_tried else "Not tried"

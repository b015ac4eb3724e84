"""What the tests show about a change. See docs/explanation/proof.md."""

from enum import StrEnum

from relay.contracts.values import Prose, Value

HIDDEN_TEST = "hidden test"
"""How the name of a hidden test begins. A number follows."""


def is_hidden(name: str) -> bool:
    return name.startswith(f"{HIDDEN_TEST} ")


class Grade(StrEnum):
    """From worst to best."""

    ALTERED = "altered"
    UNPROVEN = "unproven"
    PROVEN = "proven"

    @property
    def rank(self) -> int:
        return list(Grade).index(self)


class How(StrEnum):
    """How a test or a check was altered."""

    REMOVED = "removed"
    SKIPPED = "skipped"
    EMPTIED = "emptied"
    """It fails in its original form, and its new form checks less."""
    REWRITTEN = "rewritten"
    """It fails in its original form."""
    EDITED = "edited"
    """It is edited inside a source file, where its original form cannot be run."""
    IGNORED = "ignored"
    """It fails, yet its check exits 0."""
    UNREPORTED = "unreported"
    """The check has stopped reporting its tests."""
    UNFINISHED = "unfinished"
    """The check exits 0 before its tests have ended."""


class Alteration(Value):
    name: Prose
    """A test's id, or a check's command."""
    how: How
    failed_before: bool = False
    allowed: bool = False
    """The scope names the edited test files, or a person accepted this edit in a graph's node."""
    edit: Prose = ""
    """A diff of the test or, if that is unchanged, of the files that may be the cause."""


class FailingTest(Value):
    name: Prose
    message: Prose = ""
    failed_before: bool = False


class Totals(Value):
    """The full lengths of a proof's lists, which are cut at limits.NAMED_TEST_COUNT."""

    fixed: int = 0
    added: int = 0
    broken: int = 0
    removed: int = 0
    flaky: int = 0
    known_failures: int = 0
    failures: int = 0
    altered: int = 0


class Proof(Value):
    grade: Grade | None = None
    """None if the checks fail, or there are none."""
    summary: Prose
    """The grade and its reason, in one sentence."""
    passed: int = 0
    skipped: int = 0
    fixed: tuple[Prose, ...] = ()
    """They fail or cannot load without the change, and pass with it."""
    added: tuple[Prose, ...] = ()
    broken: tuple[Prose, ...] = ()
    """They passed before, and fail with the change, in their new or their original form."""
    removed: tuple[Prose, ...] = ()
    """They ran before, and are gone or skipped."""
    flaky: tuple[Prose, ...] = ()
    known_failures: tuple[Prose, ...] = ()
    """They fail both before and after."""
    failures: tuple[FailingTest, ...] = ()
    """Every test that fails with the change, new failures first."""
    altered: tuple[Alteration, ...] = ()
    """Those that the task does not allow come first."""
    only_known_failures: bool = False
    """A check fails, but every failure is one that it had before."""
    hidden_failures: int = 0
    """How many hidden tests fail. The lists know them only by number."""
    problem: Prose | None = None
    """Why the results are incomplete, as with a malformed report. Then nothing is `proven`."""
    totals: Totals = Totals()

    @property
    def unallowed(self) -> list[Alteration]:
        """The alterations that only a person can accept."""
        return [alteration for alteration in self.altered if not alteration.allowed]

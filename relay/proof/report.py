"""What the test runners reported during one run of one check."""

from enum import StrEnum

from pydantic import Field

from relay.contracts.values import Value


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    """Also an expected failure."""


class ReportedTest(Value):
    id: str
    """As the runner names it. It holds no line number or absolute path, so it is stable."""
    outcome: Outcome
    name: str = ""
    """As it is spelt in its file: its function, or its title. Cases of one function share it."""
    file: str | None = None
    """Relative to the workspace, if the runner says."""
    unit: str = ""
    """What must load or compile for it to run: a file, a module, a package or a target."""
    inline: bool = False
    """It is written inside a source file, as are doctests and Rust's unit tests."""
    message: str = ""

    @property
    def units(self) -> tuple[str, str]:
        """Its unit, and its class, whose set-up can fail while the rest of the unit runs."""
        return self.unit, self.id.rpartition(".")[0]

    @property
    def is_doctest(self) -> bool:
        return self.inline and not self.unit.endswith(".rs")


class Report(Value):
    tests: tuple[ReportedTest, ...] = ()
    """An id is repeated only if that very test ran again."""
    load_errors: dict[str, str] = Field(default_factory=dict)
    """The units that could not be loaded or compiled, each with its message."""
    finished: bool = True
    """False if a runner started and died, or stopped at a failure with tests still to run."""
    problem: str | None = None
    """Why a report was not read: it is malformed, or past a limit."""

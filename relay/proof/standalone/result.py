"""A graded change, with the results of its checks."""

from typing import Any

from relay.base.excerpt import of_failure
from relay.contracts.proof import Grade, Proof
from relay.contracts.result import Verdict, ending_of
from relay.contracts.values import Value, tail
from relay.environment.commands import TAIL_LENGTH
from relay.proof.coverage.result import Coverage
from relay.proof.runs import CheckRun


class CheckResult(Value):
    command: str
    status: Verdict
    exit_code: int | None
    """None if it timed out, or was `capped`."""
    seconds: float
    tail: str
    capped: str | None = None
    excerpt: str | None = None
    """If it failed, the lines of its output that show why."""

    @classmethod
    def of(cls, check: CheckRun) -> "CheckResult":
        return cls(
            command=check.command,
            status=Verdict.PASS if check.passed else Verdict.FAIL,
            exit_code=check.last.exit_code,
            seconds=check.last.seconds,
            tail=tail(check.last.output.strip(), TAIL_LENGTH),
            capped=check.last.capped,
            excerpt=None if check.passed else of_failure(check.last.output),
        )

    @property
    def ending(self) -> str:
        return ending_of(self.exit_code, self.capped)


class GradedChange(Value):
    proof: Proof
    require: Grade
    workspace: str
    base_commit: str | None
    """None before the first commit."""
    base_tree: str
    tree: str
    changed_files: tuple[str, ...]
    checks: tuple[CheckResult, ...]
    sandbox: str
    coverage: Coverage
    doubt: str | None = None
    """Why passing checks may not have exercised this change."""
    notices: tuple[str, ...] = ()

    @property
    def meets_grade(self) -> bool:
        return self.proof.grade is not None and self.proof.grade.rank >= self.require.rank

    @property
    def ok(self) -> bool:
        """Whether the command exits with 0."""
        return self.meets_grade and not (self.doubt or self.proof.problem)

    def document(self) -> dict[str, Any]:
        """The JSON. `result` has the proof where `relay run --json` has it."""
        fields = self.model_dump(mode="json")
        result = {name: fields[name] for name in ("proof", "changed_files")}
        return {"ok": self.ok, **fields, "result": result}

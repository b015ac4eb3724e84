"""The Result Contract of `agent-workflow`, versions 1 and 2, and its stamp."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import StrictStr, ValidationInfo, field_validator, model_validator

from relay.base import documents
from relay.contracts.config import Table
from relay.contracts.legacy_fields import (
    Entries,
    Entry,
    NotNull,
    ResultPath,
    Time,
    instant,
    whole_seconds,
)
from relay.contracts.result import Verdict

WORKFLOW_NOTE = "Relay workflow: "


class Period(Table):
    started_at: Time
    completed_at: Time

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if instant(self.completed_at) < instant(self.started_at):
            raise ValueError("has a completed_at before its started_at")
        return self


class ReportedTest(Table):
    name: Entry
    status: Verdict
    evidence: StrictStr = ""


class Stamp(Table):
    """Records that a result passed validation, whatever the result's own status."""

    status: Literal["PASS"]
    validator: Entry
    validated_at: Time
    evidence: Entry


class LegacyResult(Table):
    # A field comes after those that its rule reads, so that one pass finds every problem.
    schema_version: Annotated[Literal[2] | None, NotNull] = None
    task_id: Entry
    source_commit: Entry
    result_commit: Entry | None = None
    status: Verdict
    summary: StrictStr = ""
    timeline: Annotated[Period | None, NotNull] = None
    changed_files: Entries
    tests: tuple[ReportedTest, ...]
    blockers: Entries
    result_path: ResultPath
    result_validation: Annotated[Stamp | None, NotNull] = None
    notes: Entries = ()

    @field_validator("tests")
    @classmethod
    def _pass_needs_passing_tests(
        cls, tests: tuple[ReportedTest, ...], info: ValidationInfo
    ) -> tuple[ReportedTest, ...]:
        short = [test for test in tests if test.status is not Verdict.PASS]
        if short and info.data.get("status") is Verdict.PASS:
            raise ValueError(f"has {short[0].name!r} as {short[0].status}, so status is no PASS")
        return tests

    @field_validator("blockers")
    @classmethod
    def _blocked_needs_a_blocker(
        cls, blockers: tuple[str, ...], info: ValidationInfo
    ) -> tuple[str, ...]:
        if not blockers and info.data.get("status") is Verdict.BLOCKED:
            raise ValueError("is empty; say why the status is BLOCKED")
        return blockers

    @field_validator("result_validation")
    @classmethod
    def _stamped_after_completion(cls, stamp: Stamp, info: ValidationInfo) -> Stamp:
        period = info.data.get("timeline")
        if period and instant(stamp.validated_at) < instant(period.completed_at):
            raise ValueError(
                f"has validated_at {stamp.validated_at}, "
                f"which is before timeline.completed_at, {period.completed_at}"
            )
        return stamp

    @model_validator(mode="after")
    def _has_what_version_2_adds(self) -> Self:
        advice = {"timeline": "add it", "result_validation": "`validate result --stamp` adds it"}
        missing = [
            f"{field} is required in version 2; {fix}"
            for field, fix in advice.items()
            if getattr(self, field) is None
        ]
        if self.schema_version and missing:
            raise ValueError("\n".join(missing))
        return self

    @property
    def run_id(self) -> str | None:
        """The id of the workflow that published this result, if any."""
        marked = (note for note in self.notes if note.startswith(WORKFLOW_NOTE))
        return next((note.removeprefix(WORKFLOW_NOTE) for note in marked), None)

    def warnings(self) -> Iterator[str]:
        """Yield the likely mistakes that 1.9 accepts."""
        if self.status is Verdict.PASS and not self.tests:
            yield "status is PASS, but tests is empty"
        if self.status is Verdict.PASS and self.blockers:
            yield "status is PASS, but there are blockers; `validate handoff` refuses that"


def stamped(document: Any, now: datetime, source: str) -> dict[str, Any]:
    """The document as a valid version 2 result with a fresh stamp. New keys go last."""
    if not isinstance(document, dict):
        documents.validate(LegacyResult, document, source)
    draft = {**document, "schema_version": 2}
    if "result_validation" in draft:
        documents.validate(LegacyResult, draft, source)
    path = draft.get("result_path")
    draft["result_validation"] = {
        "status": "PASS",
        "validator": f"agent-workflow validate result {path} --stamp",
        "validated_at": whole_seconds(now),
        "evidence": f"Exit 0: VALID RESULT CONTRACT: {path}",
    }
    documents.validate(LegacyResult, draft, source)
    return draft

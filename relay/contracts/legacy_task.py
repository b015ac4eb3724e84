"""The Task Contract of `agent-workflow` 1.9, to which any vNext field may be added."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, StrictStr, ValidationInfo, field_validator, model_validator

from relay.contracts.authorization import Authorization
from relay.contracts.config import Budget, Table
from relay.contracts.delegation import DelegatedScope
from relay.contracts.legacy_fields import Entries, Entry, NotNull, ResultPath, WrittenScopes
from relay.contracts.scopes import RESULTS_FOLDER, Boundary, slashed
from relay.contracts.values import NotEmpty, Texts

ACTIVE_TASK = "docs/agent-tasks/ACTIVE_TASK.json"
COMPANION = "docs/agent-tasks/ACTIVE_TASK.md"
LATEST = "LATEST"
CAPITALISED_PROGRAMS = {"MSBuild", "R", "Rscript", "Xvfb"}


class Mode(StrEnum):
    IMPLEMENT = "IMPLEMENT"
    TEST_ONLY = "TEST_ONLY"
    REVIEW_ONLY = "REVIEW_ONLY"


class LegacyTask(Table):
    # A field comes after those that its rule reads, so that one pass finds every problem.
    id: Entry
    mode: Mode
    source_branch: Entry
    source_commit: Entry
    objective: Entry
    context: StrictStr
    result_contract: ResultPath
    metadata: dict[str, Any] = Field(default_factory=dict)
    allowed_changes: WrittenScopes
    forbidden_changes: Annotated[Entries, NotEmpty]
    validation: Annotated[Entries, NotEmpty]
    acceptance_criteria: Annotated[Entries, NotEmpty]
    completion_commit_contract: WrittenScopes
    delete_active_task_on_completion: StrictBool

    required_capabilities: Annotated[Texts | None, NotNull] = None
    delegated_scope: Annotated[DelegatedScope | None, NotNull] = None
    authorization: Annotated[Authorization | None, NotNull] = None
    budget: Budget = Field(default_factory=Budget)

    @field_validator("metadata")
    @classmethod
    def _is_flat(cls, metadata: dict[str, Any]) -> dict[str, Any]:
        if nested := [key for key, value in metadata.items() if isinstance(value, dict | list)]:
            raise ValueError(f"nests {nested[0]!r}; give it text, a number, true, false or null")
        return metadata

    @field_validator("allowed_changes", "completion_commit_contract")
    @classmethod
    def _fits_the_task(cls, scopes: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        commits = info.field_name == "completion_commit_contract"
        if problems := list(_scope_problems(scopes, info.data, commits=commits)):
            raise ValueError(f"\n{info.field_name} ".join(problems))
        return scopes

    @field_validator("delete_active_task_on_completion")
    @classmethod
    def _is_true(cls, deletes: bool) -> bool:
        if not deletes:
            raise ValueError("must be true")
        return deletes

    @model_validator(mode="after")
    def _delegates_no_more_than_it_has(self) -> Self:
        if part := self.delegated_scope:
            part.check_within(
                self.capabilities, slashed(self.allowed_changes), self.forbidden_changes
            )
        return self

    @property
    def capabilities(self) -> tuple[str, ...]:
        """The capabilities that the task names, or else the least that its mode needs."""
        if self.required_capabilities is not None:
            return self.required_capabilities
        if self.delegated_scope:
            return self.delegated_scope.required_capabilities
        tests = () if self.mode is Mode.REVIEW_ONLY else ("local.test",)
        return ("reasoning", "local.shell", *tests)

    @property
    def result_path(self) -> str:
        return self.result_contract.replace("\\", "/")

    @property
    def boundary(self) -> Boundary:
        """The paths that the work may change. The result and task files are checked separately."""
        allowed = Boundary(forbidden=self.forbidden_changes).narrowed(slashed(self.allowed_changes))
        return allowed.narrowed(slashed(self.completion_commit_contract))

    @property
    def prose(self) -> tuple[str, ...]:
        """The entries of `validation` that are sentences, not commands."""
        return tuple(filter(is_prose, self.validation))

    @property
    def resumed_from(self) -> str | None:
        path = self.metadata.get("resumed_from")
        return path.replace("\\", "/") if isinstance(path, str) else None

    @property
    def attempt(self) -> int:
        return attempt_of(self.metadata.get("attempt"))

    def result_of_attempt(self, number: int) -> str:
        return f"{RESULTS_FOLDER}{self.id}-attempt-{number}-result.json"

    def warnings(self) -> Iterator[str]:
        """Yield the likely mistakes that 1.9 accepts."""
        if not self.objective.strip():
            yield "objective is blank"
        for scope in self.allowed_changes:
            if scope in self.forbidden_changes:
                yield f"{scope!r} is both allowed and forbidden, so it may not change"


def attempt_of(written: object) -> int:
    """Read `metadata.attempt`. Anything but a whole number counts as 1."""
    match written:
        case bool():
            return 1
        case int():
            return written
        case float() if written.is_integer():
            return int(written)
    return 1


def is_prose(entry: str) -> bool:
    """Whether an entry of `validation` begins or ends like a sentence, and so is no command.

    A doubtful entry counts as a command, which fails visibly instead of skipping a check.
    """
    first = next(iter(entry.split()), "").rstrip(",:")
    if first in CAPITALISED_PROGRAMS:
        return False
    opens = not first[:1].islower() and (first.isalpha() or not first[:1].isascii())
    return opens or bool(re.search(r"[^\W\d_][.。]\s*\Z", entry))


def _scope_problems(
    scopes: tuple[str, ...], known: dict[str, Any], *, commits: bool
) -> Iterator[str]:
    needed = [known["result_contract"]] if "result_contract" in known else []
    if commits:
        needed.append(ACTIVE_TASK)
    if commits and known.get("metadata", {}).get("companion") is True:
        needed.append(COMPANION)
    for path in needed:
        if path not in scopes:
            yield f"lacks {path!r}; add it, spelled just so"
    if (mode := known.get("mode", Mode.IMPLEMENT)) is Mode.IMPLEMENT:
        return
    own = (ACTIVE_TASK, COMPANION) if commits else ()
    for scope in slashed(scopes):
        if not (scope.startswith(RESULTS_FOLDER) or scope in own):
            yield f"has {scope!r}, but a {mode} task writes only in {RESULTS_FOLDER}"

"""The Task Contract that Relay runs: a vNext one, or a 1.9 one with derived vNext fields."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)

from relay.contracts.authorization import Authorization, Flag, capability_gap
from relay.contracts.config import Budget
from relay.contracts.delegation import DelegatedScope
from relay.contracts.legacy_task import LegacyTask, attempt_of, is_prose
from relay.contracts.scopes import RESULTS_FOLDER, Scopes, slashed
from relay.contracts.values import Command, NotEmpty, String, Text, Texts, Value

VNEXT_FIELDS = {"required_capabilities", "delegated_scope", "authorization"}
LEGACY_FIELDS = {"mode", "source_branch", "source_commit", "completion_commit_contract"}


def _result_path(path: str) -> str:
    if (
        not path.startswith(RESULTS_FOLDER)
        or re.search(r"[\\*?\[\]{}]", path)
        or {"", ".", ".."} & set(path.split("/"))
    ):
        raise ValueError(
            f"must be a plain path in {RESULTS_FOLDER}, such as {RESULTS_FOLDER}a.json"
        )
    return path


class Contract(Value):
    """The fields that make a vNext contract valid. Others are not examined."""

    id: Text
    objective: Text
    allowed_changes: Scopes
    forbidden_changes: Annotated[Texts, NotEmpty]
    result_contract: Annotated[Text, AfterValidator(_result_path)] | None = None
    required_capabilities: Texts
    delegated_scope: DelegatedScope
    authorization: Authorization

    @model_validator(mode="after")
    def _delegates_no_more_than_it_has(self) -> Self:
        if self._delegation_is_written():
            self.delegated_scope.check_within(
                self.required_capabilities, self.allowed_changes, self.forbidden_changes
            )
        return self

    def _delegation_is_written(self) -> bool:
        return True


class Metadata(Value):
    command: Command | None = None
    executor: String | None = None
    attempt: Annotated[int, BeforeValidator(attempt_of)] = 1


class Delegation(DelegatedScope):
    validation: tuple[Command, ...] = ()


class Task(Contract):
    """A contract, with the further fields that Relay needs well formed to run it."""

    delegated_scope: Delegation
    context: String = ""
    validation: tuple[Command, ...] = ()
    acceptance_criteria: tuple[Text, ...] = ()
    prove: StrictBool = False
    budget: Budget = Field(default_factory=Budget)
    metadata: Metadata = Field(default_factory=Metadata)
    legacy: LegacyTask | None = Field(default=None, exclude=True)
    """The contract as 1.9 reads it, if it is valid there."""

    @model_validator(mode="before")
    @classmethod
    def _of_either_generation(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        legacy = _as_legacy(document)
        return {**(_derived(document, legacy) if legacy else document), "legacy": legacy}

    def _delegation_is_written(self) -> bool:
        """Whether `delegated_scope` was written, not derived from a 1.9 task.

        A derived one is not checked, since 1.9 may forbid a part of what it allows.
        """
        return self.legacy is None or self.legacy.delegated_scope is not None


def _as_legacy(document: dict[str, Any]) -> LegacyTask | None:
    """Parse the document as a 1.9 task, or return None if it is not one.

    A complete vNext contract may have invalid 1.9 fields, since vNext does not check them.
    """
    if LEGACY_FIELDS.isdisjoint(document):
        return None
    try:
        return LegacyTask.model_validate(document)
    except ValidationError:
        if VNEXT_FIELDS.issubset(document):
            return None
        raise


def _derived(document: dict[str, Any], legacy: LegacyTask) -> dict[str, Any]:
    """Add the vNext fields to a 1.9 task: all of it is delegated, with only `shell` permitted.

    Sentences in `validation` become acceptance criteria.
    """
    allowed = slashed(legacy.allowed_changes)
    return {
        "required_capabilities": legacy.capabilities,
        "authorization": Authorization.of({Flag.SHELL}),
        "delegated_scope": {
            "objective": legacy.objective,
            "required_capabilities": capability_gap(legacy.capabilities) or ["reasoning"],
            "allowed_changes": allowed,
            "forbidden_changes": legacy.forbidden_changes,
            "return": ["what you did and found"],
        },
        **document,
        "allowed_changes": allowed,
        "result_contract": legacy.result_path,
        "validation": [entry for entry in legacy.validation if not is_prose(entry)],
        "acceptance_criteria": [*legacy.acceptance_criteria, *legacy.prose],
    }

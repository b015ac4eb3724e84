"""The vNext Task Contract."""

import re
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from relay.contracts.authorization import Authorization
from relay.contracts.config import Budget
from relay.contracts.scopes import Scopes, contains
from relay.contracts.values import Command, NotEmpty, String, Text, Texts, Value

RESULTS_FOLDER = "docs/agent-results/"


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


class DelegatedScope(Value):
    """The part of a task that an executor is given."""

    objective: Text
    required_capabilities: Annotated[Texts, NotEmpty]
    allowed_changes: Scopes
    forbidden_changes: Annotated[Texts, NotEmpty]
    returns: Annotated[Texts, NotEmpty] = Field(alias="return")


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
        if problems := list(self._excesses()):
            raise ValueError("\n".join(f"delegated_scope.{problem}" for problem in problems))
        return self

    def _excesses(self) -> Iterator[str]:
        part = self.delegated_scope
        for capability in part.required_capabilities:
            if capability not in self.required_capabilities:
                yield f"required_capabilities has {capability!r}; add it to the task's own"
        for scope in part.allowed_changes:
            if not any(contains(outer, scope) for outer in self.allowed_changes):
                yield f"allowed_changes has {scope!r}, which is beyond the task's own; narrow it"
            for entry in part.forbidden_changes:
                if contains(scope, entry) or contains(entry, scope):
                    yield f"allowed_changes has {scope!r}, which overlaps {entry!r}; narrow it"
        for entry in self.forbidden_changes:
            if not any(contains(outer, entry) for outer in part.forbidden_changes):
                yield f"forbidden_changes lacks the task's {entry!r}; add it"


class Metadata(Value):
    command: Command | None = None
    executor: String | None = None
    attempt: object = 1

    @property
    def resubmitted(self) -> bool:
        return isinstance(self.attempt, int | float) and self.attempt > 1


class Delegation(DelegatedScope):
    validation: tuple[Command, ...] = ()


class Task(Contract):
    """A contract, with the further fields that Relay needs well formed to run it."""

    delegated_scope: Delegation
    context: String = ""
    validation: tuple[Command, ...] = ()
    acceptance_criteria: tuple[Text, ...] = ()
    budget: Budget = Field(default_factory=Budget)
    metadata: Metadata = Field(default_factory=Metadata)

"""The part of a task that an executor is given, and the check that it stays within the task."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field

from relay.contracts.scopes import EVERYTHING, Scopes, contains
from relay.contracts.values import NotEmpty, Text, Texts, Value


class DelegatedScope(Value):
    objective: Text
    required_capabilities: Annotated[Texts, NotEmpty]
    allowed_changes: Scopes
    forbidden_changes: Annotated[Texts, NotEmpty]
    returns: Annotated[Texts, NotEmpty] = Field(alias="return")

    def check_within(
        self, capabilities: Sequence[str], allowed: Sequence[str], forbidden: Sequence[str]
    ) -> None:
        if problems := list(self._excesses(capabilities, allowed, forbidden)):
            raise ValueError("\n".join(f"delegated_scope.{problem}" for problem in problems))

    def _excesses(
        self, capabilities: Sequence[str], allowed: Sequence[str], forbidden: Sequence[str]
    ) -> Iterator[str]:
        for capability in self.required_capabilities:
            if capability not in capabilities:
                yield f"required_capabilities has {capability!r}; add it to the task's own"
        for scope in self.allowed_changes:
            if not any(outer == EVERYTHING or contains(outer, scope) for outer in allowed):
                yield f"allowed_changes has {scope!r}, which is beyond the task's own; narrow it"
            for entry in self.forbidden_changes:
                if contains(scope, entry) or contains(entry, scope):
                    yield f"allowed_changes has {scope!r}, which overlaps {entry!r}; narrow it"
        for entry in forbidden:
            if not any(contains(outer, entry) for outer in self.forbidden_changes):
                yield f"forbidden_changes lacks the task's {entry!r}; add it"

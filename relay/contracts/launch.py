"""A task that a trigger starts later."""

import base64
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from relay.contracts.repository import Access
from relay.contracts.spec import Folder, Options
from relay.contracts.values import Text, Value, clip

Exact = Annotated[
    bytes,
    BeforeValidator(lambda data: base64.b64decode(data) if isinstance(data, str) else data),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), when_used="json"),
]


class TaskFile(Value):
    """A contract's bytes, as they were when it was read."""

    name: str
    data: Exact


class Placement(Value):
    """Where and how a trigger runs a task."""

    options: Options = Options()
    place: Folder | str
    """A folder on one machine, or the name of a registered workspace."""
    person: str | None = None
    """Who set the trigger up, and whose its workflows are. The first release recorded nobody."""
    decider: str | None = None
    decision_model: str | None = None
    """This and `decider` are as given when the trigger was added.

    None uses the worker's setting.
    """
    github: Access | None = None
    """For `--deliver pr`, the repository as it was found when the trigger was added."""

    @property
    def workspace(self) -> str:
        return self.place if isinstance(self.place, str) else self.place.root

    def with_task(self, task: TaskFile | str) -> "Launch":
        return Launch(**dict(self), task=task)


class Launch(Placement):
    task: TaskFile | Text
    """A contract, or an objective."""

    @property
    def title(self) -> str:
        return self.task.name if isinstance(self.task, TaskFile) else clip(self.task, 200)

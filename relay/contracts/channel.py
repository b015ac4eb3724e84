"""Notification channels, and the notices that are sent to them."""

from typing import Any, Literal

from relay.base.names import Name
from relay.contracts.proof import FailingTest, Grade
from relay.contracts.schedule import Clock
from relay.contracts.values import Stored, Value

NOTICE, DIGEST = "notice", "digest"
Occasion = Literal["attention", "completed", "failed", "cancelled"]


class Channel(Stored):
    type: Literal["console", "file", "url", "url_env"]
    target: str = ""
    """A file, an Apprise URL, or the name of the variable that holds one."""
    queue: str
    occasions: tuple[Occasion, ...]
    digest: Clock | None = None
    person: Name | None = None
    project: Name | None = None

    def covers(self, person: str | None, project: str | None) -> bool:
        """What belongs to no person or no project, such as a broken channel, concerns all."""
        return (not person or self.person in (None, person)) and (
            not project or self.project in (None, project)
        )


class News(Stored):
    """The input of the system job that sends a notice. `about` is an Attention or workflow id."""

    occasion: Occasion
    about: str


class Notice(Value):
    id: str
    """Stays the same if a crash makes Relay send the notice again."""
    occasion: Occasion | Literal["test", "digest"]
    workflow_run_id: str | None
    title: str
    message: str
    next: tuple[str, ...]
    timestamp: str
    project: str | None = None
    person: str | None = None
    grade: Grade | None = None
    files: tuple[str, ...] = ()
    """The first few of `file_count`."""
    file_count: int = 0
    failures: tuple[FailingTest, ...] = ()
    """The first few of `failure_count`. A hidden test has only a number."""
    failure_count: int = 0
    link: str | None = None
    pull_request: str | None = None
    digest: dict[str, Any] | None = None

"""Notification channels, and the notices that are sent to them."""

from typing import Literal

from relay.contracts.values import Stored, Value

NOTICE = "notice"
Occasion = Literal["attention", "completed", "failed", "cancelled"]


class Channel(Stored):
    type: Literal["console", "file", "url", "url_env"]
    target: str = ""
    """A file, an Apprise URL, or the name of the variable that holds one."""
    queue: str
    occasions: tuple[Occasion, ...]


class News(Stored):
    """The input of the system job that sends a notice. `about` is an Attention or workflow id."""

    occasion: Occasion
    about: str


class Notice(Value):
    id: str
    """Stays the same if a crash makes Relay send the notice again."""
    occasion: Occasion | Literal["test"]
    workflow_run_id: str | None
    title: str
    message: str
    next: tuple[str, ...]
    timestamp: str

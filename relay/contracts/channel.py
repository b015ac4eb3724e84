"""Where notices go, and what one says."""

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
    """What a notice's system job is given. `about` is an Attention's id or a workflow's."""

    occasion: Occasion
    about: str


class Notice(Value):
    id: str
    """The same when a crash makes Relay send it again."""
    occasion: Occasion | Literal["test"]
    workflow_run_id: str | None
    title: str
    message: str
    next: tuple[str, ...]
    timestamp: str

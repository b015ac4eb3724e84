"""What a source's poll remembers, and what keeps a source from working."""

from datetime import datetime

from pydantic import Field
from sqlalchemy import Connection

from relay.contracts.sources import GitHubSource
from relay.contracts.values import Stored, Value
from relay.store import formats
from relay.triggers import store as trigger_store
from relay.triggers.github.token_state import token_problem


class PullState(Value):
    head: str
    base: str
    draft: bool


class Cursor(Value):
    """How far one list has been read. Times are in seconds since 1970."""

    started: int
    """When it was first read. What it held then is no news."""
    seen: dict[str, int] = Field(default_factory=dict)
    """The entries near its newest end, each with the time by which the list is sorted."""
    pulls: dict[int, PullState] = Field(default_factory=dict)
    """Of the list of pull requests, all that are open."""


class Trouble(Value):
    since: datetime
    reason: str


class Progress(Stored):
    cursors: dict[str, Cursor] = Field(default_factory=dict)
    trouble: Trouble | None = None


def problem(connection: Connection, owner: str, source: GitHubSource) -> str | None:
    """Why the source with the system job `owner` gets nothing from GitHub's API just now."""
    if source.access and (refused := token_problem(connection, source.access)):
        return refused
    job = trigger_store.load(connection, owner)
    trouble = formats.load(Progress, job.state.notes, owner).trouble
    return f"{job.spec.title}: {trouble.reason}" if trouble and source.poll else None

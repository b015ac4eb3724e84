"""What is known of a followed pull request: from GitHub, from its workflows, and from the notes."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from relay.contracts.amendment import Feedback
from relay.contracts.cost import Cost
from relay.contracts.github import CiRun
from relay.contracts.values import Stored, Value
from relay.workflows.state import Status
from relay.workflows.store import Workflow


class Phase(StrEnum):
    OPEN = "open"
    MERGED = "merged"
    CLOSED = "closed"
    DELETED = "deleted"
    """Its branch is gone, which also closes it."""


Result = Literal["pending", "failed", "other"]
Told = Literal["waiting", "ended", "late"]


class Progress(Value):
    number: int | None = None
    phase: Phase = Phase.OPEN
    stopped_by: str | None = None
    workflows: tuple[str, ...] = ()
    """The task and its amendments, which retention keeps."""
    handled: tuple[str, ...] = ()
    """The keys of what an amendment has answered, or what needs no answer."""
    told: dict[str, Told] = Field(default_factory=dict)
    """What the pull request was last told of each amendment."""
    withdrawn: tuple[str, ...] = ()
    """The amendments that Relay cancelled. What they were to answer is still open."""
    told_spent: str | None = None
    """The task of which the pull request was told that its budget is spent."""

    def with_handled(self, keys: tuple[str, ...]) -> "Progress":
        return self.but(handled=tuple(dict.fromkeys((*self.handled, *keys))))


class Notes(Stored):
    """This package's part of the job's notes."""

    following: Progress = Progress()


@dataclass(frozen=True)
class Request:
    """A review with all of its line comments, or a comment that mentions Relay."""

    key: str
    author: str
    text: str


@dataclass(frozen=True)
class Check:
    """The newest result of an Actions run, of another provider's check run, or of a status."""

    name: str
    result: Result
    at: datetime | None = None
    details: str = ""
    run: CiRun | None = None
    """An Actions run, whose logs can be read."""


@dataclass(frozen=True)
class Seen:
    """What GitHub says now."""

    phase: Phase
    head: str
    changed_at: datetime
    """When the pull request was closed, or else last updated."""
    requests: tuple[Request, ...] = ()
    checks: tuple[Check, ...] = ()
    """Those of `head`."""
    ignored: tuple[str, ...] = ()
    """The keys of new requests by accounts without write access."""


@dataclass(frozen=True)
class Run:
    """The task, or one of its amendments."""

    id: str
    status: Status
    changed_at: datetime
    feedback: Feedback | None = None
    """None unless Relay started it by itself."""
    asks_person: bool = False
    extends_branch: bool = False
    has_work: bool = False
    parent: str | None = None
    unproposed: str | None = None
    """The commit that it pushed, if that was never seen in the pull request."""
    tokens: int = 0
    cost: Cost = field(default_factory=Cost)

    @classmethod
    def of(cls, workflow: Workflow) -> "Run":
        spec, state = workflow.spec, workflow.state
        pushed = state.delivered.commit if state.delivered and state.delivered.pushed else None
        return cls(
            id=spec.run_id,
            status=state.status,
            changed_at=workflow.updated_at,
            feedback=spec.feedback,
            asks_person=state.attention is not None,
            extends_branch=spec.origin.extends_branch,
            has_work=bool(state.work and state.work.changed),
            parent=spec.origin.commit,
            unproposed=None if workflow.pull_request else pushed,
            tokens=state.tokens,
            cost=state.cost,
        )

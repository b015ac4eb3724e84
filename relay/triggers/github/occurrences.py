"""Tells whether a webhook and a poll tell of the same event. They share no id."""

import hashlib
from datetime import datetime, timedelta

from relay.contracts.github import Hook, Pull
from relay.contracts.values import Value

PULL_ACTIONS = (
    "opened",
    "reopened",
    "synchronize",
    "ready_for_review",
    "converted_to_draft",
    "closed",
)
ISSUE_ACTIONS = ("opened", "labeled", "unlabeled", "closed", "reopened")


class Occurrence(Value):
    """A thing on GitHub, and the state that an event left it in."""

    thing: str
    state: str = ""
    at: datetime | None = None
    slack: timedelta | None = None
    """How far the two ways may differ in `at`. Without it, the state alone decides."""

    def follows(self, earlier: "Occurrence") -> bool:
        """Whether this is news after `earlier`, of the same thing: no repeat, and not older."""
        later_by = self.at - earlier.at if self.at and earlier.at else timedelta()
        if self.state == earlier.state:
            return self.slack is not None and later_by > self.slack
        return later_by >= timedelta()


def of(hook: Hook) -> Occurrence | None:
    """None for an event that no poll finds."""
    if not (hook.repository and (found := _in_repository(hook))):
        return None
    return found.but(thing=f"{found.thing}-of-{hook.repository.id}")


def _in_repository(hook: Hook) -> Occurrence | None:
    if hook.run and hook.ci_failed:
        return Occurrence(thing=f"run-{hook.run.id}-{hook.run.run_attempt}")
    if hook.post:
        return Occurrence(thing=f"{hook.event}-{hook.post.id}")
    if (pull := hook.pull) and (hook.action in PULL_ACTIONS or hook.retargeted):
        return Occurrence(thing=f"pull-{pull.number}", state=_state(pull), at=pull.updated_at)
    if hook.event == "issues" and hook.issue and hook.action in ISSUE_ACTIONS:
        label = f"-label-{_digest(hook.label.name.lower())}" if hook.label else ""
        return Occurrence(
            thing=f"issue-{hook.issue.number}{label}",
            state=str(hook.action),
            at=hook.issue.updated_at,
            slack=timedelta(minutes=1),
        )
    return None


def _state(pull: Pull) -> str:
    return _digest(f"{pull.state} {pull.draft} {pull.head.sha} {pull.base.ref}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]

"""An entry of the inbox, with the commands that deal with it."""

import shlex
from typing import Any, Literal

from relay.contracts.proof import Proof
from relay.contracts.values import Value, clip
from relay.engine.views import Document
from relay.store.redaction import Redactor
from relay.workflows.listing import Summary
from relay.workspace import merged

EntryKind = Literal[
    "attention", "paused", "review", "trigger", "ready", "landed", "failed", "done", "running"
]
MESSAGE_CHARACTERS = 2000
COMMANDS = {
    "paused": ("relay workflow resume {}", "relay workflow cancel {}"),
    "ready": ("relay apply {}", "relay diff {}", "relay dismiss {}"),
    "landed": ("relay dismiss {}", "relay diff {}", "relay undo {}"),
    "failed": ("relay logs {}", "relay dismiss {}"),
    "done": ("relay watch {}", "relay dismiss {}"),
    "running": ("relay watch {} --follow",),
    "review": ("relay conversation show {}", "relay dismiss {}"),
}


class Entry(Value):
    kind: EntryKind
    id: str
    """That of a workflow, a review run or a system job such as `schedule:nightly`."""
    title: str
    message: str = ""
    """What is asked, why it ended, or what it waits for."""
    project: str | None = None
    person: str | None = None
    since: str
    workflow: Summary | None = None
    proof: Proof | None = None
    """That of the newest work."""
    attention: dict[str, Any] | None = None
    waiting_for: dict[str, Any] | None = None
    """For what is running, the slot, machine or other workflow that it lacks."""
    commands: tuple[str, ...]
    dismissible: bool = False

    @property
    def next_steps(self) -> tuple[str, ...]:
        """Every answer to a question, and otherwise the usual command."""
        return self.commands if self.kind in ("attention", "review") else self.commands[:1]


class Section(Value):
    total: int
    """How many match, which may be more than are listed."""
    entries: tuple[Entry, ...]


def of_workflow(kind: EntryKind, workflow: Summary, reason: str, proof: Proof | None) -> Entry:
    steps = commands(kind, workflow.run_id)
    if kind == "ready" and workflow.pull_request:
        steps = (shlex.join(["gh", "pr", "view", "--web", workflow.pull_request]), *steps[1:])
    elif kind == "ready" and workflow.commit and workflow.workspace:
        steps = (merged.command(workflow.workspace, workflow.commit), *steps[1:])
    wait = workflow.waiting_for if kind == "running" else None
    return Entry(
        kind=kind,
        id=workflow.run_id,
        title=workflow.objective,
        message=wait["text"] if wait else reason if workflow.state.final else "",
        project=workflow.project,
        person=workflow.person,
        since=workflow.created_at if kind == "running" else workflow.updated_at,
        workflow=workflow,
        proof=proof,
        waiting_for=wait,
        commands=steps,
        dismissible=workflow.state.final,
    )


def asking(attention: Document) -> dict[str, Any]:
    """The fields that an open Attention gives its entry."""
    return {
        "message": attention["message"],
        "since": attention["created_at"],
        "attention": attention,
        "commands": tuple(attention["next"]),
    }


def commands(kind: EntryKind, subject_id: str) -> tuple[str, ...]:
    return tuple(command.format(subject_id) for command in COMMANDS.get(kind, ()))


def message(redactor: Redactor, text: str | None) -> str:
    return clip(redactor.text(text or ""), MESSAGE_CHARACTERS)

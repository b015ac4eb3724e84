"""The inbox: what needs a person, what is ready to merge, what has finished and what is running."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from relay.contracts.proof import Grade, Proof
from relay.contracts.values import Value, clip, timestamp
from relay.contracts.wait import Reason
from relay.engine import views as engine_views
from relay.engine.steps import Engine
from relay.engine.views import Document
from relay.store.redaction import Redactor
from relay.store.registry import Kind
from relay.store.tables import attention, conversations, errands, runs, workflows
from relay.triggers import views as trigger_views
from relay.triggers.machine import system_job_id
from relay.workflows import clearing, listing, waits
from relay.workflows.columns import Finish, folded
from relay.workflows.listing import Filter, Summary
from relay.workflows.state import Status

EntryKind = Literal[
    "attention", "paused", "review", "trigger", "ready", "landed", "failed", "done", "running"
]
BEST_FIRST = (Grade.PROVEN, Grade.UNPROVEN, None, Grade.ALTERED)
LACKS_A_WORKER = (Reason.CONTROL_WORKER, Reason.MACHINE, Reason.STALLED)
MESSAGE_CHARACTERS = 2000
COMMANDS = {
    "paused": ("relay workflow resume {}", "relay workflow cancel {}"),
    "patch": ("relay apply {}", "relay diff {}", "relay dismiss {}"),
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


class Section(Value):
    total: int
    """How many match, which may be more than are listed."""
    entries: tuple[Entry, ...]


class Inbox(Value):
    needs_you: Section
    """Longest waiting first."""
    ready: Section
    """Best grade first, and oldest first within a grade."""
    ready_by_grade: dict[str, int]
    finished: Section
    """What failed, landed or changed nothing while nobody watched. Failures first."""
    running: Section

    @property
    def total(self) -> int:
        return self.needs_you.total + self.ready.total + self.finished.total + self.running.total


def read(engine: Engine, wanted: Filter, limit: int) -> Inbox:
    """Return the inbox, with at most `limit` entries in each section. It is redacted."""
    clearing.notice_branches(engine)
    with engine.database.autocommit() as connection:
        reader = Reader(connection, engine.redactor, wanted, limit)
        return Inbox(
            needs_you=reader.needs_you(),
            ready=reader.ready(),
            ready_by_grade=reader.ready_by_grade(),
            finished=reader.finished(),
            running=reader.running(engine.settings.lease_seconds),
        )


@dataclass(frozen=True)
class Reader:
    """Each query starts from an index of what is open, so history costs nothing."""

    connection: Connection
    redactor: Redactor
    wanted: Filter
    limit: int

    def needs_you(self) -> Section:
        others = [*self._system_jobs(), *self._reviews()]
        sections = [
            self._asking(),
            self._paused(),
            *(Section(total=1, entries=(each,)) for each in others if self._matches(each)),
        ]
        entries = sorted((e for s in sections for e in s.entries), key=lambda entry: entry.since)
        return Section(total=sum(s.total for s in sections), entries=tuple(entries[: self.limit]))

    def ready(self) -> Section:
        table = workflows.c
        rank = case(*((table.grade == grade, place) for place, grade in enumerate(BEST_FIRST)))
        return self._workflows(clearing.holds(Finish.READY), table.inbox, rank, table.updated_at)

    def ready_by_grade(self) -> dict[str, int]:
        query = select(workflows.c.grade, func.count()).group_by(workflows.c.grade)
        ready = query.where(clearing.holds(Finish.READY), self.wanted.condition())
        counts = dict(self.connection.execute(ready).all())
        return {grade or "none": counts[grade] for grade in BEST_FIRST if grade in counts}

    def finished(self) -> Section:
        table = workflows.c
        order = (table.inbox != Finish.FAILED, table.updated_at.desc())
        return self._workflows(clearing.holds(*clearing.FINISHED), table.inbox, *order)

    def ended(self, kind: EntryKind, condition: ColumnElement[bool]) -> Section:
        """For the digest, which also tells of what has left the inbox. Oldest first."""
        return self._workflows(condition, kind, workflows.c.updated_at)

    def running(self, lease_seconds: float) -> Section:
        is_working = workflows.c.status.in_(listing.STATES["working"])
        section = self._workflows(is_working, "running", workflows.c.created_at)
        found = waits.of(self.connection, [entry.id for entry in section.entries], lease_seconds)
        shown = {run_id: self.redactor.json(wait.document()) for run_id, wait in found.items()}
        entries = (
            entry.but(waiting_for=wait, message=wait["text"])
            if (wait := shown.get(entry.id))
            else entry
            for entry in section.entries
        )
        return section.but(entries=tuple(entries))

    def _paused(self) -> Section:
        """A node that was paused with its graph is not listed beside it."""
        table, parent = workflows.c, workflows.alias("parent")
        follows = exists().where(parent.c.run_id == table.parent, parent.c.status == Status.PAUSED)
        asks = exists().where(attention.c.run_id == table.run_id, attention.c.resolved_at.is_(None))
        is_paused = (table.status == Status.PAUSED) & ~follows & ~asks
        with_nodes = replace(self, wanted=replace(self.wanted, children=True))
        return with_nodes._workflows(is_paused, "paused", table.updated_at)

    def _workflows(
        self,
        condition: ColumnElement[bool],
        kind: ColumnElement[str] | str,
        *order: ColumnElement[Any],
    ) -> Section:
        table = workflows.c
        query = select(table.run_id, func.concat(kind).label("kind"), func.count().over())
        query = query.where(condition, self.wanted.condition()).order_by(*order, table.run_id)
        rows = self.connection.execute(query.limit(self.limit)).all()
        entries = self._entries({row.run_id: row.kind for row in rows}).values()
        return Section(total=rows[0][-1] if rows else 0, entries=tuple(entries))

    def _asking(self) -> Section:
        """The open Attention of workflows, nodes among them."""
        table = attention.c
        query = (
            select(table.attention_id, func.count().over())
            .join(workflows, workflows.c.run_id == table.run_id)
            .where(table.resolved_at.is_(None), replace(self.wanted, children=True).condition())
        )
        rows = self.connection.execute(query.order_by(table.created_at).limit(self.limit)).all()
        asked = self._attention(table.attention_id.in_([row.attention_id for row in rows]))
        found = self._entries({each["workflow_run_id"]: "attention" for each in asked})
        entries = (found[each["workflow_run_id"]].but(**_asked(each)) for each in asked)
        return Section(total=rows[0][-1] if rows else 0, entries=tuple(entries))

    def _entries(self, kinds: Mapping[str, EntryKind]) -> dict[str, Entry]:
        """The entries of these workflows, in the same order."""
        if not kinds:
            return {}
        table, found = workflows.c, listing.summaries(self.connection, self.redactor, kinds)
        query = select(table.run_id, table.state["ending"]["reason"].astext, listing.PROOF)
        entries = {
            run_id: _entry(kinds[run_id], found[run_id], self._message(reason)).but(
                proof=_proof(self.redactor.json(proof))
            )
            for run_id, reason, proof in self.connection.execute(
                query.where(table.run_id.in_(kinds))
            )
        }
        return {run_id: entries[run_id] for run_id in kinds}

    def _system_jobs(self) -> Iterator[Entry]:
        """Those that ask for a person, and the schedules and sources that cannot run."""
        triggers = {
            system_job_id(kind, each[f"{kind}_id"]): self.redactor.json(each)
            for kind in (Kind.SCHEDULE, Kind.SOURCE)
            for each in trigger_views.documents(self.connection, kind)
        }
        of_system_job = exists().where(errands.c.id == attention.c.run_id)
        for each in self._attention(attention.c.resolved_at.is_(None) & of_system_job):
            owner = each["workflow_run_id"]
            entry = {"id": owner, "title": owner, **_whose(triggers.pop(owner, {}))}
            yield Entry(kind="attention", **entry, **_asked(each))
        for owner, each in triggers.items():
            if problem := _problem(owner, each):
                yield Entry(
                    kind="trigger",
                    id=owner,
                    title=owner,
                    message=problem,
                    since=each["next_run_at"] if each.get("overdue") else each["updated_at"],
                    waiting_for=each.get("waiting_for"),
                    commands=(f"relay {owner.partition(':')[0]} list",),
                    **_whose(each),
                )

    def _reviews(self) -> Iterator[Entry]:
        """A gate's review is not among them, since its workflow asks."""
        query = (
            select(
                runs.c.id,
                runs.c.updated_at,
                runs.c.progress["trouble"]["message"].astext.label("message"),
                conversations.c.terms,
            )
            .join(conversations, conversations.c.id == runs.c.conversation_id)
            .where(clearing.WAITING_REVIEW)
        )
        for row in self.connection.execute(query):
            yield Entry(
                kind="review",
                id=row.id,
                title=f"A request to {row.terms.get('transport')}",
                message=self._message(row.message),
                since=timestamp(row.updated_at),
                commands=_commands("review", row.id),
                dismissible=True,
                **_whose(row.terms),
            )

    def _attention(self, condition: ColumnElement[bool]) -> Sequence[Document]:
        found: list[Document] = self.redactor.json(
            engine_views.attention(self.connection, condition)
        )
        return found

    def _message(self, text: str | None) -> str:
        return clip(self.redactor.text(text or ""), MESSAGE_CHARACTERS)

    def _matches(self, entry: Entry) -> bool:
        """For what is no workflow. It counts as waiting, and shows wherever it may belong."""
        wanted, text = self.wanted, folded(f"{entry.id}\n{entry.title}\n{entry.message}")
        return (
            wanted.folder is None
            and (not entry.project or wanted.project_name in (None, entry.project))
            and (not entry.person or wanted.person in (None, entry.person))
            and (not wanted.states or Status.WAITING_FOR_HUMAN in wanted.states)
            and (not wanted.grades or None in wanted.grades)
            and all(word in text for word in wanted.words)
        )


def _entry(kind: EntryKind, workflow: Summary, message: str) -> Entry:
    run_id, commands = workflow.run_id, _commands(kind, workflow.run_id)
    if kind == "ready":
        commands = _commands("patch", run_id)
        if workflow.commit and workflow.workspace:  # a later run may have moved the branch
            commands = (f"git merge {workflow.commit[:12]}", *commands[1:])
    return Entry(
        kind=kind,
        id=run_id,
        title=workflow.objective,
        message=message if workflow.state.final else "",
        project=workflow.project,
        person=workflow.person,
        since=workflow.created_at if kind == "running" else workflow.updated_at,
        workflow=workflow,
        commands=commands,
        dismissible=workflow.state.final,
    )


def _proof(stored: object) -> Proof | None:
    """None if there is none, or if it cannot be read, which must not hide the other entries."""
    try:
        return Proof.model_validate(stored)
    except ValidationError:
        return None


def _problem(owner: str, trigger: Document) -> str | None:
    """Why a schedule or source cannot run, if that will not pass by itself."""
    if not trigger["enabled"]:
        return None
    if (wait := trigger.get("waiting_for")) and wait["reason"] in LACKS_A_WORKER:
        return str(wait["text"])
    # A source is also held back during a rebase, which is everyday work.
    is_held = owner.startswith(Kind.SOURCE) and trigger["type"]
    return None if is_held else trigger["problem"]


def _commands(name: str, subject_id: str) -> tuple[str, ...]:
    return tuple(command.format(subject_id) for command in COMMANDS.get(name, ()))


def _asked(asked: Document) -> dict[str, Any]:
    return {
        "message": asked["message"],
        "since": asked["created_at"],
        "attention": asked,
        "commands": tuple(asked["next"]),
    }


def _whose(document: Mapping[str, Any]) -> dict[str, Any]:
    return {name: document.get(name) for name in ("project", "person")}

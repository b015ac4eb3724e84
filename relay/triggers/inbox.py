"""The inbox: what needs a person, what is ready to merge, what has finished and what is running."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from relay.contracts.proof import Grade, Proof
from relay.contracts.values import Value
from relay.engine import views as engine_views
from relay.engine.steps import Engine
from relay.store.tables import attention, workflows
from relay.triggers import inbox_entry, inbox_others
from relay.triggers.inbox_entry import Entry, EntryKind, Section
from relay.workflows import clearing, listing
from relay.workflows.columns import Finish
from relay.workflows.listing import Filter
from relay.workflows.state import Status

BEST_FIRST = (Grade.PROVEN, Grade.UNPROVEN, None, Grade.ALTERED)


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

    @property
    def ids(self) -> set[str]:
        sections = (self.needs_you, self.ready, self.finished, self.running)
        return {entry.id for section in sections for entry in section.entries}


def read(engine: Engine, wanted: Filter, limit: int) -> Inbox:
    """Return the inbox, with at most `limit` entries in each section. It is redacted."""
    clearing.notice_branches(engine)
    with engine.database.autocommit() as connection:
        reader = Reader(connection, engine, wanted, limit)
        return Inbox(
            needs_you=reader.needs_you(),
            ready=reader.ready(),
            ready_by_grade=reader.ready_by_grade(),
            finished=reader.finished(),
            running=reader.running(),
        )


@dataclass(frozen=True)
class Reader:
    """Each query starts from an index of what is open, so history costs nothing."""

    connection: Connection
    engine: Engine
    wanted: Filter
    limit: int

    def needs_you(self) -> Section:
        others = inbox_others.read(self.connection, self.engine.redactor, self.wanted)
        sections = [self._asking(), self._paused(), others]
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

    def running(self) -> Section:
        is_working = workflows.c.status.in_(listing.STATES["working"])
        return self._workflows(is_working, "running", workflows.c.created_at)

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
        table, is_wanted = attention.c, replace(self.wanted, children=True).condition()
        if self.wanted.words:  # a graph's objective finds the node that asks
            is_open = workflows.c.status.in_([status for status in Status if not status.final])
            graphs = select(workflows.c.run_id).where(is_open, self.wanted.condition())
            is_wanted |= workflows.c.parent.in_(graphs.correlate(None))
        query = (
            select(table.attention_id, func.count().over())
            .join(workflows, workflows.c.run_id == table.run_id)
            .where(table.resolved_at.is_(None), is_wanted)
        )
        rows = self.connection.execute(query.order_by(table.created_at).limit(self.limit)).all()
        if not rows:
            return Section(total=0, entries=())
        is_listed = table.attention_id.in_([row.attention_id for row in rows])
        asked = self.engine.redactor.json(engine_views.attention(self.connection, is_listed))
        found = self._entries({each["workflow_run_id"]: "attention" for each in asked})
        entries = (found[each["workflow_run_id"]].but(**inbox_entry.asking(each)) for each in asked)
        return Section(total=rows[0][-1], entries=tuple(entries))

    def _entries(self, kinds: Mapping[str, EntryKind]) -> dict[str, Entry]:
        """The entries of these workflows, in the same order."""
        if not kinds:
            return {}
        table, found = workflows.c, listing.summaries(self.connection, self.engine, kinds)
        query = select(table.run_id, table.state["ending"]["reason"].astext, listing.PROOF)
        entries = {
            run_id: inbox_entry.of_workflow(
                kinds[run_id],
                found[run_id],
                inbox_entry.message(self.engine.redactor, reason),
                _proof(self.engine.redactor.json(proof)),
            )
            for run_id, reason, proof in self.connection.execute(
                query.where(table.run_id.in_(kinds))
            )
        }
        return {run_id: entries[run_id] for run_id in kinds}


def _proof(stored: object) -> Proof | None:
    """None if there is none, or if it cannot be read, which must not hide the other entries."""
    try:
        return Proof.model_validate(stored)
    except ValidationError:
        return None

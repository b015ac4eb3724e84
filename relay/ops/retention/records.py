"""Prunes the database, with one short transaction for each workflow, conversation and tree."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    cast,
    delete,
    exists,
    func,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import JSONB, JSONPATH

from relay.contracts.events import CONTROL, TRACE
from relay.contracts.receipt import digest_of
from relay.engine import commits
from relay.engine.commits import Change
from relay.ops.retention.report import PruneReport
from relay.store import events as log
from relay.store.database import Database
from relay.store.database import now as database_time
from relay.store.tables import (
    artifacts,
    conversations,
    errands,
    events,
    owners,
    packs,
    runs,
    trees,
    workflows,
)
from relay.triggers.machine import SystemJobStatus
from relay.workflows.state import Status

PAGE = 200
# A tree is stored a moment before the row that names it. It is not pruned for this long.
GRACE = timedelta(hours=1)
PRUNED = "record.pruned"
NOTICE = {"by": "retention", "text": "its trace and files have been removed"}
ENDED = workflows.c.status.in_([status for status in Status if status.final])
FOLLOWED = select(
    func.jsonb_array_elements_text(errands.c.state["notes"]["following"]["workflows"])
).where(errands.c.state["status"].astext == SystemJobStatus.ACTIVE)


def prune(
    database: Database, age: timedelta, report: PruneReport, *, dry_run: bool = False
) -> None:
    with database.begin() as connection:
        now = database_time(connection)
    pruning = Pruning(database, now - age, now - GRACE, report, dry_run)
    pruning.workflows()
    pruning.conversations()
    pruning.system_jobs()
    pruning.trees()


def trees_named(database: Database, condition: ColumnElement[bool]) -> set[str]:
    """Every tree id in the spec's origin or the state of the workflows that match.

    Also those in the input of an active system job, such as the checks of a pull request.
    """
    both = func.jsonb_build_array(workflows.c.terms["origin"], workflows.c.state)
    path = cast('strict $.** ? (@ like_regex "^[0-9a-f]{40}$")', JSONPATH)
    query = select(func.jsonb_path_query(both, path, type_=JSONB)).select_from(workflows)
    inputs = select(func.jsonb_path_query(errands.c.terms["order"], path, type_=JSONB)).where(
        errands.c.state["status"].astext == SystemJobStatus.ACTIVE
    )
    with database.begin() as connection:
        return set(connection.scalars(query.where(condition).union(inputs)))


@dataclass(frozen=True)
class Pruning:
    database: Database
    cutoff: datetime
    unused_since: datetime
    report: PruneReport
    dry_run: bool

    @property
    def _kept(self) -> ColumnElement[bool]:
        """The condition for workflows that still have their files after this pruning."""
        return ~self._expired & _is_unpruned(workflows.c.run_id)

    @property
    def _expired(self) -> ColumnElement[bool]:
        """A node or a racer keeps its files while its parent, which may use them, is open.

        So do the workflows of a pull request while it is followed, as they may be amended.
        """
        parent = workflows.alias("parent")
        is_needed = exists().where(
            parent.c.run_id == workflows.c.terms["graph_id"].astext,
            parent.c.status.in_([status for status in Status if not status.final]),
        )
        is_followed = workflows.c.run_id.in_(FOLLOWED)
        return ENDED & (workflows.c.updated_at < self.cutoff) & ~is_needed & ~is_followed

    def workflows(self) -> None:
        due = select(workflows.c.run_id).where(self._expired)
        for connection, run_id in self._each(due.where(_is_unpruned(workflows.c.run_id))):
            self._strip(connection, run_id, keep=[])
            if not self.dry_run:  # its patch is gone
                row = workflows.c.run_id == run_id
                connection.execute(update(workflows).where(row).values(inbox=None))
            self.report.workflows += 1

    def conversations(self) -> None:
        """Prune closed conversations, except reviews that a kept workflow's receipt needs."""
        columns = conversations.c
        needed = exists().where(
            runs.c.conversation_id == columns.id,
            runs.c.workflow_id == workflows.c.run_id,
            self._kept,
        )
        due = select(columns.id).where(
            columns.closed_at < self.cutoff, _is_unpruned(columns.id), ~needed
        )
        for connection, conversation_id in self._each(due):
            self._strip(connection, conversation_id, _answers(connection, conversation_id))
            self.report.conversations += 1

    def system_jobs(self) -> None:
        """Delete finished system jobs, and the old events of the unfinished ones."""
        done = errands.c.state["status"].astext == SystemJobStatus.DONE
        due = select(errands.c.id).where(done, errands.c.updated_at < self.cutoff)
        for connection, system_job_id in self._each(due):
            self.report.errands += self._remove(connection, owners, owners.c.id == system_job_id)
        old = (events.c.created_at < self.cutoff) & events.c.owner.in_(
            select(errands.c.id).where(~done)
        )
        with self.database.begin() as connection:
            self.report.trace_events += self._remove(connection, events, old)

    def trees(self) -> None:
        """Delete unneeded trees, children first.

        A tree that is used meanwhile stays, and so do its ancestors.
        """
        child = trees.alias()
        size = select(func.coalesce(func.sum(func.octet_length(packs.c.data)), 0))
        for tree in self._unneeded_trees():
            removal = delete(trees).where(
                trees.c.tree == tree,
                trees.c.used_at < self.unused_since,
                ~exists().where(child.c.parent == tree),
            )
            with self.database.begin() as connection:
                freed = connection.execute(size.where(packs.c.tree == tree)).scalar_one()
                if self.dry_run or connection.execute(removal).rowcount:
                    self.report.trees += 1
                    self.report.database_bytes += freed

    def _unneeded_trees(self) -> Iterator[str]:
        needed = trees_named(self.database, self._kept)
        with self.database.begin() as connection:
            needed |= _reviewed_trees(connection)
            rows = connection.execute(select(trees).order_by(trees.c.depth.desc())).all()
        for row in rows:
            if row.tree in needed or row.used_at >= self.unused_since:
                needed.add(row.parent)
            else:
                yield row.tree

    def _each(self, due: "Select[str]") -> Iterator[tuple[Connection, str]]:
        """Yield each id that `due` selects, locked and checked again in its own transaction."""
        key, last = due.selected_columns[0], ""
        while True:
            with self.database.begin() as connection:
                page = connection.scalars(due.where(key > last).order_by(key).limit(PAGE)).all()
            if not page:
                return
            for last in page:
                with self.database.begin() as connection:
                    connection.execute(
                        select(1).where(owners.c.id == last).with_for_update(key_share=True)
                    )
                    if connection.scalar(due.where(key == last)):
                        yield connection, last

    def _strip(self, connection: Connection, owner: str, keep: list[str]) -> None:
        """Delete an owner's trace events and artifacts, except `keep`, and mark it as pruned."""
        trace = (events.c.owner == owner) & (events.c.lane == TRACE)
        files = (
            (artifacts.c.owner == owner)
            & (artifacts.c.kind != "event_payload")  # part of a control event
            & artifacts.c.sha256.not_in(keep)
        )
        size = select(func.sum(func.octet_length(artifacts.c.data))).where(files)
        self.report.database_bytes += connection.scalar(size) or 0
        self.report.trace_events += self._remove(connection, events, trace)
        self.report.artifacts += self._remove(connection, artifacts, files)
        if not self.dry_run:
            mark = update(owners).where(owners.c.id == owner).values(pruned_at=func.now())
            connection.execute(mark)
            entry = log.Entry(PRUNED, CONTROL, "relay", PRUNED, NOTICE)
            commits.commit(connection, [Change(owner, key=PRUNED, events=[entry])])

    def _remove(self, connection: Connection, table: Table, rows: ColumnElement[bool]) -> int:
        if self.dry_run:
            return connection.scalar(select(func.count()).where(rows)) or 0
        return connection.execute(delete(table).where(rows)).rowcount


def _is_unpruned(owner: ColumnElement[Any]) -> ColumnElement[bool]:
    return (
        exists().where(owners.c.id == owner, owners.c.pruned_at.is_(None)).correlate_except(owners)
    )


def _reviewed_trees(connection: Connection) -> set[str]:
    """The snapshots of the conversations that still have their files."""
    snapshot, origin = runs.c.request["snapshot"], runs.c.request["reproduce"]["origin"]
    named = (snapshot["tree"], snapshot["readable"], origin["tree"], origin["layout"]["tree"])
    query = select(*(tree.astext for tree in named)).where(
        snapshot["tree"].astext.is_not(None), _is_unpruned(runs.c.conversation_id)
    )
    return {tree for row in connection.execute(query) for tree in row if tree}


def _answers(connection: Connection, conversation_id: str) -> list[str]:
    """The hashes of a conversation's answers, which stay because a run is shown with its answer."""
    progress = runs.c.progress
    query = select(progress["outcome"]["answer"].astext, progress["unparsable"].astext)
    rows = connection.execute(query.where(runs.c.conversation_id == conversation_id))
    return [digest_of(reference) for row in rows for reference in row if reference]

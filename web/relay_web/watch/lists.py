"""Long lists, a page at a time. Each page is read off an index, however many rows lie behind it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, Select, case, func, select, tuple_

from relay.contracts.cost import Cost
from relay.contracts.values import timestamp
from relay.engine import runners
from relay.engine import views as engine_views
from relay.engine.views import Document
from relay.store.artifacts import named
from relay.store.tables import artifacts, attention, conversations, runs, workflows
from relay.workflows.columns import GRADE
from relay.workflows.state import Status
from relay_web.watch.context import BadArgument, engine, redacted

EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


@dataclass(frozen=True)
class Page:
    entries: list[Document]
    next_cursor: str | None

    def document(self, name: str) -> Document:
        return {name: self.entries, "next_cursor": self.next_cursor}


@dataclass(frozen=True)
class Order:
    """Keyset pagination by time, then id.

    A cursor names the last row, so new rows shift no page.
    """

    time: ColumnElement[Any]
    key: ColumnElement[Any]
    newest_first: bool = True

    def rows(
        self, connection: Connection, query: Select[*tuple[Any, ...]], after: str | None, limit: int
    ) -> Sequence[RowMapping]:
        """Return the rows after the cursor: up to `limit` + 1, to tell if there are more."""
        columns = (self.time, self.key)
        if after:
            here, last = tuple_(*columns), _position(after)
            query = query.where(here < last if self.newest_first else here > last)
        query = query.order_by(*(c.desc() if self.newest_first else c for c in columns))
        placed = query.add_columns(self.time.label("_time"), self.key.label("_key"))
        return connection.execute(placed.limit(limit + 1)).mappings().all()


def of_workflows(
    connection: Connection, after: str | None, limit: int, states: Sequence[Status] = ()
) -> Page:
    table = workflows.c
    query = select(
        table.run_id,
        table.status.label("state"),
        GRADE,
        table.title.label("objective"),
        table.task_id,
        _length(table.state["attempts"]).label("attempt_count"),
        table.state["tokens"].label("tokens"),
        table.state["cost"].label("cost"),
        table.created_at,
        table.updated_at,
    )
    order = Order(table.created_at, table.run_id)
    # A query for each state: one for several would have to sort every workflow in them.
    queries = [query.where(table.status == state) for state in states] or [query]
    rows = [row for each in queries for row in order.rows(connection, each, after, limit)]
    if len(queries) > 1:
        rows.sort(key=lambda row: (row["_time"], row["_key"]), reverse=True)
    return _page([{**row, "cost": _cost(row)} for row in rows], limit)


def _cost(row: RowMapping) -> Document | None:
    return Cost.model_validate(row["cost"] or {}).document(row["tokens"] or 0)


def of_runs(connection: Connection, after: str | None, limit: int) -> Page:
    report = runs.c.progress["outcome"]["report"]
    transport = select(conversations.c.terms["transport"].astext).where(
        conversations.c.id == runs.c.conversation_id
    )
    query = select(
        runs.c.id.label("run_id"),
        runs.c.conversation_id,
        runs.c.workflow_id.label("workflow_run_id"),
        runs.c.request["kind"].astext.label("kind"),
        transport.scalar_subquery().label("transport"),
        runs.c.progress["status"].astext.label("status"),
        report["verdict"].astext.label("verdict"),
        report["summary"].astext.label("summary"),
        _length(report["findings"]).label("finding_count"),
        runs.c.created_at,
        runs.c.updated_at,
    )
    return _page(Order(runs.c.created_at, runs.c.id).rows(connection, query, after, limit), limit)


def of_attention(connection: Connection, after: str | None, limit: int) -> Page:
    """Return a page of open Attention, longest waiting first."""
    table = attention.c
    title = select(workflows.c.title).where(workflows.c.run_id == table.run_id)
    query = select(table.attention_id, title.scalar_subquery().label("objective"))
    order = Order(table.created_at, table.attention_id, newest_first=False)
    page = _page(
        order.rows(connection, query.where(table.resolved_at.is_(None)), after, limit), limit
    )
    listed = {entry["attention_id"]: entry for entry in page.entries}
    found = redacted(engine_views.attention(connection, table.attention_id.in_(listed)))
    return Page([entry | listed[entry["attention_id"]] for entry in found], page.next_cursor)


def of_artifacts(connection: Connection, owner: str, after: str | None, limit: int) -> Page:
    table = artifacts.c
    query = select(
        func.concat(named(owner, ""), table.sha256).label("artifact_ref"),
        table.kind,
        func.octet_length(table.data).label("size"),
        table.created_at,
    ).where(table.owner == owner, ~table.private)
    order = Order(table.created_at, table.sha256, newest_first=False)
    return _page(order.rows(connection, query, after, limit), limit)


def of_runners(connection: Connection) -> list[Document]:
    fleet = runners.fleet(connection, engine().settings.lease_seconds)
    return [redacted(member.document()) for member in fleet]


def _length(array: ColumnElement[Any]) -> ColumnElement[Any]:
    """Return a JSON array's length, or null for anything else, so one damaged row fails no page."""
    return case((func.jsonb_typeof(array) == "array", func.jsonb_array_length(array)))


def _page(rows: Sequence[Mapping[Any, Any]], limit: int) -> Page:
    entries = [
        {
            str(name): timestamp(value) if isinstance(value, datetime) else value
            for name, value in row.items()
            if not name.startswith("_")
        }
        for row in rows[:limit]
    ]
    return Page(redacted(entries), _cursor(rows[limit - 1]) if len(rows) > limit else None)


def _cursor(row: Mapping[Any, Any]) -> str:
    return f"{(row['_time'] - EPOCH) // MICROSECOND}.{row['_key']}"


def _position(cursor: str) -> tuple[datetime, str]:
    if not (found := re.fullmatch(r"([0-9]{1,17})\.([\w.:-]+)", cursor)):
        raise BadArgument("cursor", cursor, "Give the `next_cursor` of the page before.")
    return EPOCH + int(found[1]) * MICROSECOND, found[2]

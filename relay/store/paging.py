"""Long lists, a page at a time. Each page is read off an index, however many rows lie behind it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

from sqlalchemy import ColumnElement, Connection, RowMapping, Select, tuple_

from relay.base.errors import InvalidInput
from relay.contracts.values import clip

EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
T = TypeVar("T")
U = TypeVar("U")


class BadCursor(InvalidInput):
    def __init__(self, cursor: str) -> None:
        problem = f"{clip(cursor, 100)!r} is not valid. Give the `next_cursor` of the page before."
        super().__init__("the cursor", [problem])
        self.cursor = cursor


@dataclass(frozen=True)
class Page(Generic[T]):
    entries: list[T]
    next_cursor: str | None

    def map(self, convert: Callable[[T], U]) -> "Page[U]":
        return Page([convert(entry) for entry in self.entries], self.next_cursor)


@dataclass(frozen=True)
class Order:
    """Keyset pagination by time, then id.

    A cursor names the last row, so new rows shift no page.
    """

    time: ColumnElement[Any]
    key: ColumnElement[Any]
    newest_first: bool = True

    def page(
        self,
        connection: Connection,
        queries: Sequence[Select[*tuple[Any, ...]]],
        after: str | None,
        limit: int,
    ) -> Page[RowMapping]:
        """Merge the queries' rows after the cursor. Each row also has `_time` and `_key`."""
        rows = [row for query in queries for row in self._rows(connection, query, after, limit + 1)]
        if len(queries) > 1:
            rows.sort(key=lambda row: (row["_time"], row["_key"]), reverse=self.newest_first)
        return Page(rows[:limit], _cursor(rows[limit - 1]) if len(rows) > limit else None)

    def _rows(
        self, connection: Connection, query: Select[*tuple[Any, ...]], after: str | None, limit: int
    ) -> Sequence[RowMapping]:
        columns = (self.time, self.key)
        if after:
            here, last = tuple_(*columns), _position(after)
            query = query.where(here < last if self.newest_first else here > last)
        query = query.order_by(*(c.desc() if self.newest_first else c for c in columns))
        placed = query.add_columns(self.time.label("_time"), self.key.label("_key"))
        return connection.execute(placed.limit(limit)).mappings().all()


def _cursor(row: RowMapping) -> str:
    return f"{(row['_time'] - EPOCH) // MICROSECOND}.{row['_key']}"


def _position(cursor: str) -> tuple[datetime, str]:
    if not (found := re.fullmatch(r"([0-9]{1,17})\.([\w.:-]+)", cursor)):
        raise BadCursor(cursor)
    return EPOCH + int(found[1]) * MICROSECOND, found[2]

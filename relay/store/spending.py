"""What each person has spent on each project. It is read from control events, which stay."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger, Connection, Numeric, bindparam, func, select
from sqlalchemy.dialects.postgresql import JSONB

from relay.contracts.cost import Cost, spending
from relay.contracts.values import Value
from relay.store import totals
from relay.store.tables import events, subjects


class Spent(Value):
    """None is everyone, or every project, in a sum; otherwise, that nothing was recorded."""

    person: str | None = None
    project: str | None = None
    tokens: int = 0
    cost: Cost = Cost()

    @property
    def text(self) -> str:
        return spending(self.tokens, self.cost.summary(self.tokens))

    def document(self) -> dict[str, Any]:
        return {**dict(self), "cost": self.cost.document(self.tokens)}


def read(
    connection: Connection,
    since: datetime | None = None,
    until: datetime | None = None,
    *,
    person: str | None = None,
    project: str | None = None,
) -> list[Spent]:
    """One entry for each person and project, the dearest first. A call counts when it was made."""
    payload = events.c.payload
    unpriced, billing = (payload["cost"][name].cast(JSONB) for name in ("unpriced", "billing"))
    each = select(
        events.c.owner,
        unpriced.label("unpriced"),
        billing.label("billing"),
        func.sum(payload["tokens"].astext.cast(BigInteger)).label("tokens"),
        func.sum(payload["cost"]["tokens"].astext.cast(BigInteger)).label("priced"),
        func.sum(payload["cost"]["usd"].astext.cast(Numeric)).label("usd"),
    ).group_by(events.c.owner, "unpriced", "billing")
    # Literals, or a prepared statement could not use the index of these types.
    each = each.where(events.c.type.in_(bindparam("types", totals.SPENDING, literal_execute=True)))
    if since:
        each = each.where(events.c.created_at > since)
    if until:
        each = each.where(events.c.created_at <= until)
    owned = each.subquery()
    query = select(subjects.c.person, subjects.c.project, *owned.c).where(
        owned.c.owner == subjects.c.id
    )
    if person:
        query = query.where(subjects.c.person == person)
    if project:
        query = query.where(subjects.c.project == project)
    found = (
        Spent(
            person=row.person,
            project=row.project,
            tokens=row.tokens or 0,
            cost=Cost(
                usd=row.usd or 0,
                tokens=row.priced or 0,
                unpriced=row.unpriced or (),
                billing=row.billing or (),
            ),
        )
        for row in connection.execute(query)
    )
    return _summed(found, lambda spent: Spent(person=spent.person, project=spent.project))


def by_person(entries: Iterable[Spent]) -> list[Spent]:
    return _summed(entries, lambda spent: Spent(person=spent.person))


def by_project(entries: Iterable[Spent]) -> list[Spent]:
    return _summed(entries, lambda spent: Spent(project=spent.project))


def total(entries: Iterable[Spent]) -> Spent:
    return next(iter(_summed(entries, lambda spent: Spent())), Spent())


def _summed(entries: Iterable[Spent], group: Callable[[Spent], Spent]) -> list[Spent]:
    sums: dict[Spent, Spent] = {}
    for entry in entries:
        if entry.tokens or entry.cost.unpriced:
            so_far = sums.get(key := group(entry), key)
            sums[key] = so_far.but(
                tokens=so_far.tokens + entry.tokens, cost=so_far.cost + entry.cost
            )
    return sorted(
        sums.values(), key=lambda s: (-s.cost.usd, -s.tokens, s.person or "", s.project or "")
    )

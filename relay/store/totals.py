"""Running totals for monitoring, kept in the transaction that stores the event."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, func, insert, select, update

from relay.store.tables import totals

COUNTED = {"task.delegated": "attempts", "job.lost": "lease_losses"}
# Not `review.completed`, which repeats what its run spent.
SPENDING = ("usage.recorded", "decision.made", "run.answered", "run.failed")
# A total is spread over as many rows as have been written at once, so no step waits.
FREE = select(totals.c.id).where(totals.c.name == bindparam("total")).limit(1)
ADD = (
    update(totals)
    .where(totals.c.id == FREE.with_for_update(skip_locked=True).scalar_subquery())
    .values(amount=totals.c.amount + bindparam("more"))
)


def count(connection: Connection, type: str, payload: Mapping[str, Any]) -> None:
    if type in COUNTED:
        add(connection, COUNTED[type], 1)
    elif type in SPENDING and payload.get("tokens"):
        add(connection, "tokens", payload["tokens"])


def add(connection: Connection, name: str, amount: int) -> None:
    if not connection.execute(ADD, {"total": name, "more": amount}).rowcount:
        connection.execute(insert(totals).values(name=name, amount=amount))


def read(connection: Connection) -> dict[str, int]:
    query = select(totals.c.name, func.sum(totals.c.amount)).group_by(totals.c.name)
    return {name: int(amount) for name, amount in connection.execute(query)}

"""Running totals for monitoring, kept in the transaction that stores the event."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from relay.store.tables import totals

COUNTED = {"task.delegated": "attempts", "job.lost": "lease_losses"}
# Not `review.completed`, which repeats what its run spent.
SPENDING = ("usage.recorded", "decision.made", "run.answered")


def count(connection: Connection, type: str, payload: Mapping[str, Any]) -> None:
    if type in COUNTED:
        add(connection, COUNTED[type], 1)
    elif type in SPENDING and payload.get("tokens"):
        add(connection, "tokens", payload["tokens"])


def add(connection: Connection, name: str, amount: int) -> None:
    """A total is spread over as many rows as have been written at once, so no step waits."""
    free = select(totals.c.id).where(totals.c.name == name).limit(1)
    row = totals.c.id == free.with_for_update(skip_locked=True).scalar_subquery()
    if not connection.execute(
        update(totals).where(row).values(amount=totals.c.amount + amount)
    ).rowcount:
        connection.execute(insert(totals).values(name=name, amount=amount))


def read(connection: Connection) -> dict[str, int]:
    query = select(totals.c.name, func.sum(totals.c.amount)).group_by(totals.c.name)
    return {name: int(amount) for name, amount in connection.execute(query)}

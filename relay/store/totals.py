"""Running totals for monitoring, kept in the transaction that stores the event."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, func, select

from relay.store.tables import totals

COUNTED = {"task.delegated": "attempts", "job.lost": "lease_losses"}
# Not `review.completed`, which repeats what its run spent.
SPENDING = ("usage.recorded", "decision.made", "run.answered", "run.failed")


def amounts(type: str, payload: Mapping[str, Any]) -> dict[str, int]:
    """What an event adds to each total."""
    if type in COUNTED:
        return {COUNTED[type]: 1}
    return {"tokens": payload["tokens"]} if type in SPENDING and payload.get("tokens") else {}


def read(connection: Connection) -> dict[str, int]:
    query = select(totals.c.name, func.sum(totals.c.amount)).group_by(totals.c.name)
    return {name: int(amount) for name, amount in connection.execute(query)}

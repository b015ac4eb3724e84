"""Running totals for monitoring, kept in the transaction that stores the event."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, func, select

from relay.contracts.cost import PLACES, Cost
from relay.store.tables import totals

COUNTED = {"task.delegated": "attempts", "job.lost": "lease_losses"}
# Not `review.completed`, which repeats what its run spent.
SPENDING = ("usage.recorded", "decision.made", "run.answered", "run.failed")
PER_DOLLAR = 10**PLACES
"""Totals are whole numbers, so that of `cost` counts these parts of a dollar."""


def amounts(type: str, payload: Mapping[str, Any]) -> dict[str, int]:
    """What an event adds to each total."""
    if type in COUNTED:
        return {COUNTED[type]: 1}
    if type not in SPENDING:
        return {}
    tokens, cost = payload.get("tokens") or 0, Cost.model_validate(payload.get("cost", {}))
    added = {"tokens": tokens, "priced_tokens": cost.tokens, "cost": round(cost.usd * PER_DOLLAR)}
    return {name: amount for name, amount in added.items() if amount}


def read(connection: Connection) -> dict[str, int]:
    query = select(totals.c.name, func.sum(totals.c.amount)).group_by(totals.c.name)
    return {name: int(amount) for name, amount in connection.execute(query)}

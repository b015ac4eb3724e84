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


def spent(type: str, payload: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a payload that `relay spending` sums, which stays when the rest is cut."""
    names = ("tokens", "cost") if type in SPENDING else ()
    return {name: payload[name] for name in names if name in payload}


def read(connection: Connection) -> dict[str, int]:
    query = select(totals.c.name, func.sum(totals.c.amount)).group_by(totals.c.name)
    return {name: int(amount) for name, amount in connection.execute(query)}


def by_owner(connection: Connection, name: str) -> dict[tuple[str, str], int]:
    """One total for each person and project. A name that was not recorded is empty."""
    whose = totals.c.person, totals.c.project
    query = select(*whose, func.sum(totals.c.amount)).where(totals.c.name == name).group_by(*whose)
    rows = connection.execute(query)
    return {(person or "", project or ""): int(amount) for person, project, amount in rows}

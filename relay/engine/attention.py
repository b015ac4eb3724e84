"""Attention rows, which mirror the state of their workflow or system job."""

from sqlalchemy import Connection, func, insert, update

from relay.contracts.attention import Attention
from relay.contracts.events import Answer, Event
from relay.store.tables import attention


def mirror(
    connection: Connection,
    owner: str,
    before: Attention | None,
    after: Attention | None,
    event: Event,
) -> bool:
    """Return whether a new one was raised."""
    if before == after:
        return False
    if before:
        row = update(attention).where(attention.c.attention_id == before.attention_id)
        if after and after.attention_id == before.attention_id:
            connection.execute(row.values(message=after.message))
            return False
        answer = (
            {"answer": event.text, "answered_by": event.by} if isinstance(event, Answer) else {}
        )
        connection.execute(row.values(resolved_at=func.now(), **answer))
    if after:
        connection.execute(insert(attention).values(run_id=owner, **after.model_dump(mode="json")))
    return after is not None

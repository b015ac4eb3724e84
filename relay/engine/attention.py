"""Keeps the `attention` table in step with the open Attention in a subject's state."""

from relay.contracts.attention import Attention
from relay.contracts.events import Answer, Event
from relay.engine.commits import NOW, Row
from relay.store.tables import attention


def rows(owner: str, before: Attention | None, after: Attention | None, event: Event) -> list[Row]:
    """What to write when `event` has replaced the Attention `before` with `after`."""
    if before and after and before.attention_id == after.attention_id:
        reworded = Row(attention, after.attention_id, {"message": after.message})
        return [reworded] if before.message != after.message else []
    written = []
    if before:
        answer = (
            {"answer": event.text, "answered_by": event.by} if isinstance(event, Answer) else {}
        )
        written.append(Row(attention, before.attention_id, {"resolved_at": NOW, **answer}))
    if after:
        values = {"run_id": owner, **after.model_dump(mode="json")}
        written.append(Row(attention, after.attention_id, values, new=True))
    return written

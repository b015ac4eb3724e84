"""Events and Attention as JSON documents."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select

from relay.base.errors import NotFound
from relay.contracts.values import timestamp
from relay.store.tables import attention as attention_table
from relay.store.tables import subjects

Document = dict[str, Any]


def event(row: Row[Any], task_id: str | None) -> Document:
    return {
        "event_id": f"E-{row.owner.removeprefix('W-')}-{row.cursor}",
        "cursor": str(row.cursor),
        "workflow_run_id": row.owner,
        "task_id": task_id,
        "attempt_id": row.attempt_id,
        "source": row.source,
        "type": row.type,
        "timestamp": timestamp(row.created_at),
        "payload": row.payload,
        "idempotency_key": row.idempotency_key,
        "lane": row.lane,
        "session_id": row.session_id,
        "generation": row.generation,
    }


def open_attention(connection: Connection) -> list[Document]:
    return attention(connection, attention_table.c.resolved_at.is_(None))


def one_attention(connection: Connection, attention_id: str) -> Document:
    for found in attention(connection, attention_table.c.attention_id == attention_id):
        return found
    raise NotFound(
        f"There is no Attention {attention_id}. `relay runtime attention` lists the open ones."
    )


def attention(connection: Connection, condition: ColumnElement[bool]) -> list[Document]:
    whose = (
        select(name).where(subjects.c.id == attention_table.c.run_id).label(name.name)
        for name in subjects.c["person", "project"]
    )
    query = select(attention_table, *whose).where(condition).order_by(attention_table.c.created_at)
    return [
        {
            "attention_id": row.attention_id,
            "workflow_run_id": row.run_id,
            "person": row.person,
            "project": row.project,
            "type": row.type,
            "message": row.message,
            "status": "RESOLVED" if row.resolved_at else "OPEN",
            "required_authorization": row.required_authorization,
            "answer": row.answer,
            "answered_by": row.answered_by,
            "created_at": timestamp(row.created_at),
            "next": [] if row.resolved_at else row.next_steps,
        }
        for row in connection.execute(query)
    ]

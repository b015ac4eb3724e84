"""The row that a workflow, a conversation or a system job is locked by."""

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.dialects.postgresql import insert

from relay.store.tables import owners

ADD = insert(owners).on_conflict_do_nothing().returning(owners.c.id)
LOCK = select(1).where(owners.c.id == bindparam("id")).with_for_update(key_share=True)


def add(connection: Connection, owner: str) -> bool:
    """False means that the id is taken."""
    return connection.scalar(ADD, {"id": owner}) is not None


def lock(connection: Connection, owner: str) -> None:
    connection.execute(LOCK, {"id": owner})

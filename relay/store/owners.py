"""The row that a workflow, a conversation or an errand is locked by."""

from sqlalchemy import Connection, select
from sqlalchemy.dialects.postgresql import insert

from relay.store.tables import owners


def add(connection: Connection, owner: str) -> bool:
    """False means that the id is taken."""
    row = insert(owners).values(id=owner).on_conflict_do_nothing()
    return connection.scalar(row.returning(owners.c.id)) is not None


def lock(connection: Connection, owner: str) -> None:
    connection.execute(select(1).where(owners.c.id == owner).with_for_update(key_share=True))

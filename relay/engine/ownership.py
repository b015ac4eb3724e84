"""Whose a subject is, and what to tell a person who has acted on someone else's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import exists, select

from relay.store.database import Database
from relay.store.tables import events, owners, subjects

Tell = Callable[[str], None]


def note(what: str, owner: str | None, person: str) -> str | None:
    """None for the person's own work, and for the first release's, which names nobody."""
    if owner in (None, person):
        return None
    return f"{what} belongs to {owner}. This is recorded under your name, {person}."


@contextmanager
def acting(database: Database, subject_id: str, person: str, tell: Tell) -> Iterator[None]:
    """Tell `person` if the block records an act of theirs on someone else's subject.

    The record is the event that the act stores. A repeat or a refusal stores none.
    """
    query = select(subjects.c.person, owners.c.cursor).join(owners, owners.c.id == subjects.c.id)
    with database.autocommit() as connection:
        before = connection.execute(query.where(subjects.c.id == subject_id)).first()
    yield
    if before and (said := note(subject_id, before.person, person)):
        acted = exists().where(
            events.c.owner == subject_id,
            events.c.cursor > before.cursor,
            events.c.source.in_(("person", "signal")) | (events.c.payload["by"].astext == person),
        )
        with database.autocommit() as connection:
            if connection.scalar(select(acted)):
                tell(said)

"""Errand rows."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, func, select, update
from sqlalchemy.dialects.postgresql import insert

from relay.base.errors import NotFound
from relay.store import owners
from relay.store.tables import errands
from relay.triggers.machine import ErrandState, ErrandTerms


@dataclass(frozen=True)
class StoredErrand:
    terms: ErrandTerms
    state: ErrandState
    created_at: datetime


def put(connection: Connection, terms: ErrandTerms) -> None:
    """Store a new errand, stopped, or give one new terms. Either way it is then locked."""
    if not owners.add(connection, terms.id):
        owners.lock(connection, terms.id)
    given = {"terms": terms.model_dump(mode="json")}
    row = insert(errands).values(id=terms.id, state=ErrandState().model_dump(mode="json"), **given)
    connection.execute(row.on_conflict_do_update(index_elements=["id"], set_=given))


def find(connection: Connection, errand_id: str) -> StoredErrand | None:
    row = connection.execute(select(errands).where(errands.c.id == errand_id)).first()
    if row is None:
        return None
    terms, state = ErrandTerms.model_validate(row.terms), ErrandState.model_validate(row.state)
    return StoredErrand(terms, state, row.created_at)


def load(connection: Connection, errand_id: str) -> StoredErrand:
    if found := find(connection, errand_id):
        return found
    raise NotFound(f"There is no {errand_id}. `relay status` lists the workflows.")


def save(connection: Connection, errand_id: str, state: ErrandState) -> None:
    values = {"state": state.model_dump(mode="json"), "updated_at": func.now()}
    connection.execute(update(errands).where(errands.c.id == errand_id).values(values))

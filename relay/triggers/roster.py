"""The schedules and sources that an operator has set up."""

from sqlalchemy import Connection

from relay.contracts.values import Value, timestamp
from relay.engine import Engine
from relay.store import registry
from relay.store.registry import Entry, Kind
from relay.views import Document


def add(engine: Engine, kind: Kind, name: str, config: Value) -> Entry:
    """Add it, or replace the one of that name. A source's `config` has a `type`."""
    with engine.database.begin() as connection:
        return registry.put(connection, kind, name, config)


def switch(engine: Engine, kind: Kind, name: str, *, enabled: bool) -> Entry:
    with engine.database.begin() as connection:
        return registry.switch(connection, kind, name, enabled=enabled)


def remove(engine: Engine, kind: Kind, name: str) -> Entry:
    with engine.database.begin() as connection:
        return registry.remove(connection, kind, name)


def document(connection: Connection, entry: Entry) -> Document:
    return {
        f"{entry.kind}_id": entry.name,
        "type": entry.config["type"],
        "enabled": entry.enabled,
        "revision": entry.revision,
        "config": entry.config,
        "updated_at": timestamp(entry.updated_at),
    }


def documents(connection: Connection, kind: Kind) -> list[Document]:
    return [document(connection, entry) for entry in registry.listed(connection, kind)]

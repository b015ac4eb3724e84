"""Who added, replaced, enabled, disabled or removed each registry entry. Never pruned."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, insert, select

from relay.contracts.values import Value
from relay.store.tables import registry_changes

Action = Literal["added", "replaced", "enabled", "disabled", "removed", "ran"]


class RegistryChange(Value):
    kind: str
    name: str
    action: str
    by: str
    person: str | None
    """Whose the entry was until then."""
    project: str | None
    config: dict[str, Any] | None
    """What a schedule or source was, if it was replaced or removed."""
    created_at: datetime

    @property
    def is_foreign(self) -> bool:
        return self.person not in (None, self.by)

    @property
    def sentence(self) -> str:
        whose = f"{self.person}'s" if self.is_foreign else "the"
        return f"{self.by} {self.action} {whose} {self.kind} {self.name}."


def add(connection: Connection, **values: Any) -> RegistryChange:
    row = connection.execute(insert(registry_changes).values(values).returning(registry_changes))
    return RegistryChange.model_validate(row.mappings().one())


def of(connection: Connection, kind: str, name: str | None, limit: int) -> list[RegistryChange]:
    named = [registry_changes.c.name == name] if name else []
    return _newest(connection, limit, registry_changes.c.kind == kind, *named)


def by_others(connection: Connection, since: datetime, until: datetime) -> list[RegistryChange]:
    """What people did to entries that were not theirs."""
    table = registry_changes.c
    within = (table.created_at > since) & (table.created_at <= until)
    return _newest(connection, None, table.by != table.person, within)


def _newest(
    connection: Connection, limit: int | None, *conditions: ColumnElement[bool]
) -> list[RegistryChange]:
    query = select(registry_changes).where(*conditions).order_by(registry_changes.c.id.desc())
    rows = connection.execute(query.limit(limit)).mappings().all()
    return [RegistryChange.model_validate(row) for row in reversed(rows)]

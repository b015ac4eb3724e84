"""What an operator has set up by name: schedules, sources, workspaces and channels."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    bindparam,
    cast,
    delete,
    exists,
    func,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import JSONB, JSONPATH, insert

from relay.base.errors import InvalidInput, NotFound
from relay.contracts.values import Stored, clip
from relay.store import direct, formats, registry_changes
from relay.store.formats import Model
from relay.store.registry_changes import Action, RegistryChange
from relay.store.tables import registry

NAME = re.compile(r"(?=.{1,64}$)\w+([.-]\w+)*", re.ASCII)
ANY = "SELECT (SELECT name FROM registry WHERE kind = $1 LIMIT 1)"
LIST = select(registry).where(registry.c.kind == bindparam("kind")).order_by(registry.c.name)


class Kind(StrEnum):
    SCHEDULE = "schedule"
    SOURCE = "source"
    WORKSPACE = "workspace"
    CHANNEL = "channel"

    @property
    def command(self) -> str:
        return "notify" if self is Kind.CHANNEL else self


@dataclass(frozen=True)
class Entry:
    kind: str
    name: str
    config: dict[str, Any]
    enabled: bool
    revision: int
    updated_at: datetime
    person: str | None = None
    project: str | None = None
    change: RegistryChange | None = None
    """What was recorded, on an entry that has just been changed."""

    @property
    def config_type(self) -> str | None:
        """The `type` of a schedule, source or channel, without reading the rest."""
        found = self.config.get("type")
        return found if isinstance(found, str) else None

    def read(self, model: type[Model]) -> Model:
        return formats.load(model, self.config, f"the {self.kind} {self.name}")


def check_name(kind: Kind, name: str) -> None:
    """Raise InvalidInput unless the name is safe unescaped in ids, URLs, branches and shells."""
    if not NAME.fullmatch(name):
        problem = "must be up to 64 letters, digits and underscores, with single dots or hyphens"
        raise InvalidInput(f"the {kind}'s name", [f"{clip(name, 80)!r} {problem} between them"])


def put(
    connection: Connection,
    kind: Kind,
    name: str,
    config: Stored,
    by: str,
    project: str | None = None,
) -> Entry:
    """Add an entry, or replace the one of that name. Either way it is enabled, and `by`'s own."""
    check_name(kind, name)
    # No row may exist yet to lock, and of two people who add one name, the second replaces.
    connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(f"{kind}:{name}"))))
    earlier = find(connection, kind, name)
    given = {"config": formats.dump(config), "enabled": True, "person": by, "project": project}
    row = insert(registry).values(kind=kind, name=name, revision=1, **given)
    row = row.on_conflict_do_update(index_elements=["kind", "name"], set_=_revised(given))
    entry = _entry(connection.execute(row.returning(registry)).one())
    recorded = record(connection, earlier or entry, "replaced" if earlier else "added", by)
    return replace(entry, change=recorded.change)


def switch(connection: Connection, kind: Kind, name: str, by: str, *, enabled: bool) -> Entry:
    change = update(registry).where(_is(kind, name)).values(_revised({"enabled": enabled}))
    entry = _found(connection.execute(change.returning(registry)).first(), kind, name)
    return record(connection, entry, "enabled" if enabled else "disabled", by)


def remove(connection: Connection, kind: Kind, name: str, by: str) -> Entry:
    removal = delete(registry).where(_is(kind, name)).returning(registry)
    entry = _found(connection.execute(removal).first(), kind, name)
    return record(connection, entry, "removed", by)


def record(connection: Connection, entry: Entry, action: Action, by: str) -> Entry:
    """Add to the entry's history. That keeps a lost trigger, but never a channel's URL."""
    is_lost = action in ("replaced", "removed") and entry.kind in (Kind.SCHEDULE, Kind.SOURCE)
    change = registry_changes.add(
        connection,
        kind=entry.kind,
        name=entry.name,
        action=action,
        by=by,
        person=entry.person,
        project=entry.project,
        config=entry.config if is_lost else None,
    )
    return replace(entry, change=change)


def find(connection: Connection, kind: Kind, name: str) -> Entry | None:
    row = connection.execute(select(registry).where(_is(kind, name))).first()
    return _entry(row) if row else None


def get(connection: Connection, kind: Kind, name: str) -> Entry:
    return _found(connection.execute(select(registry).where(_is(kind, name))).first(), kind, name)


def listed(connection: Connection, kind: Kind) -> list[Entry]:
    if not direct.value(connection, ANY, kind):  # the last step of each workflow lists the channels
        return []
    return [_entry(row) for row in connection.execute(LIST, {"kind": kind})]


def naming(connection: Connection, workspace: str) -> list[str]:
    """The triggers that refer to this workspace, as a `place` or `workspace` at any depth."""
    path = cast("$.** ? (@.place == $name || @.workspace == $name)", JSONPATH)
    names = func.jsonb_path_exists(registry.c.config, path, cast({"name": workspace}, JSONB))
    rows = connection.execute(select(registry.c.kind, registry.c.name).where(names))
    return sorted(f"the {kind} {name}" for kind, name in rows)


def has_triggers(connection: Connection) -> bool:
    """Whether anything is due by itself: a schedule, a source or a channel's digest."""
    has_digest = registry.c.config["digest"].astext.is_not(None)
    triggers = registry.c.kind.in_([Kind.SCHEDULE, Kind.SOURCE]) | has_digest
    return bool(connection.scalar(select(exists().where(triggers, registry.c.enabled))))


def _is(kind: Kind, name: str) -> ColumnElement[bool]:
    return (registry.c.kind == kind) & (registry.c.name == name)


def _revised(changes: dict[str, Any]) -> dict[str, Any]:
    return {**changes, "revision": registry.c.revision + 1, "updated_at": func.now()}


def _found(row: Row[Any] | None, kind: Kind, name: str) -> Entry:
    if row is None:
        raise NotFound(f"There is no {kind} {name}. `relay {kind.command} list` shows them.")
    return _entry(row)


def _entry(row: Row[Any]) -> Entry:
    config = row.config if isinstance(row.config, dict) else {}  # `read` reports it as damaged
    return Entry(**{**row._asdict(), "config": config})

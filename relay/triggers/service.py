"""Adds, enables and removes schedules and sources, each with the system job that serves it."""

from dataclasses import replace

from sqlalchemy import Connection

from relay.base.errors import NewerFormat
from relay.contracts.schedule import Schedule
from relay.contracts.sources import FileSource, GitHubSource, GitSource
from relay.contracts.spec import Folder
from relay.contracts.values import Stored
from relay.engine.steps import Engine, Transaction
from relay.store import database, formats, registry
from relay.store.registry import Entry, Kind
from relay.triggers import launch, schedule
from relay.triggers.machine import Started, Stopped, SystemJobSpec, system_job_id

Trigger = Schedule | FileSource | GitSource | GitHubSource
TYPES: dict[str, type[Trigger]] = {
    "schedule": Schedule,
    "file": FileSource,
    "git": GitSource,
    "github": GitHubSource,
}


def add(
    engine: Engine, kind: Kind, name: str, config: Trigger, cursor: Stored | None = None
) -> Entry:
    """Add it, or replace the one of that name."""
    with engine.database.begin() as connection:
        entry = registry.put(connection, kind, name, config)
        transaction = _serve(engine, connection, entry, cursor or Stored())
    engine.ring(transaction)
    return entry


def switch(engine: Engine, kind: Kind, name: str, *, enabled: bool) -> Entry:
    with engine.database.begin() as connection:
        if (entry := registry.get(connection, kind, name)).enabled == enabled:
            return entry
        entry = registry.switch(connection, kind, name, enabled=enabled)
        transaction = _serve(engine, connection, entry)
    engine.ring(transaction)
    return entry


def remove(engine: Engine, kind: Kind, name: str) -> Entry:
    with engine.database.begin() as connection:
        entry = registry.remove(connection, kind, name)
        engine.commission(connection, _spec(entry), Stopped())
    return replace(entry, enabled=False)


def parse(entry: Entry) -> Trigger:
    if (model := TYPES.get(str(entry.config.get("type")))) is None:
        raise NewerFormat(
            f"The {entry.kind} {entry.name} is of a type that only a newer Relay knows. "
            "Upgrade Relay on this machine."
        )
    return entry.read(model)


def standing(connection: Connection) -> list[str]:
    """The system jobs of all schedules and sources."""
    kinds = (Kind.SCHEDULE, Kind.SOURCE)
    return [system_job_id(k, entry.name) for k in kinds for entry in registry.listed(connection, k)]


def _serve(
    engine: Engine, connection: Connection, entry: Entry, cursor: Stored | None = None
) -> Transaction:
    """Start or stop its system job. A schedule skips the slots in which it was disabled."""
    trigger = parse(entry)
    if not entry.enabled or isinstance(trigger, GitHubSource):  # which is called, and polls nothing
        return engine.commission(connection, _spec(entry), Stopped())
    if isinstance(trigger, Schedule):
        now = database.now(connection)
        cursor = schedule.Cursor(slot=trigger.clock.next_slot(now, now))
    started = Started(notes=None if cursor is None else formats.dump(cursor))
    return engine.commission(connection, _spec(entry), started)


def _spec(entry: Entry) -> SystemJobSpec:
    return SystemJobSpec(
        id=system_job_id(entry.kind, entry.name),
        title=f"The {entry.kind} {entry.name}",
        queue=launch.queue(_place(parse(entry))),
        order=entry.config,
        standing=True,
    )


def _place(trigger: Trigger) -> Folder | str | None:
    match trigger:
        case Schedule():
            return trigger.launch.place
        case FileSource():
            return trigger.placement.place
        case GitSource():
            return trigger.place
    return None

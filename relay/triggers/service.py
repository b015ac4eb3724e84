"""Adds, enables and removes schedules and sources, each with the system job that serves it."""

import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from relay.base.errors import UnreadableRecord
from relay.contracts.channel import DIGEST
from relay.contracts.events import Event
from relay.contracts.schedule import Cursor, Schedule
from relay.contracts.sources import FileSource, GitHubSource, GitSource
from relay.contracts.spec import Folder
from relay.contracts.values import Stored
from relay.engine.steps import Engine
from relay.store import database, formats, registry
from relay.store.registry import Entry, Kind
from relay.store.registry_changes import RegistryChange
from relay.triggers import launch, subject
from relay.triggers.machine import Started, Stopped, SystemJobSpec, system_job_id
from relay.workspace import project

Trigger = Schedule | FileSource | GitSource | GitHubSource
TYPES: dict[str, type[Trigger]] = {
    "schedule": Schedule,
    "file": FileSource,
    "git": GitSource,
    "github": GitHubSource,
}


def add(
    engine: Engine, kind: Kind, name: str, config: Trigger, by: str, cursor: Stored | None = None
) -> Entry:
    """Add a schedule or a source, or replace the one of that name."""
    with engine.database.begin() as connection:
        entry = registry.put(connection, kind, name, config, by, _project(connection, config))
        _sync_system_job(engine, connection, entry, cursor or Stored())
    return entry


def switch(engine: Engine, kind: Kind, name: str, by: str, *, enabled: bool) -> Entry:
    with engine.database.begin() as connection:
        if (entry := registry.get(connection, kind, name)).enabled == enabled:
            return entry
        entry = registry.switch(connection, kind, name, by, enabled=enabled)
        _sync_system_job(engine, connection, entry)
    return entry


def remove(engine: Engine, kind: Kind, name: str, by: str) -> Entry:
    with engine.database.begin() as connection:
        entry = registry.remove(connection, kind, name, by)
        owner, key = system_job_id(kind, name), uuid.uuid4().hex
        engine.commit(lambda b: b.apply(b.load(owner), Stopped(), "relay", key), within=connection)
    return replace(entry, enabled=False)


def parse(entry: Entry) -> Trigger:
    if entry.config_type and entry.config_type not in TYPES:
        raise formats.unknown_kind(f"the {entry.kind} {entry.name}")
    return entry.read(
        TYPES.get(entry.config_type or "", Schedule)
    )  # without a type, reading it fails


def described(change: RegistryChange) -> dict[str, Any] | None:
    """What a trigger was before it was replaced or removed, if this release can read that."""
    if change.config is None:
        return None
    try:
        trigger = parse(Entry(change.kind, change.name, change.config, False, 0, change.created_at))
    except UnreadableRecord:
        return None
    return {"when": trigger.when, **trigger.shown()}


def system_job_ids(connection: Connection) -> list[str]:
    """Return the ids of the system jobs of all schedules, sources and digests."""
    kinds = (Kind.SCHEDULE, Kind.SOURCE)
    ids = [system_job_id(k, entry.name) for k in kinds for entry in registry.listed(connection, k)]
    channels = registry.listed(connection, Kind.CHANNEL)
    return ids + [system_job_id(DIGEST, c.name) for c in channels if c.config.get("digest")]


def _sync_system_job(
    engine: Engine, connection: Connection, entry: Entry, cursor: Stored | None = None
) -> None:
    """Start or stop the entry's system job. A schedule or a poll skips the time when it was off."""
    trigger = parse(entry)
    event: Event = Stopped()
    only_called = isinstance(trigger, GitHubSource) and not trigger.poll
    if entry.enabled and not only_called:
        if isinstance(trigger, GitHubSource):
            cursor = cursor or Stored()
        if isinstance(trigger, Schedule):
            now = database.now(connection)
            cursor = Cursor(slot=trigger.clock.next_slot(now, now))
        event = Started(notes=None if cursor is None else formats.dump(cursor))
    engine.commit(lambda batch: subject.put(batch, _spec(entry), event), within=connection)


def _spec(entry: Entry) -> SystemJobSpec:
    return SystemJobSpec(
        id=system_job_id(entry.kind, entry.name),
        title=f"The {entry.kind} {entry.name}",
        queue=launch.queue(_place(parse(entry))),
        person=entry.person,
        project=entry.project,
        order=entry.config,
        standing=True,
    )


def _project(connection: Connection, trigger: Trigger) -> str | None:
    rules = trigger.rules if isinstance(trigger, GitHubSource) else None
    named = rules.workspace if rules else _place(trigger)
    if isinstance(named, Folder):
        return project.at(Path(named.root))
    return named and project.of_workspace(launch.workspace(connection, named))


def _place(trigger: Trigger) -> Folder | str | None:
    match trigger:
        case Schedule():
            return trigger.launch.place
        case FileSource():
            return trigger.placement.place
        case GitSource():
            return trigger.place
    return None

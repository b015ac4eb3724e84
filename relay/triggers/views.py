"""Schedules and sources as JSON documents."""

from sqlalchemy import Connection

from relay.base.errors import UnreadableRecord
from relay.contracts.schedule import Cursor, Schedule
from relay.contracts.sources import GitHubSource
from relay.contracts.values import timestamp
from relay.engine.views import Document
from relay.store import database, formats, registry
from relay.store.registry import Entry, Kind
from relay.triggers import holds, waits
from relay.triggers import store as trigger_store
from relay.triggers.github.polling import state as poll_state
from relay.triggers.machine import system_job_id
from relay.triggers.service import parse
from relay.workflows import store as workflow_store


def document(connection: Connection, entry: Entry) -> Document:
    """Describe a schedule or source. An unreadable one gets a `problem`, so lists still work."""
    owner = system_job_id(entry.kind, entry.name)
    last = workflow_store.last_started_by(connection, owner)
    shown = {
        f"{entry.kind}_id": entry.name,
        "person": entry.person,
        "project": entry.project,
        "enabled": entry.enabled,
        "revision": entry.revision,
        "last_run": last and {"run_id": last[0], "state": last[1]},
        "updated_at": timestamp(entry.updated_at),
    }
    try:
        return shown | _details(connection, entry, owner)
    except UnreadableRecord as error:
        return shown | {"type": None, "config": {}, "when": "unknown", "problem": str(error)}


def _details(connection: Connection, entry: Entry, owner: str) -> Document:
    trigger, state = parse(entry), trigger_store.load(connection, owner).state
    held = formats.load(holds.Watch, state.notes, owner).held if entry.enabled else None
    if entry.enabled and isinstance(trigger, GitHubSource):
        held = poll_state.problem(connection, owner, trigger)
    wait = waits.of(connection, owner)
    details: Document = {
        "waiting_for": wait.document() if wait else None,
        "type": trigger.type,
        "config": trigger.shown(),
        "when": trigger.when,
        "problem": state.attention.message if state.attention else held,
    }
    if isinstance(trigger, Schedule):
        slot = formats.load(Cursor, state.notes, owner).slot
        details["next_run_at"] = timestamp(slot) if entry.enabled else None
        details["overdue"] = entry.enabled and slot <= database.now(connection)
    return details


def documents(connection: Connection, kind: Kind) -> list[Document]:
    return [document(connection, entry) for entry in registry.listed(connection, kind)]

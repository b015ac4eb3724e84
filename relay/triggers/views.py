"""Schedules and sources as JSON documents."""

from sqlalchemy import Connection

from relay.contracts.schedule import Schedule
from relay.contracts.values import timestamp
from relay.engine.views import Document
from relay.store import formats, registry
from relay.store.registry import Entry, Kind
from relay.triggers import schedule
from relay.triggers import store as trigger_store
from relay.triggers.machine import system_job_id
from relay.triggers.service import parse
from relay.workflows import store as workflow_store


def document(connection: Connection, entry: Entry) -> Document:
    trigger, owner = parse(entry), system_job_id(entry.kind, entry.name)
    state = trigger_store.load(connection, owner).state
    last = workflow_store.last_started_by(connection, owner)
    shown = {
        f"{entry.kind}_id": entry.name,
        "type": trigger.type,
        "enabled": entry.enabled,
        "revision": entry.revision,
        "config": trigger.shown(),
        "when": trigger.when,
        "last_run": last and {"run_id": last[0], "state": last[1]},
        "problem": state.attention and state.attention.message,
        "updated_at": timestamp(entry.updated_at),
    }
    if isinstance(trigger, Schedule):
        slot = formats.load(schedule.Cursor, state.notes, owner).slot
        shown["next_run_at"] = timestamp(slot) if entry.enabled else None
    return shown


def documents(connection: Connection, kind: Kind) -> list[Document]:
    return [document(connection, entry) for entry in registry.listed(connection, kind)]

"""A schedule's errand. It sleeps until the next slot, and beat's sweep rings for it then."""

import uuid
from datetime import datetime

from relay.base.errors import Refused
from relay.contracts import events
from relay.contracts.schedule import Schedule
from relay.contracts.values import Value, timestamp
from relay.engine.steps import Engine
from relay.store import database, registry
from relay.triggers import launch
from relay.triggers.context import Errand
from relay.triggers.machine import errand_id
from relay.workflows import store as workflow_store


class Cursor(Value):
    slot: datetime
    """The first one that has not been dealt with."""


class Skipped(events.Event):
    type = "schedule.skipped"
    lane = events.TRACE
    slot: str
    unfinished_id: str


def run(errand: Errand) -> None:
    schedule, slot, own = errand.order(Schedule), errand.notes(Cursor).slot, errand.terms.id
    if slot <= errand.query(database.now):
        key = f"{own}:{timestamp(slot)}"
        if not errand.query(lambda connection: workflow_store.launched(connection, key)):
            unfinished = errand.query(lambda connection: workflow_store.unfinished(connection, own))
            if unfinished and not schedule.overlap:
                errand.report(Skipped(slot=timestamp(slot), unfinished_id=min(unfinished)))
            else:
                run_id = errand.persist(
                    lambda: launch.start(errand.engine, schedule.launch, key, trigger=own)
                )
                errand.report(launch.Launched(run_id=run_id))
        slot = schedule.clock.next_slot(slot, errand.query(database.now))  # one run for all missed
        errand.note(Cursor(slot=slot))
    errand.sleep((slot - errand.query(database.now)).total_seconds())


def run_now(engine: Engine, name: str) -> str:
    """Start one run outside the slots, also of a disabled schedule."""
    own = errand_id(registry.Kind.SCHEDULE, name)
    with engine.database.begin() as connection:
        entry = registry.get(connection, registry.Kind.SCHEDULE, name)
        unfinished = workflow_store.unfinished(connection, own)
    schedule = Schedule.model_validate(entry.config)
    if unfinished and not schedule.overlap:
        raise Refused(
            f"{min(unfinished)} has not ended, and the runs of {name} do not overlap. "
            f"See `relay watch {min(unfinished)}`."
        )
    return launch.start(engine, schedule.launch, f"{own}:{uuid.uuid4().hex}", trigger=own)

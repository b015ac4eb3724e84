"""A schedule's system job.

It sleeps until the next slot, when beat's sweep wakes a worker for it.
"""

import uuid
from pathlib import Path

from relay.base.errors import Refused
from relay.contracts.schedule import Cursor, Schedule
from relay.contracts.spec import Folder
from relay.contracts.values import timestamp
from relay.engine.steps import Engine
from relay.store import database, registry
from relay.triggers import launch, skips
from relay.triggers.context import SystemJob
from relay.triggers.machine import system_job_id
from relay.workflows import store as workflow_store
from relay.workspace import checkout

HELD_SECONDS = 30


def run(job: SystemJob) -> None:
    schedule, slot, owner = job.input(Schedule), job.notes(Cursor).slot, job.spec.id
    if slot <= job.query(database.now):
        key = f"{owner}:{timestamp(slot)}"
        if not job.query(lambda connection: workflow_store.launched(connection, key)):
            unfinished = job.query(lambda connection: workflow_store.unfinished(connection, owner))
            if unfinished and not schedule.overlap:
                skips.record(
                    job, skips.Skipped(slot=timestamp(slot), unfinished_id=min(unfinished))
                )
            elif operation := _unfinished_operation(schedule):
                job.sleep(HELD_SECONDS, problem=f"{operation} The run starts once that is over.")
                return
            else:
                run_id = job.retry_on_outage(
                    lambda: launch.start(job.engine, schedule.launch, key, trigger=owner)
                )
                job.report(launch.Launched(run_id=run_id))
        now = job.query(database.now)
        skips.record_if_late(job, schedule.clock, slot, now, key)
        slot = schedule.clock.next_slot(slot, now)  # one run for all that were missed
        job.save_notes(Cursor(slot=slot))
    job.sleep((slot - job.query(database.now)).total_seconds())


def _unfinished_operation(schedule: Schedule) -> str | None:
    place = schedule.launch.place
    if isinstance(place, Folder) and Path(place.root).is_dir():
        return checkout.unfinished_operation(Path(place.root))
    return None


def run_now(engine: Engine, name: str) -> str:
    """Start one run outside the slots, also of a disabled schedule."""
    owner = system_job_id(registry.Kind.SCHEDULE, name)
    with engine.database.begin() as connection:
        entry = registry.get(connection, registry.Kind.SCHEDULE, name)
        unfinished = workflow_store.unfinished(connection, owner)
    schedule = entry.read(Schedule)
    if unfinished and not schedule.overlap:
        raise Refused(
            f"{min(unfinished)} has not ended, and the runs of {name} do not overlap. "
            f"See `relay watch {min(unfinished)}`."
        )
    return launch.start(engine, schedule.launch, f"{owner}:{uuid.uuid4().hex}", trigger=owner)

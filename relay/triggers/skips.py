"""The slots at which a schedule did not run: recorded by its job, and read by the digest."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import Connection, func, select

from relay.base.errors import UnreadableRecord
from relay.contracts.events import TRACE, Event, JobBlocked, JobDeferred
from relay.contracts.schedule import Clock, Cursor, Schedule
from relay.contracts.values import Value, timestamp
from relay.engine.batch import Batch
from relay.store import formats, registry
from relay.store.tables import errands, events, subjects
from relay.triggers import store as trigger_store
from relay.triggers.context import SystemJob
from relay.triggers.machine import ProblemReported, system_job_id
from relay.workflows import store as workflow_store

LATE = timedelta(minutes=5)
MOST_COUNTED, PROBLEM_LENGTH = 10_000, 1000
PROBLEMS = (JobBlocked.type, JobDeferred.type, ProblemReported.type)


class Skipped(Event):
    type = "schedule.skipped"
    lane = TRACE
    slot: str
    unfinished_id: str


class Missed(Event):
    """The job came late to `slot`. It starts at most one run for it and all that were due since."""

    type = "schedule.missed"
    lane = TRACE
    slot: str
    slots: int
    run_id: str | None
    problem: str | None
    """Why it could not start. None if no worker had tried."""


class Lapse(Value):
    schedule: str
    person: str | None
    project: str | None
    cause: Literal["overlap", "away", "problem"]
    first_slot: datetime
    slots: int
    """How many were due, of which one has run late if there is a `run_id`."""
    run_id: str | None = None
    unfinished_id: str | None = None
    problem: str | None = None
    overdue: bool = False
    """The schedule has still not come to them."""


def record(job: SystemJob, event: Skipped | Missed) -> None:
    """Once for each slot, however often a crash repeats the job."""
    claim, key = job.claim, f"{event.type}:{event.slot}"

    def plan(batch: Batch) -> None:
        update = batch.load(claim.owner)
        update.change.fence = claim.fence  # a successor may have run this very slot
        batch.apply(update, event, claim.worker, key, claim.generation)

    job.commit(plan)


def record_if_late(job: SystemJob, clock: Clock, slot: datetime, now: datetime, key: str) -> None:
    """`key` is that of the slot's run, if it got one."""
    if now - slot > LATE:
        missed = Missed(
            slot=timestamp(slot),
            slots=clock.count_slots(slot, now, MOST_COUNTED),
            run_id=job.query(lambda connection: workflow_store.launched(connection, key)),
            problem=job.query(lambda connection: _problem(connection, job.spec.id, slot)),
        )
        record(job, missed)


def between(connection: Connection, since: datetime, until: datetime) -> list[Lapse]:
    """Those recorded in that time, and those of schedules that are overdue at its end."""
    lapses = [*_recorded(connection, since, until), *_overdue(connection, until)]
    return sorted(lapses, key=lambda lapse: (lapse.schedule, lapse.first_slot))


def _recorded(connection: Connection, since: datetime, until: datetime) -> Iterator[Lapse]:
    payload, slot = events.c.payload, events.c.payload["slot"].astext
    whose = (events.c.owner, subjects.c.person, subjects.c.project)
    schedules = select(errands.c.id).where(errands.c.id.startswith("schedule:"))
    within = (
        subjects.c.id == events.c.owner,
        events.c.owner.in_(schedules),
        events.c.created_at > since,
        events.c.created_at <= until,
    )
    unfinished = payload["unfinished_id"].astext
    skipped = select(*whose, unfinished.label("run"), func.min(slot), func.count())
    skipped = skipped.where(events.c.type == Skipped.type, *within).group_by(*whose, "run")
    for owner, person, project, run_id, first, count in connection.execute(skipped):
        yield Lapse(
            schedule=owner.partition(":")[2],
            person=person,
            project=project,
            cause="overlap",
            first_slot=first,
            slots=count,
            unfinished_id=run_id,
        )
    missed = select(*whose, payload).where(events.c.type == Missed.type, *within)
    for owner, person, project, stored in connection.execute(missed):
        event = Missed.model_validate(stored)
        if event.run_id or event.slots > 1:  # else its one slot was skipped, and is told as that
            yield Lapse(
                schedule=owner.partition(":")[2],
                person=person,
                project=project,
                cause="problem" if event.problem else "away",
                first_slot=datetime.fromisoformat(event.slot),
                slots=event.slots,
                run_id=event.run_id,
                problem=event.problem,
            )


def _overdue(connection: Connection, now: datetime) -> Iterator[Lapse]:
    for entry in registry.listed(connection, registry.Kind.SCHEDULE):
        owner = system_job_id(entry.kind, entry.name)
        with suppress(UnreadableRecord):  # the inbox lists it as needing a person
            notes = trigger_store.load(connection, owner).state.notes
            if entry.enabled and now - (slot := formats.load(Cursor, notes, owner).slot) > LATE:
                problem = _problem(connection, owner, slot)
                yield Lapse(
                    schedule=entry.name,
                    person=entry.person,
                    project=entry.project,
                    cause="problem" if problem else "away",
                    first_slot=slot,
                    slots=entry.read(Schedule).clock.count_slots(slot, now, MOST_COUNTED),
                    problem=problem,
                    overdue=True,
                )


def _problem(connection: Connection, owner: str, slot: datetime) -> str | None:
    """The last reason why the job could not start this slot's run. A retry clears it elsewhere."""
    reason = func.left(events.c.payload["reason"].astext, PROBLEM_LENGTH)
    query = select(reason).where(
        events.c.owner == owner, events.c.type.in_(PROBLEMS), events.c.created_at >= slot
    )
    found: str | None = connection.scalar(query.order_by(events.c.cursor.desc()).limit(1))
    return found

"""Works out why jobs are not running. Nothing is stored, since a reason changes without a step."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection, func, select

from relay.contracts.events import CONTROL as CONTROL_LANE
from relay.contracts.events import JobBlocked, JobDeferred
from relay.contracts.values import clip
from relay.contracts.wait import Reason, Wait
from relay.engine import machines, outbox, routing, runners, shares
from relay.engine.machines import Machine
from relay.engine.runners import Health, Member
from relay.store.tables import events, jobs

START_CONTROL = "Start one with `relay up`."
START_THERE = "Only a control worker there can do it. Start one with `relay up`."
NOT_TAKEN = "Its control worker is up, but is busy or gets no message. Check beat and Redis."
CAUSE_LENGTH = 300
LATE = timedelta(seconds=30)
"""By then the sweep has rung for a job many times."""


@dataclass(frozen=True)
class Unclaimed:
    """A job that no worker holds."""

    owner: str
    kind: str
    needs: list[str]
    due_at: datetime
    overdue: timedelta
    """Negative until it is due."""
    waits_for: list[str] | None

    @property
    def is_due(self) -> bool:
        return self.overdue >= timedelta()


def unclaimed(connection: Connection, owners: Collection[str]) -> list[Unclaimed]:
    if not owners:
        return []
    job, overdue = jobs.c, func.clock_timestamp() - jobs.c.due_at
    query = select(job.owner, job.kind, job.needs, job.due_at, overdue, job.waits_for)
    rows = connection.execute(query.where(outbox.UNCLAIMED, job.owner.in_(owners)))
    return [Unclaimed(*row) for row in rows]


def explain(
    connection: Connection, waiting: Sequence[Unclaimed], lease_seconds: float
) -> dict[str, Wait]:
    """The wait of each job, by owner. One that sleeps for other subjects is left to its feature."""
    found = explain_without_runners(connection, waiting)
    if due := [job for job in waiting if job.is_due and routing.RUNNER in job.needs]:
        found |= _for_runners(connection, due, runners.fleet(connection, lease_seconds))
    return found


def explain_without_runners(
    connection: Connection, waiting: Sequence[Unclaimed]
) -> dict[str, Wait]:
    """As `explain`, but without the jobs that are due on a runner."""
    delayed = [job for job in waiting if not (job.is_due or job.waits_for)]
    found = _retries(connection, delayed) if delayed else {}
    due = [job for job in waiting if job.is_due and routing.RUNNER not in job.needs]
    known = machines.known(connection) if due else []
    return found | {job.owner: wait for job in due if (wait := _for_control(job, known))}


def _retries(connection: Connection, delayed: Sequence[Unclaimed]) -> dict[str, Wait]:
    failed = events.c.type.in_([JobDeferred.type, JobBlocked.type])
    query = select(events.c.owner, events.c.payload["reason"].astext).where(
        events.c.owner.in_([job.owner for job in delayed]), events.c.lane == CONTROL_LANE, failed
    )
    rows = connection.execute(query.order_by(events.c.cursor))  # so that the newest stays
    causes: dict[str, str | None] = dict(rows.all())
    return {
        job.owner: Wait(
            reason=Reason.RETRY,
            until=job.due_at,
            detail=clip(causes.get(job.owner) or "", CAUSE_LENGTH),
        )
        for job in delayed
    }


def _for_runners(
    connection: Connection, due: Sequence[Unclaimed], fleet: Sequence[Member]
) -> dict[str, Wait]:
    """Runners that offer different things have different lines. A job's best place counts."""
    places: dict[str, int] = {}
    for offers in {member.runner.offers for member in fleet if member.state is Health.READY}:
        if owners := [job.owner for job in due if offers.issuperset(job.needs)]:
            places |= dict.fromkeys({*owners} - {*places}, 0)
            for owner, place in shares.places(connection, offers, owners).items():
                places[owner] = min(place, places[owner] or place)
    slots = {owner: Wait(reason=Reason.SLOT, place=at) for owner, at in places.items() if at}
    unserved = [job for job in due if job.owner not in places]
    reasons = {needs: _no_runner(needs, fleet) for needs in {tuple(j.needs) for j in unserved}}
    return slots | {job.owner: reasons[tuple(job.needs)] for job in unserved}


def _no_runner(needs: Sequence[str], fleet: Sequence[Member]) -> Wait:
    """Why no runner that is ready meets these needs, from the one that came closest."""
    able = [m for m in fleet if m.runner.but(disk_problem=None).offers.issuperset(needs)]
    for member in able:
        runner = member.runner
        if member.state is Health.UNHEALTHY:
            reason = Reason.DISK if runner.disk_problem else Reason.STALLED
            problem = runner.disk_problem or runner.problem or ""
            return Wait(reason=reason, machine=runner.name, detail=problem)
    for member in able:
        if member.state is Health.DRAINING:
            return Wait(reason=Reason.DRAINING, machine=member.runner.name)
    if last := max(able, key=lambda member: member.seen_at, default=None):
        return Wait(reason=Reason.MACHINE, machine=last.runner.name, since=last.seen_at)
    any_up = any(member.state is not Health.GONE for member in fleet)
    return Wait(reason=Reason.RUNNER, detail="" if any_up else routing.NO_RUNNER)


def _for_control(job: Unclaimed, known: Sequence[Machine]) -> Wait | None:
    """None while a control worker can be expected to take the job at any moment."""
    able = [machine for machine in known if machine.offers.issuperset(job.needs)]
    if up := sorted(machine.name for machine in able if machine.is_up):
        is_late = job.overdue > LATE
        return Wait(reason=Reason.STALLED, machine=up[0], detail=NOT_TAKEN) if is_late else None
    if routing.CONTROL in job.needs:
        since = max(filter(None, (machine.control_seen_at for machine in able)), default=None)
        return Wait(reason=Reason.CONTROL_WORKER, since=since, detail=START_CONTROL)
    # The first release recorded no machines, so one may be known only by its queue.
    name, since = (able[0].name, able[0].seen_at) if able else (job.needs[0], None)
    return Wait(reason=Reason.MACHINE, machine=name, since=since, detail=START_THERE)

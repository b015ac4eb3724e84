"""What workflows are waiting for, other than a person."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from relay.contracts.wait import Reason, Wait
from relay.engine import waits
from relay.engine.waits import Unclaimed
from relay.store.tables import workflows
from relay.workflows.state import Stage


def of(connection: Connection, run_ids: Collection[str], lease_seconds: float) -> dict[str, Wait]:
    """The wait of each workflow that has one. The number of queries does not grow with the ids."""
    unclaimed = waits.unclaimed(connection, run_ids)
    found = waits.explain(connection, unclaimed, lease_seconds)
    if not (asleep := [job for job in unclaimed if job.waits_for and not job.is_due]):
        return found
    # Not for a landing: two of them can name each other for a moment.
    parts = {each for job in asleep if job.kind != Stage.DELIVER for each in job.waits_for or ()}
    inner = of(connection, parts, lease_seconds) if parts else {}
    is_race = workflows.c.run_id.in_([job.owner for job in asleep]) & (
        workflows.c.terms["race"].as_integer() > 1
    )
    races = set(connection.scalars(select(workflows.c.run_id).where(is_race)))
    return found | {job.owner: _for_others(job, job.owner in races, inner) for job in asleep}


def of_one(connection: Connection, run_id: str, lease_seconds: float) -> Wait | None:
    return of(connection, [run_id], lease_seconds).get(run_id)


def _for_others(job: Unclaimed, is_race: bool, inner: dict[str, Wait]) -> Wait:
    others = tuple(job.waits_for or ())
    if job.kind == Stage.DELIVER:
        return Wait(reason=Reason.LANDING, others=others)
    parts = Reason.RACERS if is_race else Reason.NODES
    wait = Wait(reason=Reason.REVIEW if job.kind == Stage.REVIEW else parts, others=others)
    if not inner.keys() >= set(others):
        return wait
    return wait.but(cause=min((inner[other] for other in others), key=lambda w: w.place or 0))

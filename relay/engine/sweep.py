"""The periodic sweep: requeues jobs whose worker is lost, and rings again for jobs that are due."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from redis import RedisError

from relay.base.errors import Fenced, RelayError
from relay.contracts import events
from relay.engine import outbox, routing, skipping
from relay.engine.batch import Batch
from relay.engine.commits import RequeueJob
from relay.engine.doorbell import KEY_PREFIX
from relay.engine.outbox import JobClaim
from relay.engine.steps import Engine
from relay.store.database import DatabaseDown, NewerSchema
from relay.store.tables import REVISION

MOST_RINGS = 64
"""For a queue of control workers. Each message makes a thread take jobs until none is due."""
DEAD_AFTER = 1 / 3
"""In leases: how long a worker whose connection has closed must be silent to count as dead."""
LASTING_AFTER = 20
"""In leases: how long no runner must fit a job for that to be more than a restart."""
UNMATCHED_SINCE = f"{KEY_PREFIX}unmatched-since:"

ANY_WORK = """
    SELECT relay_accepts(%s),
        EXISTS (SELECT FROM jobs WHERE worker IS NOT NULL OR due_at <= clock_timestamp())
"""
# A restart of Postgres closes every connection, so that says nothing about the claims before it.
DISCONNECTED = """
    SELECT job_id FROM jobs
    WHERE job_id = ANY(%s) AND server_started_at = pg_postmaster_start_time()
        AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = backend_pid)
"""


def sweep(engine: Engine) -> list[str]:
    """Returns the subjects whose lost job stays claimed, because they could not be stepped."""
    with engine.database.autocommit() as connection:
        accepted, any_work = connection.exec_driver_sql(ANY_WORK, (REVISION,)).one()
    if not accepted:
        raise NewerSchema
    # Asked only once Postgres has answered: after its outage, runners too need time to be heard.
    settled = engine.leases.settled()
    if not any_work:
        return []
    stuck = [claim.owner for claim, loss in _lost(engine) if not _requeue(engine, claim, loss)]
    _ring_for_backlog(engine, settled=settled)
    return stuck


def _lost(engine: Engine) -> list[tuple[JobClaim, events.JobLost]]:
    """The claims of dead workers, and those of frozen or unreachable ones after a whole lease."""
    leases, brief = engine.leases, DEAD_AFTER * engine.leases.seconds
    with engine.database.autocommit() as connection:
        held = outbox.held_for(connection, brief)
    if not (silent := leases.unrenewed(held, brief)):
        return []
    with engine.database.autocommit() as connection:
        job_ids = [claim.job_id for claim in silent]
        closed = set(connection.exec_driver_sql(DISCONNECTED, (job_ids,)).scalars())
        old = outbox.held_for(connection, leases.seconds)
    lapsed = leases.lapsed(old)
    watched = leases.watched_for()  # last, in case Redis was wiped since this sweep began
    return [
        (claim, events.JobLost(worker=claim.worker, died=died))
        for claim in silent
        if ((died := claim.job_id in closed) and watched >= brief)
        or (claim in lapsed and watched >= leases.seconds)
    ]


def _ring_for_backlog(engine: Engine, *, settled: bool) -> None:
    with engine.database.autocommit() as connection:
        backlog = outbox.backlog(connection)
        runners = engine.live_runners(connection) if backlog else []
    due: dict[str, float] = defaultdict(float)
    slots = {runner.queue: runner.slots for runner in runners}
    for group in backlog:
        queues = routing.queues(group.needs, runners)
        if settled and not queues:
            _raise_unmatched(engine, group.needs, runners)
        rings = []
        for queue in queues:
            # Runners share the jobs, or each job would make every one of them look.
            due[queue] += group.count / len(queues)
            wanted = min(math.ceil(due[queue]), slots.get(queue, MOST_RINGS))
            lacking = wanted - engine.leases.redis.llen(KEY_PREFIX + queue)
            rings += [queue] * min(lacking, group.count)
        engine.doorbell.ring(group.kind, rings)


def suspend(engine: Engine, workers: Sequence[str]) -> None:
    """Let the jobs of workers that are about to be stopped save their work. `release` them next."""
    with engine.database.autocommit() as connection:
        claims = outbox.held_by(connection, workers)
    engine.leases.suspend(claims)


def release(engine: Engine, workers: Sequence[str], *, dead: bool = True) -> None:
    """Requeue the jobs of workers that were stopped on purpose, and unlock for `dead` ones."""
    with engine.database.autocommit() as connection:
        claims = outbox.held_by(connection, workers)
    for claim in claims:
        give_back(engine, claim)
        if dead:
            with suppress(RedisError):
                engine.leases.unlock(claim)


def give_back(engine: Engine, claim: JobClaim) -> None:
    """Requeue a job without counting a loss."""
    _requeue(engine, claim, events.JobReleased(worker=claim.worker))


def _requeue(engine: Engine, claim: JobClaim, event: events.Event) -> bool:
    """False if the subject was skipped, so that its job is still claimed."""

    def plan(batch: Batch) -> None:
        update = batch.load(claim.owner)
        update.change.fence, update.change.job = claim.fence, RequeueJob()
        key = f"requeued:{claim.job_id}:{claim.generation}"
        batch.apply(update, event, "sweep", key, claim.generation)

    with _isolated(engine, claim.owner, claim.job_id):
        with suppress(Fenced):
            engine.commit(plan)
        return True
    return False


def _raise_unmatched(engine: Engine, needs: Sequence[str], runners: list[routing.Runner]) -> None:
    with engine.database.autocommit() as connection:
        jobs = outbox.unnoticed(connection, needs)
    seconds = engine.leases.watched_for(UNMATCHED_SINCE + " ".join(needs))
    lasting = seconds >= LASTING_AFTER * engine.leases.seconds
    for owner, job_id, generation in jobs:
        with _isolated(engine, owner, job_id):
            engine.report_unmatched(owner, job_id, generation, runners, lasting=lasting)


@contextmanager
def _isolated(engine: Engine, owner: str, job_id: int) -> Iterator[None]:
    """Skip a subject that cannot be read or stepped, so that the sweep goes on for the others."""
    try:
        yield
    except (DatabaseDown, NewerSchema):
        raise
    except Exception as error:  # noqa: BLE001 (whatever is wrong is wrong with this one subject)
        reason = str(error) if isinstance(error, RelayError) else f"Its step failed: {error!r}"
        skipping.announce(engine, owner, job_id, "the sweep", reason)

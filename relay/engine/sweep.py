"""The periodic sweep: requeues jobs whose worker is lost, and rings again for jobs that are due."""

from collections import Counter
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
from relay.store.database import DatabaseDown, NewerSchema, check_revision

MOST_RINGS = 1000
RINGS_PER_SLOT = 16


def sweep(engine: Engine) -> list[str]:
    """Returns the subjects whose lost job stays claimed, because they could not be stepped."""
    with engine.database.autocommit() as connection:
        check_revision(connection)
        held = outbox.held_for(connection, engine.leases.seconds)
    # Asked only once Postgres has answered: after its outage, runners too need time to be heard.
    settled = engine.leases.settled()
    stuck = _requeue_lost(engine, held) if settled else []
    with engine.database.autocommit() as connection:
        backlog = outbox.backlog(connection)
        runners = engine.live_runners(connection) if backlog else []
    due: Counter[str] = Counter()
    slots = {runner.queue: runner.slots for runner in runners}
    for group in backlog:
        queues = routing.queues(group.needs, runners)
        due.update(dict.fromkeys(queues, group.count))
        if settled and not queues:
            _raise_unmatched(engine, group.needs, runners)
        for queue in queues:
            most = RINGS_PER_SLOT * slots[queue] if queue in slots else MOST_RINGS
            lacking = min(due[queue], most) - engine.leases.redis.llen(KEY_PREFIX + queue)
            engine.doorbell.ring(group.kind, [queue] * min(lacking, group.count))
    return stuck


def _requeue_lost(engine: Engine, claims: set[JobClaim]) -> list[str]:
    lapsed = engine.leases.lapsed(claims)
    if not lapsed or not engine.leases.settled():  # wiped since this sweep began
        return []
    return [c.owner for c in lapsed if not _requeue(engine, c, events.JobLost(worker=c.worker))]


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
    for owner, job_id, generation in jobs:
        with _isolated(engine, owner, job_id):
            engine.report_unmatched(owner, job_id, generation, runners)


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

"""The sweep makes Redis dispensable: it requeues lost jobs, and rings for those that are due."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from redis import RedisError

from relay.base.errors import Fenced
from relay.contracts import events
from relay.engine import outbox, routing
from relay.engine.doorbell import KEY_PREFIX
from relay.engine.steps import Engine
from relay.store.database import check_revision

MOST_RINGS = 1000
RINGS_PER_SLOT = 16


def sweep(engine: Engine) -> None:
    with engine.database.begin() as connection:
        check_revision(connection)
        held = outbox.held_for(connection, engine.leases.seconds)
    # Asked only once Postgres has answered: after its outage, runners too need time to be heard.
    if settled := engine.leases.settled():
        _requeue_lost(engine, held)
    with engine.database.begin() as connection:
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


def _requeue_lost(engine: Engine, tickets: set[outbox.Ticket]) -> None:
    lapsed = engine.leases.lapsed(tickets)
    if not lapsed or not engine.leases.settled():  # wiped since this sweep began
        return
    with engine.database.begin() as connection:
        lapsed = outbox.unlocked(connection, lapsed)
    for ticket in lapsed:
        _requeue(engine, ticket, events.JobLost(worker=ticket.worker))


def release(engine: Engine, workers: Sequence[str], *, dead: bool = True) -> None:
    """Give back the jobs of workers that stop on purpose. A live one lets its own locks go."""
    with engine.database.begin() as connection:
        tickets = outbox.held_by(connection, workers)
    for ticket in tickets:
        give_back(engine, ticket)
        if dead:
            with suppress(RedisError):
                engine.leases.unlock(ticket)


def give_back(engine: Engine, ticket: outbox.Ticket) -> None:
    """Requeue a job without counting a loss."""
    _requeue(engine, ticket, events.JobReleased(worker=ticket.worker))


def _requeue(engine: Engine, ticket: outbox.Ticket, event: events.Event) -> None:
    with suppress(Fenced), engine.transaction(ticket.owner) as transaction:
        outbox.fence(transaction.connection, ticket)
        outbox.requeue(transaction.connection, ticket)
        key = f"requeued:{ticket.job_id}:{ticket.generation}"
        engine.advance(transaction, event, "sweep", key, ticket.generation)


def _raise_unmatched(engine: Engine, needs: Sequence[str], runners: list[routing.Runner]) -> None:
    with engine.database.begin() as connection:
        jobs = outbox.unnoticed(connection, needs)
    for job_id, generation, run_id in jobs:
        with engine.transaction(run_id) as transaction:
            if outbox.is_waiting(transaction.connection, job_id):
                missing = events.CapabilityMissing(reason=transaction.subject.explain(runners))
                engine.advance(transaction, missing, "sweep", f"unmatched:{job_id}:{generation}")

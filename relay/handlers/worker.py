"""Claims jobs and runs their handlers. Whatever a handler does, its workflow hears of it."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress

from relay.engine import Engine
from relay.errors import Fenced, RelayError, TryLater
from relay.executors.registry import EXECUTORS, Registry
from relay.handlers import attempt, decide, deliver, review, turn, verify
from relay.handlers.job import Hold, Job, persistently
from relay.jobs import outbox
from relay.jobs.keeper import Keeper
from relay.jobs.outbox import Ticket
from relay.machines import events
from relay.machines.conversation import TURN
from relay.machines.state import Stage
from relay.store.database import DatabaseDown

log = logging.getLogger(__name__)

HANDLERS: dict[str, Callable[[Job], None]] = {
    Stage.VERIFY: verify.run,
    Stage.REVIEW: review.run,
    Stage.DECIDE: decide.run,
    Stage.DELIVER: deliver.run,
}


class Worker:
    def __init__(
        self, engine: Engine, role: str, offers: Collection[str], executors: Registry = EXECUTORS
    ) -> None:
        self.engine, self.offers, self.executors = engine, offers, executors
        self.name = f"{role}@{engine.settings.home.machine_name}"
        self._keeper = Keeper(engine.database, engine.leases)

    def close(self) -> None:
        self._keeper.close()

    def work(self, kinds: Collection[str], run_id: str | None = None) -> bool:
        """Run the oldest due job that this worker can do. False means that there was none."""
        try:
            with self.engine.database.begin() as connection:
                ticket = outbox.claim(connection, kinds, self.offers, self.name, run_id)
        except DatabaseDown as error:  # if the claim did commit, it has no lease and is swept up
            log.warning("%s", error)
            return False
        if ticket is None:
            return False
        log.info("%s job %s of %s: started", ticket.kind, ticket.job_id, ticket.owner)
        with self._keeper.keeping(ticket) as stopped, suppress(Fenced):
            if setback := self._run(ticket, stopped):
                persistently(lambda: self.engine.report(ticket, setback), stopped)
        return True

    def _run(self, ticket: Ticket, stopped: Callable[[], bool]) -> events.Event | None:
        try:
            settings = self.engine.settings.current()
            self.engine.redactor.learn_environment(settings.environment())
            self._handle(Hold(self.engine, ticket, settings, stopped))
        except Fenced:
            raise
        except TryLater as error:
            return events.JobDeferred(reason=str(error), seconds=error.seconds)
        except RelayError as error:
            return events.JobBlocked(reason=str(error))
        except Exception as error:
            log.exception("%s job %s of %s: failed", ticket.kind, ticket.job_id, ticket.owner)
            return events.JobBlocked(
                reason=f"The {ticket.kind} job failed in {self.name}: {error!r}"
            )
        return None

    def _handle(self, hold: Hold) -> None:
        if hold.ticket.kind == TURN:
            return turn.run(hold, self._keeper)
        job = Job.of(hold)
        if hold.ticket.kind == Stage.ATTEMPT:
            return attempt.run(job, self.executors)
        return HANDLERS[hold.ticket.kind](job)

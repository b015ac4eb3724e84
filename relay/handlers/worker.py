"""Claims jobs and runs their handlers. Whatever a handler does, its workflow hears of it."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress

from relay.engine import Engine
from relay.errors import Fenced, RelayError, TryLater
from relay.executors.registry import EXECUTORS, Registry
from relay.handlers import attempt, decide, deliver, verify
from relay.handlers.job import Job, persistently
from relay.jobs import outbox
from relay.jobs.keeper import Keeper
from relay.jobs.outbox import Ticket
from relay.machines import events
from relay.machines.state import Stage
from relay.store import workflows
from relay.store.database import DatabaseDown

log = logging.getLogger(__name__)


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
        log.info("%s job %s of %s: started", ticket.kind, ticket.job_id, ticket.run_id)
        with self._keeper.keeping(ticket) as stopped, suppress(Fenced):
            if setback := self._run(ticket, stopped):
                persistently(lambda: self.engine.report(ticket, setback), stopped)
        return True

    def _run(self, ticket: Ticket, stopped: Callable[[], bool]) -> events.Event | None:
        try:
            job = persistently(lambda: self._load(ticket, stopped), stopped)
            match Stage(ticket.kind):
                case Stage.ATTEMPT:
                    attempt.run(job, self.executors[job.terms.executor](job.settings))
                case Stage.VERIFY:
                    verify.run(job)
                case Stage.DECIDE:
                    decide.run(job)
                case Stage.DELIVER:
                    deliver.run(job)
        except Fenced:
            raise
        except TryLater as error:
            return events.JobDeferred(reason=str(error))
        except RelayError as error:
            return events.JobBlocked(reason=str(error))
        except Exception as error:
            log.exception("%s job %s of %s: failed", ticket.kind, ticket.job_id, ticket.run_id)
            return events.JobBlocked(
                reason=f"The {ticket.kind} job failed in {self.name}: {error!r}"
            )
        return None

    def _load(self, ticket: Ticket, stopped: Callable[[], bool]) -> Job:
        with self.engine.database.begin() as connection:
            found = workflows.load(connection, ticket.run_id)
            outbox.fence(connection, ticket)
        settings = self.engine.settings.current()
        origin, known = found.terms.origin, settings.environment()
        if origin.openai_base_url and origin.machine == settings.home.machine_id:
            settings = settings.for_endpoint(origin.openai_base_url)
        self.engine.redactor.learn_environment(known)
        self.engine.redactor.learn(known.get(name, "") for name in found.terms.config.secrets.names)
        return Job(
            self.engine,
            ticket,
            found.terms,
            found.state,
            found.created_at,
            found.updated_at,
            settings,
            stopped,
        )

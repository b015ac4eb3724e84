"""Claims jobs and runs their handlers. Whatever a handler does, its workflow hears of it."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

from relay.base import logs
from relay.base.errors import Fenced, RelayError, TryLater
from relay.base.settings import Settings
from relay.contracts import events
from relay.contracts.terms import GRAPH
from relay.engine import outbox
from relay.engine.context import Hold, persistently
from relay.engine.heartbeat import Keeper
from relay.engine.outbox import Ticket
from relay.engine.steps import Engine
from relay.engine.sweep import give_back
from relay.executors.registry import EXECUTORS, Registry
from relay.reviews import jobs
from relay.reviews.machine import TURN
from relay.store.database import DatabaseDown, NewerSchema
from relay.triggers.context import Errand
from relay.triggers.jobs import ERRANDS
from relay.triggers.machine import ERRAND
from relay.workflows.jobs import attempt, decide, deliver, graph, review, verify
from relay.workflows.jobs.context import Job
from relay.workflows.state import Stage

log = logging.getLogger(__name__)

HANDLERS: dict[str, Callable[[Job], None]] = {
    Stage.VERIFY: verify.run,
    Stage.REVIEW: review.run,
    Stage.DECIDE: decide.run,
    Stage.DELIVER: deliver.run,
}


class Worker:
    def __init__(
        self,
        engine: Engine,
        role: str,
        offers: Collection[str],
        executors: Registry = EXECUTORS,
        runner: str | None = None,
        keeper: Keeper | None = None,
    ) -> None:
        self.engine, self.offers, self.executors = engine, offers, executors
        self.runner = runner or engine.settings.home.machine_name
        self._learned: Settings | None = None
        self.name = f"{role}@{self.runner}"
        self.draining = False
        self.shunned: Collection[str] = ()
        """Owners whose jobs it takes only when asked for them by name."""
        self.calls = 0
        """How often it has looked for a job."""
        self.busy = 0
        """How many jobs it is claiming or running."""
        self._counting = threading.Lock()
        self._keeper = keeper or Keeper(engine.database, engine.leases)

    def close(self) -> None:
        self._keeper.close()

    def work(self, kinds: Collection[str], run_id: str | None = None) -> bool:
        """Run the oldest due job that this worker can do. False means that there was none."""
        with self._counted():  # first, so that a drain which finds none busy misses no claim
            if self.draining or (ticket := self._claim(kinds, run_id)) is None:
                return False
            owner = {TURN: "conversation", ERRAND: "errand"}.get(ticket.kind, "workflow")
            with (
                logs.about(**{owner: ticket.owner}, job=ticket.job_id),
                self._keeper.keeping(ticket) as stopped,
                ExitStack() as ids,
            ):
                try:
                    if setback := self._run(ticket, stopped, ids):
                        persistently(lambda: self.engine.report(ticket, setback), stopped)
                    if ticket.kind != ERRAND:  # a poll would fill the log
                        log.info("The %s job ended.", ticket.kind)
                except Fenced as error:
                    log.info("The %s job was given up. %s", ticket.kind, error)
        return True

    @contextmanager
    def _counted(self) -> Iterator[None]:
        with self._counting:
            self.calls += 1
            self.busy += 1
        try:
            yield
        finally:
            with self._counting:
                self.busy -= 1

    def _claim(self, kinds: Collection[str], run_id: str | None) -> Ticket | None:
        try:
            with self.engine.database.begin() as connection:
                return outbox.claim(connection, kinds, self.offers, self.name, run_id, self.shunned)
        except (DatabaseDown, NewerSchema) as error:  # a claim that did commit is swept up
            log.warning("%s", error)
            return None

    def _run(
        self, ticket: Ticket, stopped: Callable[[], bool], ids: ExitStack
    ) -> events.Event | None:
        try:
            self._handle(Hold(self.engine, ticket, self._settings(), stopped), ids)
        except Fenced:
            raise
        except TryLater as error:
            log.info("The %s job is put off: %s", ticket.kind, error)
            return events.JobDeferred(reason=str(error), seconds=error.seconds)
        except RelayError as error:
            log.warning("The %s job cannot go on: %s", ticket.kind, error)
            return self._blocked(ticket, str(error))
        except Exception as error:
            log.exception("The %s job failed.", ticket.kind)
            return self._blocked(ticket, f"The {ticket.kind} job failed in {self.name}: {error!r}")
        return None

    def _settings(self) -> Settings:
        """With what commands have handed over, whose secrets the redactor then knows."""
        if (settings := self.engine.settings.current()) is not self._learned:
            self.engine.redactor.learn_environment(self.engine.settings.environment())
            self._learned = settings
        return settings

    def _blocked(self, ticket: Ticket, reason: str) -> events.Event | None:
        """Ctrl-C also reaches a job's `git`. A fault that is real will show on the next runner."""
        if not self.draining:
            return events.JobBlocked(reason=reason)
        give_back(self.engine, ticket)
        return None

    def _handle(self, hold: Hold, ids: ExitStack) -> None:
        if hold.ticket.kind == ERRAND:
            errand = Errand.of(hold)
            return ERRANDS[errand.terms.kind](errand)
        if hold.ticket.kind == TURN:
            log.info("The turn job started.")
            return jobs.run(hold, self._keeper)
        job = Job.of(hold)
        if last := job.state.last:
            ids.enter_context(logs.about(attempt=last.attempt_id))
        log.info("The %s job started.", hold.ticket.kind)
        if hold.ticket.kind == Stage.ATTEMPT and job.state.executor(job.terms) == GRAPH:
            return graph.run(job)
        if hold.ticket.kind == Stage.ATTEMPT:
            return attempt.run(job, self.executors)
        return HANDLERS[hold.ticket.kind](job)

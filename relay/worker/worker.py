"""Claims jobs and runs their handlers. Whatever a handler does, its workflow hears of it."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

from relay.base import logs
from relay.base.errors import Fenced, RelayError, TryLater
from relay.base.settings import Settings
from relay.contracts import events
from relay.contracts.spec import GRAPH
from relay.engine import outbox
from relay.engine.context import JobContext, retry_on_outage
from relay.engine.heartbeat import Heartbeat
from relay.engine.outbox import JobClaim
from relay.engine.steps import Engine
from relay.engine.sweep import give_back
from relay.executors.registry import EXECUTORS, Registry
from relay.reviews import jobs
from relay.reviews.machine import TURN
from relay.store.database import DatabaseDown, NewerSchema
from relay.triggers.context import SystemJob
from relay.triggers.jobs import HANDLERS as SYSTEM_JOB_HANDLERS
from relay.triggers.machine import SYSTEM_JOB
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
        heartbeat: Heartbeat | None = None,
    ) -> None:
        self.engine, self.offers, self.executors = engine, offers, executors
        self.runner = runner or engine.settings.home.machine_name
        self._learned: Settings | None = None
        self.name = f"{role}@{self.runner}"
        self.draining = False
        self.skipped: Collection[str] = ()
        """Owners whose jobs it takes only when asked for them by name."""
        self.calls = 0
        """How often it has looked for a job."""
        self.busy = 0
        """How many jobs it is claiming or running."""
        self._counting = threading.Lock()
        self._heartbeat = heartbeat or Heartbeat(engine.database, engine.leases)

    def close(self) -> None:
        self._heartbeat.close()

    def work(self, kinds: Collection[str], run_id: str | None = None) -> bool:
        """Run the oldest due job that this worker can do. False means that there was none."""
        with self._counted():  # first, so that a drain which finds none busy misses no claim
            if self.draining or (claim := self._claim(kinds, run_id)) is None:
                return False
            owner = {TURN: "conversation", SYSTEM_JOB: "errand"}.get(claim.kind, "workflow")
            with (
                logs.about(**{owner: claim.owner}, job=claim.job_id),
                self._heartbeat.running(claim) as stopped,
                ExitStack() as ids,
            ):
                try:
                    if setback := self._run(claim, stopped, ids):
                        retry_on_outage(lambda: self.engine.report(claim, setback), stopped)
                    if claim.kind != SYSTEM_JOB:  # a poll would fill the log
                        log.info("The %s job ended.", claim.kind)
                except Fenced as error:
                    log.info("The %s job was given up. %s", claim.kind, error)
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

    def _claim(self, kinds: Collection[str], run_id: str | None) -> JobClaim | None:
        try:
            with self.engine.database.begin() as connection:
                return outbox.claim(connection, kinds, self.offers, self.name, run_id, self.skipped)
        except (DatabaseDown, NewerSchema) as error:  # a claim that did commit is swept up
            log.warning("%s", error)
            return None

    def _run(
        self, claim: JobClaim, stopped: Callable[[], bool], ids: ExitStack
    ) -> events.Event | None:
        try:
            self._handle(JobContext(self.engine, claim, self._settings(), stopped), ids)
        except Fenced:
            raise
        except TryLater as error:
            log.info("The %s job is put off: %s", claim.kind, error)
            return events.JobDeferred(reason=str(error), seconds=error.seconds)
        except RelayError as error:
            log.warning("The %s job cannot go on: %s", claim.kind, error)
            return self._blocked(claim, str(error))
        except Exception as error:
            log.exception("The %s job failed.", claim.kind)
            return self._blocked(claim, f"The {claim.kind} job failed in {self.name}: {error!r}")
        return None

    def _settings(self) -> Settings:
        """With what commands have handed over, whose secrets the redactor then knows."""
        if (settings := self.engine.settings.current()) is not self._learned:
            self.engine.redactor.learn_environment(self.engine.settings.environment())
            self._learned = settings
        return settings

    def _blocked(self, claim: JobClaim, reason: str) -> events.Event | None:
        """Ctrl-C also reaches a job's `git`. A fault that is real will show on the next runner."""
        if not self.draining:
            return events.JobBlocked(reason=reason)
        give_back(self.engine, claim)
        return None

    def _handle(self, context: JobContext, ids: ExitStack) -> None:
        if context.claim.kind == SYSTEM_JOB:
            system_job = SystemJob.of(context)
            return SYSTEM_JOB_HANDLERS[system_job.spec.kind](system_job)
        if context.claim.kind == TURN:
            log.info("The turn job started.")
            return jobs.run(context, self._heartbeat)
        job = Job.of(context)
        if last := job.state.last:
            ids.enter_context(logs.about(attempt=last.attempt_id))
        log.info("The %s job started.", context.claim.kind)
        if context.claim.kind == Stage.ATTEMPT and job.state.executor(job.spec) == GRAPH:
            return graph.run(job)
        if context.claim.kind == Stage.ATTEMPT:
            return attempt.run(job, self.executors)
        return HANDLERS[context.claim.kind](job)

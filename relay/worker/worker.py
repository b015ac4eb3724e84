"""Claims jobs and runs their handlers. If a handler fails, its subject is told why."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from relay.base import logs
from relay.base.errors import DiskFull, Fenced, NewerFormat, RelayError, TryLater, UnreadableRecord
from relay.base.settings import Settings
from relay.contracts import events
from relay.engine import outbox, routing, skipping, subjects
from relay.engine.commits import Change, RequeueJob
from relay.engine.context import JobContext, retry_on_outage
from relay.engine.heartbeat import Heartbeat
from relay.engine.outbox import JobClaim
from relay.engine.steps import Engine
from relay.engine.subjects import Feature
from relay.engine.sweep import give_back
from relay.executors.registry import EXECUTORS, Registry
from relay.store.database import DatabaseDown, NewerSchema
from relay.worker.suspects import Suspects

log = logging.getLogger(__name__)

SKIP_SECONDS = 300  # by then an operator may have corrected a damaged row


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
        self.name = routing.worker_name(self.runner, role)
        self.draining = False
        self.skipped: Collection[str] = ()
        """Owners whose jobs the caller wants left alone."""
        self._unreadable: dict[str, float] = {}
        """Owners whose data it could not read, with the time at which to try again."""
        self.calls = 0
        """How often it has looked for a job."""
        self.busy = 0
        """How many jobs it is claiming or running."""
        self._counting = threading.Lock()
        self._suspects = Suspects()
        self._heartbeat = heartbeat or Heartbeat(engine.database, engine.leases)

    def left_alone(self) -> list[str]:
        """The owners whose jobs it takes only when asked for them by name."""
        now = time.monotonic()
        return [*self.skipped, *(o for o, until in self._unreadable.copy().items() if until > now)]

    def close(self) -> None:
        self._heartbeat.close()

    def work(self, kinds: Collection[str], run_id: str | None = None) -> bool:
        """Run the next due job that this worker can do. False means that there was none."""
        with self._counted():  # first, so that a drain which finds none busy misses no claim
            if self.draining or (claimed := self._claim(kinds, run_id)) is None:
                return False
            claim, row = claimed
            with (
                logs.about(**{row.kind: claim.owner}, job=claim.job_id),
                self._heartbeat.running(claim) as stopped,
            ):
                try:
                    self._run_or_skip(claim, row, stopped)
                except (Fenced, NewerSchema) as error:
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

    def _claim(self, kinds: Collection[str], run_id: str | None) -> tuple[JobClaim, Any] | None:
        skipped = self.left_alone()
        try:
            with self.engine.database.autocommit() as connection:
                return outbox.claim(connection, kinds, self.offers, self.name, run_id, skipped)
        except (DatabaseDown, NewerSchema) as error:  # a claim that did commit is swept up
            log.warning("%s", error)
            return None

    def _run_or_skip(self, claim: JobClaim, row: Any, stopped: Callable[[], bool]) -> None:
        """Run the job. If its data cannot be read, requeue it unchanged for a worker that can."""
        engine, settings = self.engine, self._settings()
        try:
            subject = subjects.from_row(engine.features, row)
            job = JobContext(
                engine, self._heartbeat, claim, subject, settings, self.executors, stopped
            )
            with self._suspects.turn(job) as may_run:
                if may_run:
                    self._run(job)
        except UnreadableRecord as error:
            self._unreadable[claim.owner] = time.monotonic() + SKIP_SECONDS
            back, reason = Change(claim.owner, fence=claim.fence, job=RequeueJob()), str(error)

            def give_up() -> None:
                skipping.announce(engine, claim.owner, claim.job_id, self.name, reason)
                engine.write(back)

            retry_on_outage(give_up, stopped)

    def _run(self, job: JobContext[Any]) -> None:
        feature, attempt_id = self.engine.features[job.subject.kind], job.subject.attempt_id
        level = logging.INFO if feature.logs_jobs else logging.DEBUG
        with logs.about(**({"attempt": attempt_id} if attempt_id else {})):
            log.log(level, "The %s job started.", job.claim.kind)
            if failure := self._handle(feature, job):
                job.report(failure)
            log.log(level, "The %s job ended.", job.claim.kind)

    def _handle(self, feature: Feature, job: JobContext[Any]) -> events.Event | None:
        """Run the handler. If it fails, return the event that says so."""
        claim = job.claim
        try:
            with job.settings.disk.blamed():
                feature.run_job(job)
        except (Fenced, NewerSchema, NewerFormat):
            raise
        except TryLater as error:
            log.info("The %s job is put off: %s", claim.kind, error)
            full = isinstance(error, DiskFull) and job.settings.disk.problem() is not None
            return events.JobDeferred(reason=str(error), seconds=error.seconds, disk_full=full)
        except RelayError as error:
            log.warning("The %s job cannot go on: %s", claim.kind, error)
            return self._blocked(claim, str(error))
        except Exception as error:
            log.exception("The %s job failed.", claim.kind)
            return self._blocked(claim, f"The {claim.kind} job failed in {self.name}: {error!r}")
        return None

    def _settings(self) -> Settings:
        """The settings with the variables that commands have handed over, known to the redactor."""
        if (settings := self.engine.settings.current()) is not self._learned:
            self.engine.redactor.learn_environment(self.engine.settings.environment())
            self._learned = settings
        return settings

    def _blocked(self, claim: JobClaim, reason: str) -> events.Event | None:
        """The event for a failed job. In a drain it is requeued, as Ctrl-C may be the cause."""
        if not self.draining:
            return events.JobBlocked(reason=reason)
        give_back(self.engine, claim)
        return None

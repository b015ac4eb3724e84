"""The engine: steps a subject in memory, commits the result at once, and rings for new jobs."""

import hashlib
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import TypeVar

from sqlalchemy import Connection

from relay.base.errors import Fenced, NotFound, TryLater
from relay.base.settings import Settings
from relay.contracts.events import CapabilityMissing, Event, Request
from relay.engine import commits, routing, runners
from relay.engine.batch import Batch, Update
from relay.engine.commits import Change, Commit, Fence, StartJob
from relay.engine.doorbell import Doorbell
from relay.engine.leases import Leases
from relay.engine.outbox import JobClaim
from relay.engine.redis_client import connect
from relay.engine.subjects import AnySubject, Feature
from relay.store.database import Database, DatabaseDown
from relay.store.redaction import Redactor

MOST_TRIES = 200  # some writer wins every round, so only that many at once could starve one
T = TypeVar("T")


class Engine:
    def __init__(self, settings: Settings, features: Sequence[Feature]) -> None:
        assert settings.database_url
        assert settings.redis_url
        self.settings = settings
        self.features = {feature.subject_type.kind: feature for feature in features}
        self.database = Database(settings.database_url)
        self.doorbell = Doorbell(settings.redis_url)
        self.leases = Leases(connect(settings.redis_url), settings.lease_seconds)
        self.expects_runner = False
        """Set if a runner may be starting. Only the sweep then says that no runner fits a job."""
        self.redactor = Redactor()
        self.redactor.learn_environment(settings.environment())

    def close(self) -> None:
        self.doorbell.close()
        self.leases.redis.close()
        self.database.close()

    def load(self, subject_id: str) -> AnySubject:
        with self.database.autocommit() as connection:
            return self._batch(connection).load(subject_id).subject

    def live_runners(self, connection: Connection) -> list[routing.Runner]:
        return runners.live(connection, self.settings.lease_seconds)

    def commit(self, plan: Callable[[Batch], T], within: Connection | None = None) -> T | None:
        """Let `plan` fill a batch, and commit it. If another step came first, plan again.

        Returns what `plan` returned, or None if its idempotency key had been used. `within` joins
        the caller's transaction, and leaves it to the sweep to ring for the new jobs.
        """
        for _ in range(MOST_TRIES):
            with nullcontext(within) if within else self.database.autocommit() as connection:
                batch = self._batch(connection)
                result, commit = self._try(plan, batch)
            if commit.status == "duplicate":
                return None
            if commit.status == "committed":
                for update in batch.updates.values():
                    written = commit.written[(subject := update.subject).id]
                    update.subject = subject.changed(
                        subject.spec, subject.state, written["version"]
                    )
                    update.job_id = written["job_id"]
                if within is None:
                    self._ring(batch, commit)
                return result
        raise TryLater(f"{MOST_TRIES} commits in a row lost a race ({commit.detail}). Try again.")

    def write(self, change: Change) -> bool:
        """Commit a change that steps no machine. False if its idempotency key had been used."""

        def plan(batch: Batch) -> bool:
            batch.changes.append(change)
            return True

        return bool(self.commit(plan))

    def apply(self, subject_id: str, event: Event, source: str, key: str) -> int | None:
        """Apply an event, once for each `key`. Returns the id of the job that it starts, if any."""

        def plan(batch: Batch) -> Update:
            batch.apply(update := batch.load(subject_id), event, source, key)
            return update

        update = self.commit(plan)
        return update.job_id if update else None

    def request(self, subject_id: str, request: Request, key: str | None = None) -> int | None:
        """Apply what a person asks. Raises Refused if the state machine does."""
        return self.apply(subject_id, request, "person", request_key(request, key))

    def report(
        self,
        claim: JobClaim,
        event: Event,
        key: str = "",
        *,
        known: AnySubject | None = None,
        artifacts: Mapping[str, tuple[str, bytes]] | None = None,
    ) -> AnySubject:
        """Apply what a job reports, once for each type of event and `key`, and return the subject.

        Raises Fenced, changing nothing, if the claim is stale. With the subject as it was last
        `known`, this is one round trip unless someone else has stepped it since.
        """
        unused = [known] if known else []

        def plan(batch: Batch) -> Update:
            update = batch.assume(unused.pop()) if unused else batch.load(claim.owner)
            update.change.artifacts |= artifacts or {}
            report_in(batch, update, claim, event, key)
            return update

        update = self.commit(plan)
        return update.subject if update else self.load(claim.owner)

    def report_unmatched(
        self,
        subject_id: str,
        job_id: int,
        generation: int,
        live: Sequence[routing.Runner],
        *,
        lasting: bool = False,
    ) -> None:
        """Tell a subject that no runner can take its job, unless one has just claimed it."""

        def plan(batch: Batch) -> None:
            update = batch.load(subject_id)
            update.change.fence = Fence(job_id, generation, claimed=False)
            missing = CapabilityMissing(reason=update.subject.explain(live), lasting=lasting)
            key = f"unmatched:{job_id}:{generation}" + (":lasting" if lasting else "")
            batch.apply(update, missing, "relay", key)

        with suppress(Fenced, NotFound):
            self.commit(plan)

    def _batch(self, connection: Connection) -> Batch:
        return Batch(connection, self.features, self.redactor, self.settings)

    def _try(self, plan: Callable[[Batch], T], batch: Batch) -> tuple[T | None, Commit]:
        try:
            result = plan(batch)
        except Exception:
            # The error stands only if the machine saw the present state, and a new event.
            conditions = [change.conditions() for change in batch.changes]
            if not conditions or batch.connection.invalidated:
                raise
            if (commit := commits.commit(batch.connection, conditions)).status == "committed":
                raise
            return None, commit
        if not batch.changes:
            return result, Commit("committed")
        within = runners.MISSED_LEASES * self.settings.lease_seconds
        return result, commits.commit(batch.connection, batch.changes, within)

    def _ring(self, batch: Batch, commit: Commit) -> None:
        """Ring for the new jobs. A person is told at once that no runner fits, not by the sweep."""
        live = runners.available(commit.announcements)
        for woken in commit.woken:
            self.doorbell.ring(woken["kind"], routing.queues(woken["needs"], live))
        for update in batch.updates.values():
            if update.job_id is None or not isinstance(job := update.change.job, StartJob):
                continue
            queues, cause = routing.queues(job.needs, live), update.change.events[0]
            if not queues and cause.generation is None and not self.expects_runner:
                with suppress(DatabaseDown):
                    self._report_if_unmatched(update.subject.id, update.job_id, job)
            elif not job.delay:
                # A runner that has just ended a job looks for the next one without being rung.
                own = {r.queue for r in live if routing.worker_name(r.name) == cause.source}
                self.doorbell.ring(job.kind, [queue for queue in queues if queue not in own])

    def _report_if_unmatched(self, subject_id: str, job_id: int, job: StartJob) -> None:
        """The reason comes from all runners, of which a commit fetches only some that fit."""
        with self.database.autocommit() as connection:
            live = self.live_runners(connection)
        if not routing.queues(job.needs, live):
            self.report_unmatched(subject_id, job_id, 0, live)


def report_in(batch: Batch, update: Update, claim: JobClaim, event: Event, key: str) -> None:
    """Add a job's report to a batch, which then holds only while the claim does."""
    update.change.fence = claim.fence
    identity = _hashed(claim.job_id, claim.generation, event.type, key)
    batch.apply(update, event, claim.worker, identity, claim.generation)


def request_key(request: Request, key: str | None) -> str:
    """The idempotency key of a person's request. Without their `key`, each request is new."""
    return _hashed(request.type, key or uuid.uuid4().hex)


def _hashed(*fields: str | int) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:32]

"""What a job's handler is given: its claim, its subject, the database and the stop signal."""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection

from relay.base import clock
from relay.base.errors import Fenced
from relay.base.settings import Settings
from relay.contracts.events import Event
from relay.engine import subjects
from relay.engine.batch import Batch
from relay.engine.commits import Change, RequeueJob
from relay.engine.heartbeat import Heartbeat
from relay.engine.leases import POLL_SECONDS, SUSPEND_SECONDS
from relay.engine.outbox import JobClaim
from relay.engine.steps import Engine
from relay.engine.subjects import AnySubject
from relay.engine.sweep import give_back
from relay.store import artifacts
from relay.store.database import DatabaseDown

LONGEST_SLEEP = 3600

T = TypeVar("T")
S = TypeVar("S", bound=AnySubject)


class Suspended(Fenced):
    """The job is about to be paused or given back. It still holds its claim, to save its work."""


def retry_on_outage(action: Callable[[], T], stopped: Callable[[], bool]) -> T:
    """Repeat `action` until Postgres answers. It must be safe to repeat."""
    while True:
        try:
            return action()
        except DatabaseDown:
            if stopped():
                raise Fenced("This worker has lost Postgres, so the job is given up.") from None
            time.sleep(0.25)


@dataclass
class JobContext(Generic[S]):
    """A claimed job, with the database access and stop signal that its handler needs."""

    engine: Engine
    heartbeat: Heartbeat
    claim: JobClaim
    subject: S
    """As of the claim, and then of each report."""
    settings: Settings
    """As they were when the job started."""
    executors: Mapping[str, Any]
    """Those that the worker offers, by name."""
    stopped: Callable[[], bool]
    """Once this is true, the handler must end its processes and raise Fenced."""
    unsaved: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    """Artifacts that the next report stores."""

    @property
    def runner(self) -> str:
        """The name of the runner that holds the job. A worker is called `role@runner`."""
        return self.claim.worker.partition("@")[2]

    def retry_on_outage(self, action: Callable[[], T]) -> T:
        return retry_on_outage(action, self.stopped)

    def query(self, read: Callable[[Connection], T]) -> T:
        """Read from Postgres, waiting out an outage."""

        def run() -> T:
            with self.engine.database.autocommit() as connection:
                return read(connection)

        return self.retry_on_outage(run)

    def commit(self, plan: Callable[[Batch], T]) -> T | None:
        """`Engine.commit`, waiting out an outage."""
        return self.retry_on_outage(lambda: self.engine.commit(plan))

    def report(self, event: Event) -> None:
        """Step the subject with an event, waiting out an outage. Raises Fenced if too late."""
        key = uuid.uuid4().hex
        self.retry_on_outage(lambda: self.try_report(event, key))

    def try_report(self, event: Event, key: str) -> None:
        """As `report`, but raises DatabaseDown. Trying again with the same `key` is safe."""
        saving = dict(self.unsaved)  # another thread may report or add one meanwhile
        subject: Any = self.engine.report(
            self.claim, event, key, known=self.subject, artifacts=saving
        )
        self.subject = max(self.subject, subject, key=lambda known: known.version)
        for reference in saving:
            self.unsaved.pop(reference, None)

    def reload(self) -> None:
        """Read the subject again, after a `commit` that stepped it."""
        subject: Any = self.retry_on_outage(lambda: self.engine.load(self.claim.owner))
        self.subject = subject

    def refresh(self) -> None:
        """Read the subject again if the heartbeat has seen it change. Call it often."""
        if self.heartbeat.version(self.claim) > self.subject.version:
            subject: Any = self.engine.load(self.claim.owner)
            self.subject = max(self.subject, subject, key=lambda known: known.version)

    def put(self, kind: str, data: bytes) -> str:
        """Return a reference to the bytes, which are stored together with the next report."""
        reference = artifacts.reference(self.claim.owner, data)
        self.unsaved.setdefault(reference, (kind, data))
        return reference

    def get(self, reference: str) -> bytes:
        if unsaved := self.unsaved.get(reference):
            return unsaved[1]
        return self.query(lambda connection: artifacts.get(connection, reference, private=True))

    @contextmanager
    def suspendable(self) -> Iterator[Callable[[], None]]:
        """A block that a pause or an orderly stop waits for. Yields a function to call often.

        That raises Suspended when they do. Save the work, and let the error leave the block.
        """

        def check() -> None:
            if asked():
                raise Suspended("It was suspended.")

        try:
            with self.heartbeat.unsaved_work(self.claim) as asked:
                yield check
        except Suspended:
            # Whoever asked may wait for other jobs too, or have died since.
            deadline = clock.awake() + 1.5 * SUSPEND_SECONDS
            while not self.stopped() and clock.awake() < deadline:
                time.sleep(POLL_SECONDS)
            if not self.stopped():
                self.retry_on_outage(lambda: give_back(self.engine, self.claim))
            raise

    def requeue(self, seconds: float) -> None:
        """End this run of the job, and make it due again after that time."""
        self.retry_on_outage(lambda: self.engine.write(self._requeued(RequeueJob(seconds))))

    def wait_for(
        self,
        others: Sequence[str],
        look: Callable[[Connection], T | None],
        seconds: float = LONGEST_SLEEP,
    ) -> T | None:
        """Return what `look` finds. If None, the job is requeued until one of `others` wakes it."""

        def plan(batch: Batch) -> T | None:
            # Versions first: if one of them moves after the look, the commit fails and looks again.
            versions = subjects.versions(batch.connection, others)
            if (found := look(batch.connection)) is None:
                batch.changes.append(self._requeued(RequeueJob(seconds, tuple(others))))
                batch.changes += [Change(other, version=seen) for other, seen in versions.items()]
            return found

        return self.commit(plan)

    def _requeued(self, job: RequeueJob) -> Change:
        return Change(self.claim.owner, fence=self.claim.fence, job=job)

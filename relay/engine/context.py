"""A claimed job of any kind, as the code that does it sees it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection

from relay.base.errors import Fenced
from relay.base.settings import Settings
from relay.contracts.events import Event
from relay.engine import outbox
from relay.engine.outbox import JobClaim
from relay.engine.steps import Engine
from relay.reviews import store as review_store
from relay.reviews import views as review_views
from relay.store import artifacts, owners
from relay.store.database import DatabaseDown

LONGEST_SLEEP = 3600

T = TypeVar("T")


def retry_on_outage(action: Callable[[], T], stopped: Callable[[], bool]) -> T:
    """Outlast a Postgres restart. `action` must be safe to repeat."""
    while True:
        try:
            return action()
        except DatabaseDown:
            if stopped():
                raise Fenced("Neither server answers, so the job is given up.") from None
            time.sleep(0.25)


@dataclass
class JobContext:
    """What every kind of job has."""

    engine: Engine
    claim: JobClaim
    settings: Settings
    """As they were when the job started."""
    stopped: Callable[[], bool]

    @property
    def runner(self) -> str:
        """The name of the runner that holds the job. A worker is called `role@runner`."""
        return self.claim.worker.partition("@")[2]

    def retry_on_outage(self, action: Callable[[], T]) -> T:
        return retry_on_outage(action, self.stopped)

    def query(self, action: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self.engine.database.begin() as connection:
                return action(connection)

        return self.retry_on_outage(run)

    def report(self, event: Event, key: str | None = None) -> None:
        self.retry_on_outage(lambda: self.engine.report(self.claim, event, key))

    def put(self, kind: str, data: bytes) -> str:
        def write() -> str:
            with self.engine.fenced(self.claim) as connection:
                return artifacts.put(connection, self.claim.owner, kind, data)

        return self.retry_on_outage(write)

    def get(self, reference: str) -> bytes:
        return self.query(lambda connection: artifacts.get(connection, reference, private=True))

    def wait_for(self, others: Sequence[str], look: Callable[[Connection], T | None]) -> T | None:
        """What `look` finds. If that is None, the job now sleeps until one of `others` rests."""

        def look_or_sleep(connection: Connection) -> T | None:
            for other in sorted(others):  # first, so that none ends between the look and the sleep
                owners.lock(connection, other)
            outbox.fence(connection, self.claim)
            if (found := look(connection)) is None:
                outbox.requeue(connection, self.claim, LONGEST_SLEEP, others)
            return found

        return self.query(look_or_sleep)

    def wait_for_run(self, run_id: str) -> review_views.Run | None:
        """The run, if it has ended. Otherwise the job now sleeps until it does."""

        def ended(connection: Connection) -> review_views.Run | None:
            shown = review_views.show(connection, run_id, self.engine.redactor)
            return shown if shown.status.final else None

        stored = self.query(lambda connection: review_store.load_run(connection, run_id))
        return self.wait_for([stored.conversation_id], ended)

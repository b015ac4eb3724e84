"""A claimed job, as its handler sees it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from relay.contracts.terms import Terms
from relay.engine import Engine
from relay.errors import Fenced
from relay.jobs.outbox import Ticket
from relay.machines.events import Event
from relay.machines.state import State
from relay.settings import Settings
from relay.store import artifacts
from relay.store.database import DatabaseDown
from relay.workspace import packs
from relay.workspace.git import Store, store_of

T = TypeVar("T")


def persistently(action: Callable[[], T], stopped: Callable[[], bool]) -> T:
    """Outlast a Postgres restart. `action` must be safe to repeat."""
    while True:
        try:
            return action()
        except DatabaseDown:
            if stopped():
                raise Fenced("Neither server answers, so the job is given up.") from None
            time.sleep(0.25)


@dataclass
class Job:
    engine: Engine
    ticket: Ticket
    terms: Terms
    state: State
    created_at: datetime
    updated_at: datetime
    settings: Settings
    """As they were when the job started."""
    stopped: Callable[[], bool]

    @cached_property
    def store(self) -> Store:
        return store_of(self.settings.home)

    def report(self, event: Event, key: str | None = None) -> None:
        persistently(lambda: self.engine.report(self.ticket, event, key), self.stopped)

    def put(self, kind: str, data: bytes) -> str:
        def write() -> str:
            with self.engine.fenced(self.ticket) as connection:
                return artifacts.put(connection, self.terms.run_id, kind, data)

        return persistently(write, self.stopped)

    def get(self, reference: str) -> bytes:
        def read() -> bytes:
            with self.engine.database.begin() as connection:
                return artifacts.get(connection, reference, private=True)

        return persistently(read, self.stopped)

    def fetch(self, *trees: str) -> None:
        def download() -> None:
            for tree in trees:
                packs.download(self.engine.database, self.store, tree)

        persistently(download, self.stopped)

    def upload(self, tree: str) -> None:
        database, base = self.engine.database, self.terms.origin.tree
        persistently(lambda: packs.upload(database, self.store, tree, base), self.stopped)

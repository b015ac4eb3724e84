"""A claimed job, as its handler sees it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from sqlalchemy import Connection

from relay.contracts.terms import Terms
from relay.engine import Engine
from relay.errors import Fenced
from relay.handlers.trace import Trace
from relay.jobs import outbox
from relay.jobs.outbox import Ticket
from relay.machines.events import Event
from relay.machines.state import State
from relay.settings import Settings
from relay.store import artifacts, workflows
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
class Hold:
    """What every kind of job has."""

    engine: Engine
    ticket: Ticket
    settings: Settings
    """As they were when the job started."""
    stopped: Callable[[], bool]

    @property
    def runner(self) -> str:
        """The name of the runner that holds the job. A worker is called `role@runner`."""
        return self.ticket.worker.partition("@")[2]

    def query(self, action: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self.engine.database.begin() as connection:
                return action(connection)

        return persistently(run, self.stopped)

    def report(self, event: Event, key: str | None = None) -> None:
        persistently(lambda: self.engine.report(self.ticket, event, key), self.stopped)

    def put(self, kind: str, data: bytes) -> str:
        def write() -> str:
            with self.engine.fenced(self.ticket) as connection:
                return artifacts.put(connection, self.ticket.owner, kind, data)

        return persistently(write, self.stopped)

    def get(self, reference: str) -> bytes:
        return self.query(lambda connection: artifacts.get(connection, reference, private=True))


@dataclass
class Job(Hold):
    """A job of a workflow."""

    terms: Terms
    state: State
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, hold: Hold) -> "Job":
        def load(connection: Connection) -> workflows.Workflow:
            found = workflows.load(connection, hold.ticket.owner)
            outbox.fence(connection, hold.ticket)  # after: the state is then that of this job
            return found

        found, settings = hold.query(load), hold.settings
        terms, known = found.terms, settings.environment()
        hold.engine.redactor.learn(known.get(name, "") for name in terms.config.secrets.names)
        if terms.origin.machine == settings.home.machine_id:
            settings = settings.with_base_urls(terms.origin.base_urls)
        times = (found.created_at, found.updated_at)
        return cls(hold.engine, hold.ticket, settings, hold.stopped, terms, found.state, *times)

    @property
    def at_origin(self) -> bool:
        """Whether this is the machine that the task came from."""
        return self.terms.origin.machine == self.settings.home.machine_id

    @cached_property
    def store(self) -> Store:
        return store_of(self.settings.home)

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.engine, self.ticket, self.state.attempts[-1].attempt_id)

    def fetch(self, *trees: str) -> None:
        def download() -> None:
            for tree in trees:
                packs.download(self.engine.database, self.store, tree)

        persistently(download, self.stopped)

    def upload(self, tree: str) -> None:
        database, base = self.engine.database, self.terms.origin.tree
        persistently(lambda: packs.upload(database, self.store, tree, base), self.stopped)

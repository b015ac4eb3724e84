"""A claimed job of a workflow, as its handler sees it."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from sqlalchemy import Connection

from relay.contracts.terms import Terms
from relay.engine import outbox
from relay.engine.context import Hold
from relay.engine.trace import Trace
from relay.workflows import store as workflow_store
from relay.workflows.state import State
from relay.workspace import packs
from relay.workspace.git import Store, store_of


@dataclass
class Job(Hold):
    terms: Terms
    state: State
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, hold: Hold) -> "Job":
        def load(connection: Connection) -> workflow_store.Workflow:
            found = workflow_store.load(connection, hold.ticket.owner)
            outbox.fence(connection, hold.ticket)  # after: the state is then that of this job
            return found

        found, settings = hold.query(load), hold.settings
        terms = found.terms
        if names := terms.config.secrets.names:
            known = settings.environment()
            hold.engine.redactor.learn(known.get(name, "") for name in names)
        if terms.origin.is_on(settings.home.machine_id):
            settings = settings.with_base_urls(terms.origin.base_urls)
        times = (found.created_at, found.updated_at)
        return cls(hold.engine, hold.ticket, settings, hold.stopped, terms, found.state, *times)

    @property
    def at_origin(self) -> bool:
        """Whether this is the machine that the task came from."""
        return self.terms.origin.is_on(self.settings.home.machine_id)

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

        self.persist(download)

    def upload(self, tree: str) -> None:
        database, base = self.engine.database, self.terms.origin.tree
        self.persist(lambda: packs.upload(database, self.store, tree, base))

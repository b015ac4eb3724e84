"""A claimed job of a workflow, as its handler sees it."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from sqlalchemy import Connection

from relay.contracts.spec import WorkflowSpec
from relay.engine import outbox
from relay.engine.context import JobContext
from relay.engine.trace import Trace
from relay.workflows import store as workflow_store
from relay.workflows.state import State
from relay.workspace import packs
from relay.workspace.git import Store, store_of


@dataclass
class Job(JobContext):
    spec: WorkflowSpec
    state: State
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, context: JobContext) -> "Job":
        def load(connection: Connection) -> workflow_store.Workflow:
            found = workflow_store.load(connection, context.claim.owner)
            outbox.fence(connection, context.claim)  # after: the state is then that of this job
            return found

        found, settings = context.query(load), context.settings
        spec = found.spec
        if names := spec.config.secrets.names:
            known = settings.environment()
            context.engine.redactor.learn(known.get(name, "") for name in names)
        if spec.origin.is_on(settings.home.machine_id):
            settings = settings.with_base_urls(spec.origin.base_urls)
        times = (found.created_at, found.updated_at)
        return cls(
            context.engine, context.claim, settings, context.stopped, spec, found.state, *times
        )

    @property
    def at_origin(self) -> bool:
        """Whether this is the machine that the task came from."""
        return self.spec.origin.is_on(self.settings.home.machine_id)

    @cached_property
    def store(self) -> Store:
        return store_of(self.settings.home)

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.engine, self.claim, self.state.attempts[-1].attempt_id)

    def fetch(self, *trees: str) -> None:
        def download() -> None:
            for tree in trees:
                packs.download(self.engine.database, self.store, tree)

        self.retry_on_outage(download)

    def upload(self, tree: str) -> None:
        database, base = self.engine.database, self.spec.origin.tree
        self.retry_on_outage(lambda: packs.upload(database, self.store, tree, base))

"""A claimed job of a workflow, as its handler sees it."""

from datetime import datetime
from functools import cached_property

from relay.base.errors import Unavailable
from relay.contracts.authorization import Flag
from relay.contracts.spec import WorkflowSpec
from relay.engine.context import JobContext
from relay.engine.trace import Trace
from relay.environment.context import Environment
from relay.executors.programs import working_sandbox
from relay.sandbox.bare import NoSandbox
from relay.sandbox.spec import Sandbox
from relay.workflows import needs
from relay.workflows.state import State
from relay.workflows.subject import WorkflowSubject
from relay.workspace import packs
from relay.workspace.git import Store, store_of


class Job(JobContext[WorkflowSubject]):
    @classmethod
    def of(cls, context: JobContext[WorkflowSubject]) -> "Job":
        """Wrap a context, apply the task's model server URLs and teach the redactor its secrets."""
        job = cls(**vars(context))
        if names := job.spec.config.secrets.names:
            known = job.settings.environment()
            job.engine.redactor.learn(known.get(name, "") for name in names)
        if job.at_origin:
            job.settings = job.settings.with_base_urls(job.spec.origin.base_urls)
        return job

    @property
    def spec(self) -> WorkflowSpec:
        return self.subject.spec

    @property
    def state(self) -> State:
        return self.subject.state

    @property
    def created_at(self) -> datetime:
        assert self.subject.created_at
        return self.subject.created_at

    @property
    def updated_at(self) -> datetime:
        assert self.subject.updated_at
        return self.subject.updated_at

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

    @cached_property
    def environment(self) -> Environment:
        return Environment(
            settings=self.settings,
            store=self.store,
            origin=self.spec.origin,
            config=self.spec.config,
            sandbox=self._sandbox(),
            redact=self.engine.redactor.text,
            network=Flag.NETWORK in self.state.flags(self.spec),
            stopped=self.stopped,
            log=self._log,
        )

    def fetch(self, *trees: str) -> None:
        def download() -> None:
            for tree in trees:
                packs.download(self.engine.database, self.store, tree)

        self.retry_on_outage(download)

    def upload(self, tree: str) -> None:
        database, base = self.engine.database, self.spec.origin.tree
        self.retry_on_outage(lambda: packs.upload(database, self.store, tree, base))

    def _log(self, kind: str, text: str) -> None:
        self.trace.add(kind, text)
        self.trace.flush()

    def _sandbox(self) -> Sandbox:
        """Raises if none works, unless the user opted out or the work is their own command."""
        if not self.spec.sandbox:
            return NoSandbox()
        try:
            return working_sandbox(self.settings)
        except Unavailable as error:
            if needs.needs_sandbox(self.spec):
                raise Unavailable(f"{error} Or run the task with --no-sandbox.") from None
            return NoSandbox()

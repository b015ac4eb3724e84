"""A client's connection, its person, and its dealings with the local stack."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Self

from relay.base.person import current as current_person
from relay.base.settings import Settings
from relay.contracts.config import Config
from relay.contracts.repository import Access
from relay.contracts.spec import WorkflowSpec
from relay.engine import ownership
from relay.engine.steps import Engine
from relay.environment import network
from relay.ops.stack import control, readiness
from relay.ops.stack.layout import Layout
from relay.triggers.machine import is_system_job
from relay.worker.features import create_engine
from relay.workflows.service import WorkflowService

if TYPE_CHECKING:
    from relay.reviews.findings import FindingService
    from relay.reviews.service import ReviewService


class ClientBase:
    def __init__(self, engine: Engine, stack: Layout | None, person: str | None = None) -> None:
        """`person` is who starts and decides through it. Default: RELAY_USER, or the login."""
        self.engine, self.stack = engine, stack
        self.settings, self.database = engine.settings, engine.database
        self.person = person or current_person(engine.settings)
        self.on_foreign: ownership.Tell = lambda note: None
        """Called with a sentence each time that this person has acted on another's work."""
        self._checked_access: set[Access] = set()

    @classmethod
    @contextmanager
    def connect(
        cls,
        settings: Settings | None = None,
        *,
        up: bool = False,
        runner: bool | None = None,
        migrate: bool = False,
        on_start: Callable[[], None] = lambda: None,
        notify: control.Notify | None = None,
        on_foreign: ownership.Tell = lambda note: None,
    ) -> Iterator[Self]:
        """Use the given servers, or start the local stack. `up` starts workers in either case."""
        settings = settings or Settings.load()
        with settings.disk.blamed(), ExitStack() as stack:
            local = up or control.is_wanted(settings)
            if local:
                running = control.running(
                    settings, keep_up=up, runner=runner, on_start=on_start, notify=notify
                )
                settings = stack.enter_context(running)
            engine = stack.enter_context(closing(create_engine(settings)))
            if not local:
                engine.database.migrate() if migrate else engine.database.check_schema()
            client = cls(engine, Layout(settings.home) if local else None)
            client.on_foreign = on_foreign
            yield client

    @cached_property
    def reviews(self) -> "ReviewService":
        from relay.reviews.service import ReviewService  # loads every transport

        return ReviewService(
            self.engine, self.person, self.await_runner, self._tell, self.hand_over_secrets
        )

    @cached_property
    def findings(self) -> "FindingService":
        from relay.reviews.findings import FindingService

        return FindingService(self.engine, self.person)

    @cached_property
    def _workflows(self) -> WorkflowService:
        def prepare_runner(spec: WorkflowSpec) -> None:
            self.hand_over_secrets(spec.origin.root, spec.config)

        return WorkflowService(self.engine, self.person, prepare_runner, is_system_job)

    def await_runner(self) -> None:
        """Wait until the local runner has announced itself with this command's variables.

        Only for what starts work. Raises, with the cause, once a worker is known to keep crashing.
        """
        if self.stack:
            readiness.await_runner(self.engine, self.stack)
            self.engine.expects_runner = False

    def runner_is_starting(self) -> bool:
        """Whether the local runner is yet to announce itself with this command's variables."""
        return self.stack is not None and readiness.runner_is_starting(self.engine, self.stack)

    def hand_over(self, *names: str) -> None:
        """Give the local stack these variables of this command, until it goes down."""
        if self.stack:
            self.settings.home.hand_over({n: os.environ[n] for n in names if os.environ.get(n)})

    def check_github(self, access: Access) -> None:
        """Refuse a repository in which no pull request can be opened, and pass on its token."""
        from relay.triggers.github.proposing import preflight  # loads the HTTP client

        if access not in self._checked_access:  # a batch asks once
            self.hand_over(*filter(None, [access.token_env]))
            preflight.check(access, self.settings)
            self._checked_access.add(access)

    def hand_over_secrets(self, root: str, config: Config) -> None:
        names = [*config.secrets.names, *network.secret_names(network.variables(os.environ))]
        self.engine.redactor.learn(os.environ.get(name, "") for name in names)
        if self.stack and names:
            control.hand_over_secrets(self.settings, root, names)
        self.engine.expects_runner = self.runner_is_starting()

    def acting_on(self, subject_id: str) -> AbstractContextManager[None]:
        """A block that records an act. If the work is another person's, `on_foreign` hears."""
        return ownership.acting(self.database, subject_id, self.person, self._tell)

    def _tell(self, note: str) -> None:
        self.on_foreign(note)

"""A system job's job, as its code sees it. It ends with `finish`, `sleep` or `wait_for`."""

import uuid
from dataclasses import dataclass

from sqlalchemy import Connection

from relay.contracts.events import Event
from relay.contracts.values import Stored
from relay.engine import outbox
from relay.engine.context import JobContext
from relay.store import formats
from relay.store.formats import Model
from relay.triggers import store as trigger_store
from relay.triggers.machine import (
    Complained,
    Finished,
    Noted,
    Recovered,
    SystemJobSpec,
    SystemJobState,
)


@dataclass
class SystemJob(JobContext):
    spec: SystemJobSpec
    state: SystemJobState

    @classmethod
    def of(cls, context: JobContext) -> "SystemJob":
        def load(connection: Connection) -> trigger_store.StoredSystemJob:
            found = trigger_store.load(connection, context.claim.owner)
            outbox.fence(connection, context.claim)  # after: the state is then that of this job
            return found

        found = context.query(load)
        return cls(
            context.engine,
            context.claim,
            context.settings,
            context.stopped,
            found.spec,
            found.state,
        )

    def order(self, model: type[Model]) -> Model:
        """What it was given to do, exactly as it was given."""
        return formats.load(model, self.spec.order, self.spec.id)

    def notes(self, model: type[Model]) -> Model:
        return formats.load(model, self.state.notes, self.spec.id)

    def note(self, notes: Stored) -> None:
        """Commit a cursor, or the intent to act outside Relay. Notes are redacted."""
        if (document := formats.dump(notes)) != self.state.notes:
            self.report(Noted(notes=document), uuid.uuid4().hex)
            self.state = self.state.but(notes=document)

    def tell(self, other: str, event: Event) -> None:
        """Apply an event to another subject, once, however often this job runs."""

        def apply() -> None:
            with self.engine.transaction(other) as transaction:
                self.engine.advance(transaction, event, self.spec.kind, self.spec.id)

        self.retry_on_outage(apply)

    def finish(self, outcome: str) -> None:
        self.report(Finished(outcome=outcome))

    def sleep(self, seconds: float, *, complaint: str | None = None) -> None:
        """Run again later. A complaint is one Attention, which a sleep without any resolves.

        When nothing has changed no event is stored, so polling does not grow the log.
        """
        attention, redacted = self.state.attention, self.engine.redactor.text(complaint or "")
        if complaint and not (attention and attention.message.endswith(redacted)):
            self.report(Complained(reason=complaint))
        elif not complaint and (attention or self.state.setbacks):
            self.report(Recovered())
        self.query(lambda connection: outbox.requeue(connection, self.claim, max(0, seconds)))

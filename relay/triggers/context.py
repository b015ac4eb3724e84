"""A system job's job, as its code sees it. It ends with `finish`, `sleep` or `wait_for`."""

from relay.contracts.events import Event
from relay.contracts.values import Stored
from relay.engine.context import JobContext
from relay.store import formats
from relay.store.formats import Model
from relay.triggers.machine import (
    Complained,
    Finished,
    Noted,
    Recovered,
    SystemJobSpec,
    SystemJobState,
)
from relay.triggers.subject import SystemJobSubject


class SystemJob(JobContext[SystemJobSubject]):
    @property
    def spec(self) -> SystemJobSpec:
        return self.subject.spec

    @property
    def state(self) -> SystemJobState:
        return self.subject.state

    def order(self, model: type[Model]) -> Model:
        """What it was given to do, exactly as it was given."""
        return formats.load(model, self.spec.order, self.spec.id)

    def notes(self, model: type[Model]) -> Model:
        return formats.load(model, self.state.notes, self.spec.id)

    def note(self, notes: Stored) -> None:
        """Commit a cursor, or the intent to act outside Relay. It must hold no secret."""
        if (document := formats.dump(notes)) != self.state.notes:
            self.report(Noted(notes=document))

    def tell(self, other: str, event: Event) -> None:
        """Apply an event to another subject, once, however often this job runs."""
        self.retry_on_outage(lambda: self.engine.apply(other, event, self.spec.kind, self.spec.id))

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
        self.requeue(max(0, seconds))

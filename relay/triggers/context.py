"""What a system job's handler works with. It ends by calling `finish`, `sleep` or `wait_for`."""

from relay.contracts.events import Event
from relay.contracts.values import Stored
from relay.engine.context import JobContext
from relay.store import formats
from relay.store.formats import Model
from relay.triggers.machine import (
    Finished,
    NotesSaved,
    ProblemReported,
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

    def input(self, model: type[Model]) -> Model:
        """Parse the job's input, `spec.order`, as `model`. It is exactly as it was given."""
        return formats.load(model, self.spec.order, self.spec.id)

    def notes(self, model: type[Model]) -> Model:
        return formats.load(model, self.state.notes, self.spec.id)

    def save_notes(self, notes: Stored) -> None:
        """Commit a cursor, or the intent to act outside Relay. Notes must hold no secret."""
        if (document := formats.dump(notes)) != self.state.notes:
            self.report(NotesSaved(notes=document))

    def send_event(self, other: str, event: Event, key: str | None = None) -> None:
        """Apply an event to another subject, once for this job or else once for each `key`."""
        once = key or self.spec.id
        self.retry_on_outage(lambda: self.engine.apply(other, event, self.spec.kind, once))

    def finish(self, outcome: str) -> None:
        self.report(Finished(outcome=outcome))

    def sleep(self, seconds: float, *, problem: str | None = None) -> None:
        """Run again after `seconds`.

        A `problem` opens one Attention, which a sleep without one resolves. If nothing changed no
        event is stored, so polling does not grow the log.
        """
        attention, redacted = self.state.attention, self.engine.redactor.text(problem or "")
        if problem and not (attention and attention.message.endswith(redacted)):
            self.report(ProblemReported(reason=problem))
        elif not problem and (attention or self.state.has_failed):
            self.report(Recovered())
        self.requeue(max(0, seconds))

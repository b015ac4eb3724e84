"""Steps state machines in memory, and collects what one commit will write."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from relay.base.errors import NotFound
from relay.base.settings import Settings
from relay.contracts.channel import News
from relay.contracts.events import CONTROL, Event
from relay.engine import attention, subjects
from relay.engine.commits import Change, Row
from relay.engine.subjects import AnySubject, Feature
from relay.store.events import Entry
from relay.store.redaction import Redactor
from relay.store.tables import owners


@dataclass
class Update:
    """A subject as it will be after the commit, and the change that gets it there."""

    subject: AnySubject
    change: Change
    job_id: int | None = None
    """Once committed, the id of the job that the change started, if any."""


class Batch:
    """The changes of one commit. `Engine.commit` makes one for each try."""

    def __init__(
        self,
        connection: Connection,
        features: Mapping[str, Feature],
        redactor: Redactor,
        settings: Settings,
    ) -> None:
        self.connection, self._features, self.redactor = connection, features, redactor
        self.settings = settings
        self.changes: list[Change] = []
        self.updates: dict[str, Update] = {}

    def load(self, subject_id: str) -> Update:
        if (update := self.find(subject_id)) is None:
            raise NotFound(f"There is no {subject_id}. `relay status` lists the workflows.")
        return update

    def find(self, subject_id: str) -> Update | None:
        """Read a subject. The commit then holds only if no one else has stepped it."""
        if subject_id in self.updates:
            return self.updates[subject_id]
        subject = subjects.find(self.connection, self._features, subject_id)
        return None if subject is None else self.assume(subject)

    def assume(self, subject: AnySubject) -> Update:
        """As `find`, with a subject that was read earlier, which saves a round trip."""
        return self._track(subject, Change(subject.id, version=subject.version))

    def add(self, subject: AnySubject, row: Row) -> Update:
        """Create a subject, stored in `row`. The commit then holds only if its id is free."""
        change = Change(subject.id)
        change.write(Row(owners, subject.id, {}, new=True), row)
        return self._track(subject, change)

    def apply(
        self, update: Update, event: Event, source: str, key: str, generation: int | None = None
    ) -> None:
        """Add an event and all that follows from it. A second commit with `key` does nothing."""
        change, before = update.change, update.subject
        if change.version is not None:  # the key of a new subject must not match another's
            change.key = change.key or key
        payload = self.redactor.json(event.model_dump(mode="json", exclude={*event.unlogged}))
        _log(update, Entry(event.type, event.lane, source, key, payload, generation=generation))
        if event.lane != CONTROL:
            return
        event = self.redactor.prose(event)
        effects = before.step(event, self.redactor)
        after = before.changed(effects.spec or before.spec, effects.state, before.version)
        update.subject = after
        change.write(
            *effects.rows, *attention.rows(after.id, before.attention, after.attention, event)
        )
        change.discards += effects.discards
        change.job, change.wakes = effects.job or change.job, effects.wakes or change.wakes
        if on_step := self._features[after.kind].on_step:
            on_step(self, before, update)
        for number, note in enumerate(effects.notes):
            redacted: dict[str, Any] = self.redactor.json(note.payload)
            _log(update, Entry(note.type, CONTROL, "relay", f"{key}:{number}", redacted))
        for forward in effects.forwards:
            if forward.only_if((other := self.load(forward.subject_id)).subject):
                self.apply(other, forward.event, "relay", f"{after.id}:{key}")
        if news := effects.news or _new_attention(before, after):
            for feature in self._features.values():
                if feature.on_news:
                    feature.on_news(self, after, news)

    def _track(self, subject: AnySubject, change: Change) -> Update:
        self.changes.append(change)
        update = self.updates[subject.id] = Update(subject, change)
        return update


def _log(update: Update, entry: Entry) -> None:
    entry.attempt_id, entry.session_id = update.subject.attempt_id, update.subject.session_id
    update.change.append(entry)


def _new_attention(before: AnySubject, after: AnySubject) -> News | None:
    earlier, open_now = before.attention, after.attention
    if open_now is None or (earlier and earlier.attention_id == open_now.attention_id):
        return None
    return News(occasion="attention", about=open_now.attention_id)

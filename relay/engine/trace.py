"""Collects what an agent does, and stores it in batches."""

import time
from contextlib import suppress

from relay.base import limits
from relay.contracts.events import Progress
from relay.contracts.values import clip
from relay.engine.commits import Change
from relay.engine.outbox import JobClaim
from relay.engine.steps import Engine
from relay.store.database import DatabaseDown
from relay.store.events import Entry
from relay.store.redaction import hide_keys

INTERVAL = 0.2
TEXT_LENGTH = 2000
KEY_LENGTH = 16 * limits.KIB


class Trace:
    def __init__(self, engine: Engine, claim: JobClaim, attempt_id: str) -> None:
        self._engine, self._claim, self._attempt_id = engine, claim, attempt_id
        self._batch: list[Progress] = []
        self._sealed: list[Progress] = []
        self._stored = self._count = 0
        self._due = 0.0
        self._last_output = ""

    def add(self, kind: str, text: str) -> None:
        self._count += 1
        if self._count < limits.TRACE_EVENT_COUNT:
            self._batch.append(Progress(kind=kind, text=text))
        elif self._count == limits.TRACE_EVENT_COUNT:
            self._batch.append(Progress(kind="warning", text="The rest of this trace is not kept."))

    def tick(self) -> None:
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        """Store what has collected. In an outage it is kept, and later sent again unchanged."""
        with suppress(DatabaseDown):
            while self._sealed or self._batch:
                if not self._sealed:
                    self._sealed, self._batch = self._without_keys(self._batch), []
                self._store()
                self._stored, self._sealed = self._stored + len(self._sealed), []
        self._due = time.monotonic() + INTERVAL

    def _without_keys(self, batch: list[Progress]) -> list[Progress]:
        """Redaction sees one event at a time, and a private key has many lines of output."""
        texts = [self._last_output, *(event.text for event in batch if event.kind == "output")]
        self._last_output = "\n".join(texts)[-KEY_LENGTH:]
        hidden = iter(hide_keys(texts)[1:])
        return [
            event.but(text=next(hidden)) if event.kind == "output" else event for event in batch
        ]

    def _store(self) -> None:
        """Commit the sealed batch. No machine sees trace events, so the subject is not read."""
        claim, redact = self._claim, self._engine.redactor.text
        change = Change(claim.owner, fence=claim.fence)
        for number, event in enumerate(self._sealed, start=self._stored):
            key = f"{claim.job_id}:{claim.generation}:{number}"
            payload = {"kind": event.kind, "text": clip(redact(event.text), TEXT_LENGTH)}
            entry = Entry(event.type, event.lane, claim.worker, key, payload, self._attempt_id)
            entry.generation = claim.generation
            change.append(entry)
        change.key = change.events[0].idempotency_key
        self._engine.write(change)

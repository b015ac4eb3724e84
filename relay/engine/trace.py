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
Line = tuple[str, str]
"""The kind and the text of a `Progress` event."""


class Trace:
    def __init__(self, engine: Engine, claim: JobClaim, attempt_id: str) -> None:
        self._engine, self._claim, self._attempt_id = engine, claim, attempt_id
        self._batch: list[Line] = []
        self._sealed: list[Line] = []
        self._stored = self._count = 0
        self._due = 0.0
        self._last_output = ""

    def add(self, kind: str, text: str) -> None:
        self._count += 1
        if self._count < limits.TRACE_EVENT_COUNT:
            self._batch.append((kind, text))
        elif self._count == limits.TRACE_EVENT_COUNT:
            self._batch.append(("warning", "The rest of this trace is not kept."))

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

    def _without_keys(self, batch: list[Line]) -> list[Line]:
        """Redaction sees one event at a time, and a private key has many lines of output."""
        texts = [self._last_output, *(text for kind, text in batch if kind == "output")]
        self._last_output = "\n".join(texts)[-KEY_LENGTH:]
        hidden = iter(hide_keys(texts)[1:])
        return [(kind, next(hidden) if kind == "output" else text) for kind, text in batch]

    def _store(self) -> None:
        """Commit the sealed batch. No machine sees trace events, so the subject is not read."""
        claim, redact = self._claim, self._engine.redactor.text
        change = Change(claim.owner, fence=claim.fence)
        origin = Progress.type, Progress.lane, claim.worker
        for number, (kind, text) in enumerate(self._sealed, start=self._stored):
            key = f"{claim.job_id}:{claim.generation}:{number}"
            payload = {"kind": kind, "text": clip(redact(text), TEXT_LENGTH)}
            change.append(Entry(*origin, key, payload, self._attempt_id, None, claim.generation))
        change.key = change.events[0].idempotency_key
        self._engine.write(change)

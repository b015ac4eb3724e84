"""A workflow's events as server-sent events. A stream has a thread, but no database connection."""

import json
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from wsgiref.types import WSGIEnvironment

from flask import Response, request
from sqlalchemy import select
from werkzeug.exceptions import ServiceUnavailable

from relay.base import limits
from relay.engine import views as engine_views
from relay.engine.steps import Engine
from relay.store import events
from relay.store.database import DatabaseDown
from relay.store.tables import owners
from relay.workflows import store as workflow_store
from relay_web import server
from relay_web.watch.context import LARGEST_PAGE, BadArgument, event_cursor

POLL_SECONDS = 0.2
HEARTBEAT_SECONDS = 10
HEARTBEAT = ": heartbeat\n\n"


class TooManyStreams(ServiceUnavailable):
    description = f"{limits.STREAM_COUNT} streams are open. Close one, or poll for events instead."
    error = "too_many_streams"


class Streams:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._open: Counter[str] = Counter()
        self._counting, self._polling = threading.Lock(), threading.Lock()
        self._newest: dict[str, int] = {}
        self._polled_at = float("-inf")

    def __len__(self) -> int:
        with self._counting:
            return self._open.total()

    def respond(self) -> Response:
        if not (run_id := request.args.get("workflow_run_id", "")):
            raise BadArgument("workflow_run_id", run_id, "Name the workflow to follow.")
        cursor = event_cursor(request.headers.get("Last-Event-ID") or request.args.get("after"))
        with self._engine.database.begin() as connection:
            task_id = workflow_store.load(connection, run_id).spec.task_id
        response = Response(
            self._follow(request.environ, run_id, task_id, cursor),
            mimetype="text/event-stream",
            headers={"X-Accel-Buffering": "no"},  # or nginx would hold events back
        )
        self._enter(run_id)
        response.call_on_close(lambda: self._leave(run_id))
        return response

    def _enter(self, run_id: str) -> None:
        with self._counting:
            if self._open.total() >= limits.STREAM_COUNT:
                raise TooManyStreams(retry_after=5)
            self._open[run_id] += 1

    def _leave(self, run_id: str) -> None:
        with self._counting:
            self._open -= Counter([run_id])

    def _follow(
        self, environ: WSGIEnvironment, run_id: str, task_id: str, cursor: int
    ) -> Iterator[str]:
        spoke_at, behind = float("-inf"), True
        while server.pause_stream(environ, 0 if behind else POLL_SECONDS):
            text = ""
            with suppress(DatabaseDown):  # the stream outlasts an outage, and then catches up
                look, behind = behind, False
                if look or self._newest_of(run_id) > cursor:
                    text, cursor, behind = self._read(run_id, task_id, cursor)
            if text or time.monotonic() - spoke_at > HEARTBEAT_SECONDS:
                yield text or HEARTBEAT
                spoke_at = time.monotonic()

    def _read(self, run_id: str, task_id: str, cursor: int) -> tuple[str, int, bool]:
        """The next events, the cursor after them, and whether more may be waiting."""
        newest = self._newest.get(run_id, 0)
        with self._engine.database.begin() as connection:
            rows = events.after(connection, run_id, cursor, LARGEST_PAGE)
        found = self._engine.redactor.json([engine_views.event(row, task_id) for row in rows])
        text = "".join(
            f"id: {event['cursor']}\nevent: {event['type']}\ndata: {json.dumps(event)}\n\n"
            for event in found
        )
        # With no rows, whatever lay before `newest` has been pruned.
        return text, rows[-1].cursor if rows else max(cursor, newest), len(rows) == LARGEST_PAGE

    def _newest_of(self, run_id: str) -> int:
        """Return the workflow's newest cursor. One stream polls for all; the others do not wait."""
        if time.monotonic() - self._polled_at > POLL_SECONDS and self._polling.acquire(False):
            try:
                self._poll()
            finally:
                self._polled_at = time.monotonic()
                self._polling.release()
        return self._newest.get(run_id, 0)

    def _poll(self) -> None:
        with self._counting:
            query = select(owners.c.id, owners.c.cursor).where(owners.c.id.in_(list(self._open)))
        with self._engine.database.begin() as connection:
            self._newest = {row.id: row.cursor for row in connection.execute(query)}

"""Applies a machine's step in one transaction: lock, store the event, step, change the jobs."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from relay.contracts.terms import Terms
from relay.contracts.values import clip
from relay.jobs import outbox, routing, runners
from relay.jobs.doorbell import Doorbell
from relay.jobs.leases import Leases, connect
from relay.jobs.outbox import Ticket
from relay.machines import events, outcome
from relay.machines.state import State
from relay.machines.workflow import Step, step
from relay.settings import Settings
from relay.store import artifacts, workflows
from relay.store import events as log
from relay.store.database import Database
from relay.store.redaction import Redactor

TITLE_LENGTH = 500
TRACE_LENGTH = 2000


@dataclass
class Turn:
    """One transaction on one workflow. Its doorbells are rung once it has committed."""

    connection: Connection
    terms: Terms
    state: State
    job_id: int | None = None
    rings: list[tuple[str, list[str]]] = field(default_factory=list)


class Engine:
    def __init__(self, settings: Settings) -> None:
        assert settings.database_url
        assert settings.redis_url
        self.settings = settings
        self.database = Database(settings.database_url)
        self.doorbell = Doorbell(settings.redis_url)
        self.leases = Leases(connect(settings.redis_url), settings.lease_seconds)
        self.redactor = Redactor()
        self.redactor.learn_environment(settings.environment())

    def close(self) -> None:
        self.doorbell.close()
        self.leases.redis.close()
        self.database.close()

    def create(self, name: str, draft: Callable[[str], Terms], contract: bytes) -> str:
        """Start a workflow as `name`, or as `name-2`, `name-3`… when the task has run before."""
        with self.database.begin() as connection:
            terms = draft(name)
            title = clip(self.redactor.text(terms.objective), TITLE_LENGTH)
            number = 1
            while not workflows.add(connection, terms, title):
                number = max(number, workflows.count_runs(connection, name, terms.task_id)) + 1
                terms = draft(f"{name}-{number}")
            artifacts.put(connection, terms.run_id, "contract", contract)
            turn = Turn(connection, terms, State())
            self.advance(turn, events.TaskCreated(), source="submission", key="created")
        self._ring(turn)
        return terms.run_id

    def request(self, run_id: str, request: events.Request, key: str | None = None) -> int | None:
        """Apply what a person asks. Returns the id of the job that this starts, if any."""
        with self.turn(run_id) as turn:
            self.advance(
                turn, request, source="person", key=_key(request.type, key or uuid.uuid4().hex)
            )
        return turn.job_id

    def report(self, ticket: Ticket, event: events.Event, key: str | None = None) -> None:
        """Apply what a job's holder reports. Raises Fenced, changing nothing, if it is stale."""
        with self.turn(ticket.run_id) as turn:
            identity = _key(ticket.job_id, ticket.generation, event.type, key or repr(event))
            if not log.seen(turn.connection, ticket.run_id, identity):  # else: a commit in doubt
                outbox.fence(turn.connection, ticket)
                self.advance(turn, event, ticket.worker, identity, ticket.generation)

    def trace(
        self, ticket: Ticket, attempt_id: str, first: int, batch: Sequence[events.Progress]
    ) -> None:
        """Store progress, numbered from `first`. The machine never sees it."""
        entries = [
            log.Entry(
                type=event.type,
                lane=event.lane,
                source=ticket.worker,
                idempotency_key=f"{ticket.job_id}:{ticket.generation}:{number}",
                payload={
                    "kind": event.kind,
                    "text": clip(self.redactor.text(event.text), TRACE_LENGTH),
                },
                attempt_id=attempt_id,
                generation=ticket.generation,
            )
            for number, event in enumerate(batch, start=first)
        ]
        with self.fenced(ticket) as connection:
            if not log.seen(connection, ticket.run_id, entries[0].idempotency_key):
                log.append(connection, ticket.run_id, entries)

    @contextmanager
    def fenced(self, ticket: Ticket) -> Iterator[Connection]:
        """A transaction that only the job's present holder gets."""
        with self.database.begin() as connection:
            workflows.lock(connection, ticket.run_id)
            outbox.fence(connection, ticket)
            yield connection

    @contextmanager
    def turn(self, run_id: str) -> Iterator[Turn]:
        with self.database.begin() as connection:
            workflow = workflows.load(connection, run_id, lock=True)
            turn = Turn(connection, workflow.terms, workflow.state)
            yield turn
        self._ring(turn)

    def advance(
        self, turn: Turn, event: events.Event, source: str, key: str, generation: int | None = None
    ) -> None:
        """Store the event and do what follows from it, unless its key has been seen."""
        connection, run_id, before = turn.connection, turn.terms.run_id, turn.state
        if log.seen(connection, run_id, key):
            return
        payload = self.redactor.json(event.model_dump(mode="json"))
        event = event.model_validate(payload)
        following = (
            step(turn.terms, before, event) if event.lane == events.CONTROL else Step(before)
        )
        after = following.state
        if after.attention and after.attention != before.attention:  # it may quote the contract
            message = self.redactor.text(after.attention.message)
            after = after.but(attention=after.attention.but(message=message))
        turn.state = after

        entry = log.Entry(event.type, event.lane, source, key, payload, generation=generation)
        notes = [
            log.Entry(
                note.type, events.CONTROL, "relay", f"{key}:{n}", self.redactor.json(note.payload)
            )
            for n, note in enumerate(following.notes)
        ]
        log.append(
            connection, run_id, [_placed(entry, before), *(_placed(n, after) for n in notes)]
        )
        receipt = outcome.receipt(turn.terms, after).sealed() if after.status.final else None
        workflows.save(connection, run_id, after, receipt)
        workflows.mirror_attention(connection, run_id, before, after, event)
        if following.halt or following.job:
            outbox.drop(connection, run_id)
        self._enqueue(turn, following)

    def _enqueue(self, turn: Turn, following: Step) -> None:
        if (kind := following.job) is None:
            return
        needs = routing.needs(turn.terms, kind)
        turn.job_id = outbox.add(turn.connection, turn.terms.run_id, kind, needs, following.delay)
        live = self.live_runners(turn.connection) if kind in routing.RUNNER_KINDS else []
        if not (queues := routing.queues(needs, live)):
            missing = events.CapabilityMissing(reason=routing.explain(turn.terms, live))
            self.advance(turn, missing, source="relay", key=f"unmatched:{turn.job_id}")
        elif not following.delay:
            turn.rings.append((kind, queues))

    def live_runners(self, connection: Connection) -> list[routing.Runner]:
        return runners.live(connection, self.settings.lease_seconds)

    def _ring(self, turn: Turn) -> None:
        for kind, queues in turn.rings:
            self.doorbell.ring(kind, queues)


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _placed(entry: log.Entry, state: State) -> log.Entry:
    if (attempt := state.last) is None:
        return entry
    session = attempt.session or attempt.resumes
    return replace(entry, attempt_id=attempt.attempt_id, session_id=session.id if session else None)

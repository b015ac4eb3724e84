"""Applies a machine's step in one transaction: lock, store the event, step, change the jobs."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import Connection

from relay.base.errors import Fenced
from relay.base.settings import Settings
from relay.contracts.channel import NOTICE, Channel, News
from relay.contracts.events import CONTROL, CapabilityMissing, Event, Progress, Request
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import clip
from relay.engine import outbox, routing, runners, subjects
from relay.engine.doorbell import Doorbell
from relay.engine.leases import Leases, connect
from relay.engine.outbox import JobClaim
from relay.engine.retries import RETRY_DELAYS
from relay.engine.subjects import Cascade, NewJob, Subject, WorkflowSubject
from relay.store import artifacts, formats, owners, registry
from relay.store import events as log
from relay.store.database import Database
from relay.store.redaction import Redactor
from relay.triggers import store as trigger_store
from relay.triggers.machine import Started, SystemJobSpec, system_job_id
from relay.workflows import events
from relay.workflows import store as workflow_store
from relay.workflows.state import State

TITLE_LENGTH = 500
TRACE_LENGTH = 2000


@dataclass
class Transaction:
    """Holds one subject's lock. Its doorbells are rung once it has committed."""

    connection: Connection
    subject: Subject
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

    def create(
        self,
        name: str,
        draft: Callable[[str], WorkflowSpec],
        contract: bytes,
        *,
        keys: Sequence[str] = (),
        event: type[events.TaskCreated] = events.TaskCreated,
    ) -> str:
        """Start a workflow as `name`, or as `name-2`, `name-3`… when the task has run before.

        With a `key` that has been used, start nothing, and return that workflow.
        """
        with self.database.begin() as connection:
            for key in keys:
                if earlier := workflow_store.launched(connection, key):
                    return earlier
            transaction = self.found(
                connection, name, draft, contract, key=next(iter(keys), None), event=event
            )
        self.ring(transaction)
        return transaction.subject.id

    def found(
        self,
        connection: Connection,
        name: str,
        draft: Callable[[str], WorkflowSpec],
        contract: bytes,
        *,
        key: str | None = None,
        event: type[events.TaskCreated] = events.TaskCreated,
    ) -> Transaction:
        """As `create`, within the caller's transaction. Ring once committed."""
        spec, number = draft(name), 1
        while not owners.add(connection, spec.run_id):
            number = max(number, workflow_store.count_runs(connection, name, spec.task_id)) + 1
            spec = draft(f"{name}-{number}")
        title = clip(self.redactor.text(spec.objective), TITLE_LENGTH)
        workflow_store.add(connection, spec, title, key)
        artifacts.put(connection, spec.run_id, "contract", contract)
        transaction = Transaction(connection, WorkflowSubject(spec, State()))
        self.advance(transaction, event(), source="submission", key="created")
        return transaction

    def commission(
        self, connection: Connection, spec: SystemJobSpec, event: Event | None = None
    ) -> Transaction:
        """Store a system job, and start it or apply `event`. Ring once committed."""
        trigger_store.put(connection, spec)
        transaction = Transaction(connection, subjects.load(connection, spec.id))
        self.advance(transaction, event or Started(), "relay", uuid.uuid4().hex)
        return transaction

    def request(self, owner: str, request: Request, key: str | None = None) -> int | None:
        """Apply what a person asks. Returns the id of the job that this starts, if any."""
        with self.transaction(owner) as transaction:
            self.advance(
                transaction, request, "person", _key(request.type, key or uuid.uuid4().hex)
            )
        return transaction.job_id

    def report(self, claim: JobClaim, event: Event, key: str | None = None) -> None:
        """Apply what a job's holder reports. Raises Fenced, changing nothing, if it is stale."""
        identity = _key(claim.job_id, claim.generation, event.type, key or repr(event))
        with self.transaction(claim.owner) as transaction:
            try:
                outbox.fence(transaction.connection, claim)
            except Fenced:
                if log.seen(transaction.connection, claim.owner, identity):
                    return  # this very report ended the job, by a commit that was in doubt
                raise
            self.advance(transaction, event, claim.worker, identity, claim.generation)

    def trace(
        self, claim: JobClaim, attempt_id: str, first: int, batch: Sequence[Progress]
    ) -> None:
        """Store progress, numbered from `first`. The machine never sees it."""
        entries = [
            log.Entry(
                type=event.type,
                lane=event.lane,
                source=claim.worker,
                idempotency_key=f"{claim.job_id}:{claim.generation}:{number}",
                payload={
                    "kind": event.kind,
                    "text": clip(self.redactor.text(event.text), TRACE_LENGTH),
                },
                attempt_id=attempt_id,
                generation=claim.generation,
            )
            for number, event in enumerate(batch, start=first)
        ]
        with self.fenced(claim) as connection:
            log.append(connection, claim.owner, entries)

    @contextmanager
    def fenced(self, claim: JobClaim) -> Iterator[Connection]:
        """A transaction that only the job's present holder gets."""
        with self.database.begin() as connection:
            owners.lock(connection, claim.owner)
            outbox.fence(connection, claim)
            yield connection

    @contextmanager
    def transaction(self, owner: str) -> Iterator[Transaction]:
        with self.database.begin() as connection:
            owners.lock(connection, owner)
            transaction = Transaction(connection, subjects.load(connection, owner))
            yield transaction
        self.ring(transaction)

    def advance(
        self,
        transaction: Transaction,
        event: Event,
        source: str,
        key: str,
        generation: int | None = None,
    ) -> None:
        """Store the event and do what follows from it, unless its key has been seen."""
        connection, subject = transaction.connection, transaction.subject
        payload = self.redactor.json(event.model_dump(mode="json"))
        entry = log.Entry(event.type, event.lane, source, key, payload, generation=generation)
        is_new = log.append(connection, subject.id, [subject.place(entry)])
        if not is_new or event.lane != CONTROL:
            return
        effects = subject.step(connection, event.model_validate(payload), self.redactor)
        notes = [
            log.Entry(note.type, CONTROL, "relay", f"{key}:{n}", self.redactor.json(note.payload))
            for n, note in enumerate(effects.notes)
        ]
        if notes:
            log.append(connection, subject.id, [subject.place(note) for note in notes])
        if effects.cascade:
            self._cascade(transaction, effects.cascade, key)
        if effects.job:
            self._enqueue(transaction, effects.job, source, watched=generation is None)
        elif effects.halt:
            outbox.drop(connection, subject.id)
        if effects.wakes:
            transaction.rings += outbox.wake(connection, subject.id)
        if effects.news:
            self._spread(transaction, effects.news)

    def live_runners(self, connection: Connection) -> list[routing.Runner]:
        return runners.live(connection, self.settings.lease_seconds)

    def ring(self, transaction: Transaction) -> None:
        for kind, queues in transaction.rings:
            self.doorbell.ring(kind, queues)

    def _cascade(self, transaction: Transaction, cascade: Cascade, key: str) -> None:
        """All are locked before any job is, since a node that moves wakes its graph's job."""
        connection = transaction.connection
        for run_id in cascade.run_ids:
            owners.lock(connection, run_id)
        for run_id in cascade.run_ids:
            found = workflow_store.load(connection, run_id)
            if found.state.status in cascade.statuses:
                node = Transaction(connection, WorkflowSubject(found.spec, found.state))
                self.advance(node, cascade.request, "relay", f"graph:{key}")
                transaction.rings += node.rings

    def _spread(self, transaction: Transaction, news: News) -> None:
        """One system job for each channel, so that a broken one holds up no other."""
        for entry in registry.listed(transaction.connection, registry.Kind.CHANNEL):
            channel = entry.read(Channel)
            if news.occasion in channel.occasions:
                spec = SystemJobSpec(
                    id=system_job_id(NOTICE, f"{entry.name}:{news.about}"),
                    title=f"The notice of {news.about}",
                    queue=channel.queue,
                    order=formats.dump(news),
                    patience=len(RETRY_DELAYS),  # the channel complains, once for all its notices
                )
                transaction.rings += self.commission(transaction.connection, spec).rings

    def _enqueue(
        self, transaction: Transaction, job: NewJob, source: str, *, watched: bool
    ) -> None:
        """A person is told at once that no runner fits. Otherwise that is left to the sweep."""
        connection, subject = transaction.connection, transaction.subject
        transaction.job_id = outbox.put(connection, subject.id, job.kind, job.needs, job.delay)
        live = self.live_runners(connection) if routing.RUNNER in job.needs else []
        if not (queues := routing.queues(job.needs, live)) and watched:
            missing = CapabilityMissing(reason=subject.explain(live))
            self.advance(transaction, missing, "relay", f"unmatched:{transaction.job_id}")
        elif not job.delay:
            # A runner that has just ended a job looks for the next one unasked.
            own = {r.queue for r in live if routing.worker_name(r.name) == source}
            transaction.rings.append((job.kind, [queue for queue in queues if queue not in own]))


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

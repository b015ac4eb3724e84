"""A model of Postgres: the tables that commits write, `relay_commit` and `relay_claim`.

`tests/integration/engine/test_simulated_postgres.py` holds it to the real ones.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from pydantic_core import from_json, to_json

from relay.base.errors import Fenced
from relay.contracts.events import CONTROL
from relay.engine.commits import NOW, Commit
from relay.engine.outbox import JobClaim
from relay.store import artifacts

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
KINDS = {"workflows": "workflow", "conversations": "conversation", "errands": "errand"}
UNIQUE_COLUMNS = {"workflows": "launch_key", "runs": "idempotency_key"}


class Record(dict):
    """A row. A column that was never written is NULL."""

    __getattr__ = dict.get


class Document(dict):
    """A JSON column. It never changes, so what the product made of it can be kept."""

    parsed = None


@dataclass(frozen=True)
class Job:
    job_id: int
    owner: str
    kind: str
    needs: tuple[str, ...]
    due_at: float
    generation: int = 0
    worker: str | None = None
    claimed_at: float | None = None
    waits_for: tuple[str, ...] | None = None

    @property
    def claim(self):
        if self.worker is None:
            return None
        return JobClaim(self.job_id, self.generation, self.owner, self.kind, self.worker)


class Postgres:
    def __init__(self, clock):
        self.clock = clock
        self.tables = defaultdict(dict)
        self.jobs, self.last_job_id = {}, 0
        self.events, self.versions = defaultdict(dict), {}
        """By owner: its events by their keys, and its version."""
        self.artifacts = {}
        self.claimants = {}
        """For each job, the process that claimed it, unless Postgres has restarted since."""
        self.runners = {}
        """By name: when it was last seen, and its announcement."""

    @property
    def timestamp(self):
        return EPOCH + timedelta(seconds=self.clock.now)

    def subject_row(self, owner):
        """A row of the `subjects` view."""
        for table, kind in KINDS.items():
            if row := self.tables[table].get(owner):
                return Record(
                    row, id=owner, kind=kind, spec=row.terms, version=self.versions[owner]
                )
        return None

    def announcements(self, seconds):
        since = self.clock.now - seconds
        return [text for _, (seen, text) in sorted(self.runners.items()) if seen > since]

    def due(self):
        return [j for j in self.jobs.values() if not j.worker and j.due_at <= self.clock.now]

    def claim(self, kinds, offers, worker, choose):
        """Claim the job that `choose` picks. Postgres has an order, on which nothing may depend."""
        able = [job for job in self.due() if job.kind in kinds and offers.issuperset(job.needs)]
        if not able:
            return None
        job = choose(able)
        job = replace(job, worker=worker, generation=job.generation + 1, claimed_at=self.clock.now)
        self.jobs[job.owner] = job
        return job.claim, self.subject_row(job.owner)

    def commit(self, changes, runners_within=None):
        live = self.announcements(runners_within) if runners_within else []
        for change in changes:
            if self.is_duplicate(change):
                return Commit("duplicate", announcements=live)
            if self.is_fenced(change):
                raise Fenced("The job has ended, or has gone to another worker.")
            if self.is_outdated(change):
                return Commit("conflict", announcements=live)
        if any(map(self._takes_a_used_key, changes)):
            return Commit("conflict", announcements=live)
        written, woken = {}, []
        for change in changes:
            self._write(change)
            job_id = self._change_job(change.owner, change.job) if change.job else None
            woken += self.wake(change.owner) if change.wakes else ()
            written[change.owner] = {"version": self.versions.get(change.owner), "job_id": job_id}
        return Commit("committed", written=written, woken=woken, announcements=live)

    def is_duplicate(self, change):
        return change.key in self.events[change.owner]

    def is_fenced(self, change):
        if (fence := change.fence) is None:
            return False
        found = [(job.job_id, job.generation, bool(job.worker)) for job in self.jobs.values()]
        return (fence.job_id, fence.generation, fence.claimed) not in found

    def is_outdated(self, change):
        return change.version is not None and change.version != self.versions.get(change.owner)

    def wake(self, subject_id):
        waiting = [job for job in self.jobs.values() if subject_id in (job.waits_for or ())]
        for job in waiting:
            self.jobs[job.owner] = replace(job, due_at=self.clock.now, waits_for=None)
        return [{"kind": job.kind, "needs": list(job.needs)} for job in waiting]

    def _takes_a_used_key(self, change):
        for row in change.rows.values():
            if row.new:
                table, column = self.tables[row.table.name], UNIQUE_COLUMNS.get(row.table.name)
                value = row.values.get(column)
                if row.id in table or (value and any(r[column] == value for r in table.values())):
                    return True
        keys = {entry.idempotency_key for entry in change.events}
        return len(keys) < len(change.events) or not self.events[change.owner].keys().isdisjoint(
            keys
        )

    def _write(self, change):
        owner, now = change.owner, self.timestamp
        for row in change.rows.values():
            table = self.tables[row.table.name]
            if row.new:
                (key,) = row.table.primary_key.columns.keys()
                table[row.id] = Record({key: row.id}, created_at=now, updated_at=now)
                self.versions.setdefault(owner, 0)
            table[row.id] = stored = Record(table[row.id])
            for name, value in from_json(to_json(row.values)).items():
                if isinstance(value, dict):
                    value = Document(value)
                stored[name] = now if name.endswith("_at") and value == NOW else value
        for reference, (_, data) in change.artifacts.items():
            self.artifacts.setdefault(reference, data)
        for discard in change.discards:
            self.artifacts.pop(artifacts.named(owner, discard.id), None)
        for entry in change.events:
            self.events[owner][entry.idempotency_key] = entry
            if entry.lane == CONTROL:
                self.versions[owner] = len(self.events[owner])

    def _change_job(self, owner, order):
        now = self.clock.now
        if order.action == "start":
            self.last_job_id += 1
            due_at = now + order.delay
            self.jobs[owner] = Job(self.last_job_id, owner, str(order.kind), order.needs, due_at)
            return self.last_job_id
        if order.action == "end":
            self.jobs.pop(owner, None)
        elif job := self.jobs.get(owner):
            self.jobs[owner] = replace(
                job,
                worker=None,
                claimed_at=None,
                due_at=job.due_at if order.delay is None else now + order.delay,
                waits_for=order.waits_for or None,
            )
        return None

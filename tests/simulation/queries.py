"""The product's queries, answered from the model of Postgres.

Where a query builds values from rows, the model only finds the rows, and the product's code does
the rest.
"""

from collections import Counter

from relay.base.errors import NotFound
from relay.contracts.events import CONTROL
from relay.engine import outbox, runners, subjects, sweep, views
from relay.reviews import store as review_store
from relay.store import artifacts, events, formats
from relay.triggers import store as trigger_store
from relay.workflows import lineage
from relay.workflows import store as workflow_store
from relay.workflows.state import Stage, State, Status
from tests.simulation.postgres import Record

QUERIES = {}
"""For each function of the product, one that takes the model in place of a connection."""


def answers(query):
    def register(model):
        QUERIES[query] = model
        return model

    return register


class Rows(list):
    """A connection on which any statement finds these rows."""

    def execute(self, *_):
        return self

    def first(self):
        return self[0] if self else None

    one = first

    def scalars(self):
        return self


def _reads_rows(query, select):
    QUERIES[query] = lambda db, *given: query(Rows(filter(None, select(db, *given))), *given)


def _runs(db, **columns):
    return [run for run in db.tables["runs"].values() if columns.items() <= run.items()]


def _runs_until(db, last):
    found = _runs(db, conversation_id=last.conversation_id)
    return [run for run in found if run.created_at <= last.created_at]


_reads_rows(subjects.find, lambda db, _, owner: [db.subject_row(owner)])
_reads_rows(workflow_store.load, lambda db, run_id: [db.tables["workflows"].get(run_id)])
_reads_rows(review_store.load, lambda db, owner: [db.tables["conversations"].get(owner)])
_reads_rows(review_store.load_run, lambda db, run_id: _runs(db, id=run_id))
_reads_rows(review_store.run_with_key, lambda db, key: _runs(db, idempotency_key=key))
_reads_rows(review_store.runs_for, lambda db, run_id: _runs(db, workflow_id=run_id))
_reads_rows(review_store.runs_until, _runs_until)
_reads_rows(trigger_store.find, lambda db, owner: [db.tables["errands"].get(owner)])


@answers(subjects.versions)
def _versions(db, owners):
    return {owner: db.versions.get(owner) for owner in owners}


@answers(outbox.holder)
def _holder(db, owner):
    return db.jobs[owner].claim if owner in db.jobs else None


def _claims(db, condition):
    """Keys, since they are a set whose order does not depend on hashes."""
    return {job.claim: None for job in db.jobs.values() if job.worker and condition(job)}.keys()


@answers(outbox.held)
def _held(db, job_ids):
    return _claims(db, lambda job: job.job_id in job_ids)


@answers(outbox.held_by)
def _held_by(db, workers):
    return _claims(db, lambda job: job.worker in workers)


@answers(outbox.held_for)
def _held_for(db, seconds):
    return _claims(db, lambda job: job.claimed_at < db.clock.now - seconds)


STATEMENTS = {
    sweep.ANY_WORK: lambda db, _: Rows([(True, bool(db.due() or _claims(db, lambda job: True)))]),
    sweep.DISCONNECTED: lambda db, ids: Rows(
        job_id for job_id in ids if job_id in db.claimants and db.claimants[job_id].killed
    ),
}
"""Those that the sweep sends by itself."""


@answers(outbox.backlog)
def _backlog(db):
    counts = Counter((job.kind, job.needs) for job in db.due())
    return [outbox.Backlog(kind, needs, count) for (kind, needs), count in counts.items()]


@answers(outbox.unnoticed)
def _unnoticed(db, needs):
    told = {row.run_id for row in db.tables["attention"].values() if not row.resolved_at}
    found = (job for job in db.due() if job.needs == tuple(needs) and job.owner not in told)
    return [(job.owner, job.job_id, job.generation) for job in found]


@answers(runners.live)
def _live(db, lease_seconds):
    return runners.available(db.announcements(runners.MISSED_LEASES * lease_seconds))


@answers(views.one_attention)
def _one_attention(db, attention_id):
    """Only the field that a request needs."""
    return {"workflow_run_id": db.tables["attention"][attention_id].run_id}


@answers(artifacts.get)
def _artifact(db, name, *, private=False):
    if name not in db.artifacts:
        raise NotFound(f"There is no {name}.")
    return db.artifacts[name]


@answers(events.newest)
def _newest(db, owner, limit, *, control_only=False):
    """Only the column that a packet needs."""
    found = [e for e in db.events[owner].values() if e.lane == CONTROL or not control_only]
    return [Record(type=entry.type) for entry in found[-limit:]]


@answers(workflow_store.free_id)
def _free_id(db, name, task_id):
    run_id, number = name, 1
    while run_id in db.versions:
        rows = db.tables["workflows"].values()
        earlier = sum(row.run_id.startswith(name) and row.task_id == task_id for row in rows)
        number = max(number, earlier) + 1
        run_id = f"{name}-{number}"
    return run_id


@answers(workflow_store.launched)
def _launched(db, *keys):
    return next((r.run_id for r in db.tables["workflows"].values() if r.launch_key in keys), None)


@answers(workflow_store.position)
def _position(db, run_id):
    row, job = db.tables["workflows"][run_id], db.jobs.get(run_id)
    woken = job and not job.waits_for and row.status == Status.WAITING_FOR_HUMAN
    return Status.RUNNING if woken else Status(row.status), Stage(row.state["stage"])


@answers(workflow_store.landing_in)
def _landing_in(db, origin):
    """An episode has one working tree."""
    return {
        run_id: formats.load(State, row.state, run_id)
        for run_id, row in db.tables["workflows"].items()
        if Status(row.status).working
        and row.terms["delivery"] == "apply"
        and any(map(row.state.get, ("landing", "delivering", "delivery_cut_off")))
    }


@answers(lineage.amendments_of)
def _amendments_of(db, spec):
    return {
        run_id: Status(row.status)
        for run_id, row in db.tables["workflows"].items()
        if (row.task_id, row.terms["amends"]) == (spec.task_id, spec.run_id)
    }

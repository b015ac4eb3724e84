"""The simulation's model of Postgres and the real one, both given each read, claim and commit."""

from contextlib import closing
from dataclasses import is_dataclass
from datetime import timedelta
from functools import partial

import psycopg
import pytest
from sqlalchemy import select, text

from relay.base.errors import Fenced
from relay.engine import outbox, routing, runners, views
from relay.engine.commits import commit as real_commit
from relay.engine.outbox import claim as real_claim
from relay.store import events, tables
from relay.store.database import Database
from tests.simulation.episode import episodes
from tests.simulation.fleet import RUNNERS
from tests.simulation.postgres import EPOCH, Postgres
from tests.simulation.queries import QUERIES
from tests.simulation.scheduler import require
from tests.simulation.world import World

# These come before Postgres's own on the search path, so its clock is the simulation's.
CLOCK = """
CREATE FUNCTION now() RETURNS timestamptz LANGUAGE sql STABLE
AS $$ SELECT current_setting('simulation.now')::timestamptz $$;
CREATE FUNCTION clock_timestamp() RETURNS timestamptz LANGUAGE sql STABLE
AS $$ SELECT public.now() $$;
ALTER DATABASE {0} SET search_path = public, pg_catalog;
ALTER DATABASE {0} SET simulation.now = '2030-01-01';
"""
# A commit that is rolled back uses up ids, which mean nothing.
PREPARE = text("""
    SELECT set_config('simulation.now', :now, false), setval('jobs_job_id_seq', :job_id, false)
""")
PARTS = {
    views.one_attention: lambda found: found["workflow_run_id"],
    events.newest: lambda rows: [row.type for row in rows],
    outbox.backlog: lambda groups: sorted(map(repr, groups)),
    outbox.unnoticed: lambda rows: sorted(map(tuple, rows)),
}
"""What to compare, where the model gives less or in another order."""
MOST_EPISODES = 50
SAME = "The model does as Postgres does"


class Mirrored(Postgres):
    def __init__(self, clock, connection):
        super().__init__(clock)
        self.connection, self._announced = connection, None
        connection.execute(text("DELETE FROM owners; DELETE FROM turns"))

    def prepared(self):
        given = {"now": self.timestamp.isoformat(), "job_id": self.last_job_id + 1}
        self.connection.execute(PREPARE, given)
        if self._announced != self.runners:
            self.connection.execute(tables.runners.delete())
            for name, (seen, _) in self.runners.items():
                runners.announce(self.connection, RUNNERS[name])
                own = tables.runners.update().where(tables.runners.c.name == name)
                self.connection.execute(own.values(seen_at=EPOCH + timedelta(seconds=seen)))
            self._announced = dict(self.runners)
        return self.connection

    def claim(self, kinds, offers, worker, choose):
        real = real_claim(self.prepared(), kinds, offers, worker)

        def same_job(able):
            found = [job for job in able if real and job.job_id == real[0].job_id]
            require(found, SAME, (real, able))
            return found[0]

        modelled = super().claim(kinds, offers, worker, same_job)
        columns = ("id", "kind", "spec", "state", "version", "created_at")
        both = [c and (c[0], [getattr(c[1], name) for name in columns]) for c in (real, modelled)]
        require(both[0] == both[1], SAME, both)
        self._compare_jobs()
        return modelled

    def commit(self, changes, runners_within=None):
        real = _outcome(partial(real_commit, self.prepared(), changes, runners_within))
        modelled = _outcome(partial(super().commit, changes, runners_within))
        both = [result and _facts(result, changes) for result in (real, modelled)]
        require(both[0] == both[1], SAME, both)
        self._compare_jobs()
        if modelled is None:
            raise Fenced("The job has ended, or has gone to another worker.")
        return modelled

    def _compare_jobs(self):
        def facts(job, due_at):
            return job.job_id, job.owner, job.kind, job.generation, job.worker, [*job.needs], due_at

        rows = self.connection.execute(select(tables.jobs).order_by("job_id")).all()
        jobs = sorted(self.jobs.values(), key=lambda job: job.job_id)
        real = [(facts(r, (r.due_at - EPOCH).total_seconds()), r.waits_for or []) for r in rows]
        modelled = [
            (facts(j, pytest.approx(j.due_at, abs=1e-5)), [*(j.waits_for or ())]) for j in jobs
        ]
        require(real == modelled, SAME, (real, modelled))

    def compare_the_rest(self):
        stored = self.connection.execute(select(tables.events).order_by("cursor")).all()
        for owner, entries in self.events.items():
            real = [(row.type, row.idempotency_key) for row in stored if row.owner == owner]
            assert real == [(entry.type, key) for key, entry in entries.items()]
        names = text("SELECT 'artifact://' || owner || '/' || sha256 FROM artifacts")
        assert {*self.connection.scalars(names)} == {*self.artifacts}
        rows = self.connection.execute(select(tables.attention))
        assert {row.attention_id: (row.message, bool(row.resolved_at)) for row in rows} == {
            name: (row.message, bool(row.resolved_at))
            for name, row in self.tables["attention"].items()
        }


class MirroredWorld(World):
    def __init__(self, connection, name):
        super().__init__(name, partial(Mirrored, connection=connection))

    def read(self, query, model, *given, **options):
        modelled = super().read(query, model, *given, **options)
        if query not in QUERIES:  # it asks which connections have closed, and here is only one
            return modelled
        real = query(self.postgres.prepared(), *given, **options)
        both = list(map(PARTS.get(query, _without_times), (real, modelled)))
        require(both[0] == both[1], SAME, (query, both))
        return modelled


def _outcome(commit):
    try:
        return commit()
    except Fenced:
        return None


def _facts(commit, changes):
    woken = sorted((job["kind"], job["needs"]) for job in commit.woken)
    started = [c.job for c in changes if commit.written.get(c.owner, {}).get("job_id")]
    live = runners.available(commit.announcements)
    return commit.status, commit.written, woken, [routing.queues(j.needs, live) for j in started]


def _without_times(found):
    """Postgres reads the text `now` by its own clock."""
    if isinstance(found, list):
        return list(map(_without_times, found))
    if not is_dataclass(found):
        return found
    return {name: value for name, value in vars(found).items() if not name.endswith("_at")}


@pytest.fixture
def connection(empty_database):
    with psycopg.connect(empty_database, autocommit=True) as first:
        first.execute(CLOCK.format(first.info.dbname))
    with closing(Database(empty_database)) as database:
        database.migrate()
        with database.autocommit() as opened:
            yield opened


def test_the_model_of_postgres_answers_as_the_real_one_does(connection):
    """It goes on until each outcome has been compared, and a job has slept and been woken."""
    missing = {("commit", status) for status in ("committed", "conflict", "duplicate", "fenced")}
    missing |= {("event", "node.ended"), ("event", "job.lost")}
    worlds = []

    def make_world(name):
        worlds.append(MirroredWorld(connection, name))
        return worlds[-1]

    with closing(episodes(1, range(MOST_EPISODES), make_world)) as results:
        for result in results:
            assert not result.broken_rule, result.detail
            worlds[-1].postgres.compare_the_rest()
            if not (missing := missing - result.tallies.keys()):
                break
    assert not missing

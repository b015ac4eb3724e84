"""Claims among 10,000 queued jobs, beside a claim that only takes the oldest."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from sqlalchemy import text

from relay.engine import shares
from relay.store.database import Database
from relay.store.tables import REVISION
from tests.support.servers import Servers

JOBS, ROUNDS, WORKERS, CLAIMS = 10_000, 41, 16, 800
SHAPES = ((1, 1), (10, 3), (100, 3))
"""People, and projects of each."""
RUNNER, CONTROL = ["runner"], ["control"]
FILL = """
TRUNCATE owners, turns CASCADE;
INSERT INTO owners (id) SELECT n FROM generate_series(1, {jobs}) n;
INSERT INTO errands (id, terms, state) SELECT id, '{{}}', '{{}}' FROM owners;
INSERT INTO jobs (owner, kind, needs, line, share, submitted_at, due_at)
SELECT n, 'attempt', '{{runner}}', md5(share::text), share, clock_timestamp(), clock_timestamp()
FROM generate_series(1, {jobs}) n,
    LATERAL (SELECT ARRAY[mod(n, {people}), mod(n / {people}, {projects})]::text[] AS share) s;
CREATE INDEX IF NOT EXISTS oldest ON jobs (due_at) WHERE worker IS NULL;
ANALYZE
"""
OLDEST_FIRST = text("""
    WITH claimed AS (
        UPDATE jobs SET worker = :worker, generation = generation + 1, claimed_at = now()
        WHERE relay_accepts(:revision) AND (job_id, generation) = (
            SELECT job_id, generation FROM jobs
            WHERE worker IS NULL AND due_at <= now() AND kind = ANY(:kinds)
                AND needs <@ CAST(:offers AS text[])
                AND coalesce(owner = :owner, owner <> ALL(:skipped))
            ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
        )
        RETURNING job_id, generation, owner, kind AS job_kind
    )
    SELECT * FROM relay_accepts(:revision) AS accepted
    LEFT JOIN claimed ON true
    LEFT JOIN LATERAL (SELECT * FROM subjects WHERE id = claimed.owner LIMIT 1) AS subject ON true
""")
IN_TURNS = text("""
    SELECT relay_claim(:revision, :worker, :kinds, :offers, :owner, :skipped)->0 AS job_id
""")


def arguments(offers):
    lists = {"kinds": ["attempt"], "offers": offers, "skipped": []}
    return {**lists, "worker": "bench", "owner": None, "revision": REVISION}


def milliseconds(database, claim, offers):
    """The median time of execution by EXPLAIN ANALYZE, which leaves out planning and the commit."""
    explain = text(f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {claim.text}")
    with database.autocommit() as connection:
        plans = [connection.scalar(explain, arguments(offers)) for _ in range(ROUNDS)]
    return statistics.median(plan["Execution Time"] for (plan,) in plans)


def per_second(database, claim):
    def work(_):
        with closing(database.with_own_connection()) as own, own.autocommit() as connection:
            for _ in range(CLAIMS // WORKERS):
                assert connection.execute(claim, arguments(RUNNER)).one().job_id

    began = time.perf_counter()
    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(work, range(WORKERS)))
    return CLAIMS / (time.perf_counter() - began)


def measure(database, people, projects):
    figures = []
    for claim in (OLDEST_FIRST, IN_TURNS):
        with database.begin() as connection:
            connection.exec_driver_sql(FILL.format(jobs=JOBS, people=people, projects=projects))
            if claim is IN_TURNS:
                connection.exec_driver_sql("DROP INDEX oldest")
        times = [milliseconds(database, claim, offers) for offers in (RUNNER, CONTROL)]
        figures.append([*times, per_second(database, claim)])
    print(f"{people} people with {projects} projects each: oldest first, in turns, ratio")
    names = ("a runner's claim, ms", "a control worker's, ms", f"claims/s by {WORKERS} workers")
    for name, oldest, in_turns in zip(names, *figures, strict=True):
        print(f"  {name:<26}{oldest:>9.2f}{in_turns:>9.2f}{in_turns / oldest:>7.2f}")
    with database.autocommit() as connection:
        began = time.perf_counter()
        assert shares.places(connection, RUNNER, [str(JOBS)])
    print(f"  {'a place in line, ms':<35}{1000 * (time.perf_counter() - began):>9.2f}")


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Servers(Path(folder)) as servers,
        closing(Database(servers.urls["postgres"])) as database,
    ):
        database.migrate()
        for shape in SHAPES:
            measure(database, *shape)


if __name__ == "__main__":
    main()

"""Stores trace events as a runner does, redacted and fenced, beside one INSERT for each."""

import itertools
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psycopg
from psycopg.types.json import Jsonb

from relay.base.settings import Settings
from relay.engine import outbox
from relay.engine.trace import Trace
from relay.worker.features import create_engine
from relay.workflows import service
from tests.support.servers import Servers
from tests.support.things import KEY, spec

ROUNDS, EVENTS, BATCH = 7, 3000, 100
LINE = (
    "tests/integration/test_invoices.py::test_tax_is_rounded_to_the_nearest_cent[EUR-19.0] PASSED "
    "in 0.04s, after 3 queries to the database and 1 request to the currency service, cached [ 42%]"
)
INSERT = """
INSERT INTO events (owner, cursor, type, lane, source, idempotency_key, payload)
VALUES ('W-plain', %s, 'executor.progress', 'trace', 'runner', %s, %s)
"""


def measure(engine, plain):
    given, cursors = spec(executor="command"), itertools.count(1)
    plain.execute("INSERT INTO owners (id) VALUES ('W-plain')")

    def one_by_one():
        for cursor in itertools.islice(cursors, EVENTS):
            plain.execute(INSERT, (cursor, str(cursor), Jsonb({"kind": "output", "text": LINE})))

    def as_a_runner(trace):
        for _ in range(EVENTS // BATCH):
            for _ in range(BATCH):
                trace.add("output", LINE)
            trace.flush()

    for _ in range(ROUNDS):
        service.create(engine, given, b"{}")
        with engine.database.begin() as connection:
            needs = plain.execute("SELECT needs FROM jobs").fetchone()[0]
            trace = Trace(engine, outbox.claim(connection, ["attempt"], needs, "runner")[0], "A-1")
        yield rate(one_by_one), rate(as_a_runner, trace)
    stored = plain.execute("SELECT count(*) FROM events WHERE lane = 'trace'").fetchone()[0]
    assert stored == 2 * ROUNDS * EVENTS


def rate(store, *args):
    started = time.perf_counter()
    store(*args)
    return EVENTS / (time.perf_counter() - started)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Servers(Path(folder)) as servers,
        closing(
            create_engine(Settings.load({**servers.variables, "RELAY_HOME": folder}))
        ) as engine,
        psycopg.connect(servers.urls["postgres"], autocommit=True) as plain,
    ):
        engine.database.migrate()
        engine.redactor.learn([KEY])
        single, batched = map(statistics.median, zip(*measure(engine, plain), strict=True))
    print(
        f"Events a second: {single:.0f} one by one, {batched:.0f} traced  x{batched / single:.1f}"
    )


if __name__ == "__main__":
    main()

"""Round trips to Postgres, counted on the wire between Relay and the server."""

import socket
import struct
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from sqlalchemy import make_url

from relay.base.settings import Settings
from relay.engine.heartbeat import Heartbeat
from relay.reviews import machine as conversation
from relay.sandbox import forwarding
from relay.triggers import subject as system_jobs
from relay.triggers.jobs import HANDLERS
from relay.triggers.machine import SystemJobSpec
from relay.worker.features import KINDS, create_engine
from relay.worker.worker import Worker
from relay.workflows import service
from relay.workflows.jobs import stages
from tests.support import no_work
from tests.support.things import spec

SOCKET = ".s.PGSQL.5432"
WARM_UP = 7  # psycopg spends one more trip on a statement's sixth use, to prepare it


class Wire:
    """Passes connections on to Postgres, which ends every round trip with ReadyForQuery."""

    def __init__(self, server):
        self.server, self.trips = server, 0

    def pass_on(self, client):
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(str(self.server))
            threading.Thread(target=self._send, args=(client, server), daemon=True).start()
            with server.makefile("rb") as answers, suppress(OSError):
                while header := answers.read(5):
                    kind, length = struct.unpack("!cI", header)
                    self.trips += kind == b"Z"
                    client.sendall(header + answers.read(length - 4))

    @staticmethod
    def _send(client, server):
        with suppress(OSError):
            while data := client.recv(65536):
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)

    def count(self, action):
        for _ in range(WARM_UP):
            action()
        before = self.trips
        action()
        return self.trips - before


@contextmanager
def wired(bench):
    """A worker behind a Wire. Its heartbeat, which goes by the clock, connects directly."""
    url = make_url(bench.settings.database_url)
    wire = Wire(Path(url.query["host"], SOCKET))
    with tempfile.TemporaryDirectory() as folder:
        listener = socket.create_server(f"{folder}/{SOCKET}", family=socket.AF_UNIX)
        through = url.update_query_dict({"host": folder}).render_as_string(hide_password=False)
        settings = Settings.load({**bench.settings.variables(), "RELAY_DATABASE_URL": through})
        bench.announce()
        heartbeat = Heartbeat(bench.engine.database, bench.engine.leases)
        with (
            forwarding.accepting([listener], wire.pass_on),
            closing(create_engine(settings)) as engine,
            closing(Worker(engine, "test", bench.worker.offers, heartbeat=heartbeat)) as worker,
        ):
            yield wire, worker


@pytest.fixture
def counted(bench):
    with wired(bench) as pair:
        yield pair


def test_a_three_step_workflow_takes_at_most_15_round_trips(bench, counted, monkeypatch):
    wire, worker = counted
    for stage, handler in no_work.HANDLERS.items():
        monkeypatch.setitem(stages.HANDLERS, stage, handler)
    given, names = spec(executor="command", deliver="patch"), iter(range(100))

    def run_one():
        service.create(worker.engine, given.but(run_id=f"W-{next(names)}"), b"{}")
        while worker.work(KINDS):
            pass

    assert 10 <= wire.count(run_one) <= 15
    assert list(bench.workflows().values()) == ["COMPLETED"] * (WARM_UP + 1)


def test_a_system_jobs_claim_and_step_take_one_round_trip_each(bench, counted, monkeypatch):
    wire, worker = counted
    monkeypatch.setitem(HANDLERS, "chore", lambda job: job.finish("Done."))
    for number in range(WARM_UP + 1):
        chore = SystemJobSpec(id=f"chore:{number}", title="A chore", queue="control")
        bench.engine.commit(lambda batch, chore=chore: system_jobs.add(batch, chore))
    assert wire.count(lambda: worker.work(KINDS)) == 2
    assert bench.sql("SELECT DISTINCT state->>'status' FROM errands") == [("DONE",)]


def test_a_conversations_step_takes_one_round_trip(bench, counted, model):
    wire, worker = counted
    model()
    run = bench.ask()
    claim, versions = bench.claim(), iter(range(100))
    known = [bench.engine.load(run.conversation_id)]

    def step():
        started = conversation.RunStarted(version=(version := str(next(versions))))
        known.append(worker.engine.report(claim, started, version, known=known[-1]))

    assert wire.count(step) == 1
    assert bench.client.reviews.get(run.id).receipt.transport_version == str(WARM_UP)

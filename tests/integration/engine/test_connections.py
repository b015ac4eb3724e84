"""The connections that a process keeps at hand, and the statements that go straight to libpq."""

import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
from sqlalchemy import text

from relay.base.errors import InvalidInput
from relay.engine.heartbeat import Heartbeat
from relay.engine.leases import Leases
from relay.store import direct
from relay.store.database import Database, DatabaseDown
from relay.store.pool import driver_of
from relay_tasks.app import create_app
from tests.support.things import eventually

ECHO, PID = "SELECT $1::text", "SELECT pg_backend_pid()"


@pytest.fixture
def database(migrated_database):
    with closing(Database(migrated_database)) as made:
        yield made


@pytest.fixture(params=["main thread", "other thread"])
def ask(request, database):
    """Selects one value, by each of the two ways that `direct` has."""

    def fetch(*given):
        with database.autocommit() as connection:
            return direct.value(connection, *given)

    with ThreadPoolExecutor(1) as pool:
        in_thread = request.param == "other thread"
        yield (lambda *given: pool.submit(fetch, *given).result()) if in_thread else fetch


def test_parameters_arrive_exactly_or_are_refused(ask):
    names = ['a"b', "c\\", "d,{e}", "NULL", "", "é"]
    assert ask("SELECT array_to_string($1::text[], '|')", direct.text_array(names)) == (
        "|".join(names).encode()
    )
    assert ask("SELECT encode($1, 'hex')", b"\0\xff") == b"00ff"
    assert ask(ECHO, None) is None
    for unstorable in ("a\0b", "\ud800"):
        with pytest.raises(InvalidInput):
            ask(ECHO, unstorable)


def test_a_connection_that_breaks_is_an_outage_and_is_replaced(ask):
    first = ask(PID)
    assert ask(PID) == first
    with pytest.raises(DatabaseDown):
        ask("SELECT pg_terminate_backend(pg_backend_pid())")
    assert ask(PID) != first


def test_so_is_one_that_cannot_be_written_to_while_a_message_is_unread(database):
    """As when Postgres crashes: its warning is read, but not yet the end of the stream."""

    def fail():
        with database.autocommit() as connection, database.autocommit() as other:
            connection.exec_driver_sql("LISTEN news")
            direct.value(connection, PID)
            other.exec_driver_sql("NOTIFY news")
            with socket.socket(fileno=os.dup(driver_of(connection).fileno())) as own:
                assert select.select([own], [], [], 60)[0]
                own.shutdown(socket.SHUT_WR)
            direct.value(connection, PID)

    with ThreadPoolExecutor(1) as pool, pytest.raises(DatabaseDown):
        pool.submit(fail).result()
    with database.autocommit() as one, database.autocommit() as other:
        assert direct.value(one, PID) != direct.value(other, PID)


def test_a_statement_that_the_server_has_dropped_is_prepared_again(ask, database):
    assert ask(ECHO, "one") == b"one"
    with database.autocommit() as connection:
        connection.exec_driver_sql("DEALLOCATE ALL")
    assert ask(ECHO, "two") == b"two"


def test_a_first_statement_belongs_to_its_transaction(ask, database):
    add = "INSERT INTO owners (id) VALUES ($1) RETURNING id"
    ask(add, "kept")
    with suppress(LookupError), database.begin() as connection:
        assert direct.value(connection, add, "undone") == b"undone"
        raise LookupError
    assert ask("SELECT string_agg(id, ' ') FROM owners") == b"kept"


def test_an_idle_worker_keeps_one_connection(bench, database):
    with ExitStack() as stack:
        connections = [stack.enter_context(database.autocommit()) for _ in range(4)]
        pids = [connection.scalar(text(PID)) for connection in connections]
    with closing(Heartbeat(database, Leases(bench.redis, 0.1))):
        open_now = "SELECT pid FROM pg_stat_activity WHERE pid = ANY(%s)"
        eventually(lambda: bench.sql(open_now, pids) == [(pids[0],)])


def test_a_command_to_redis_outlives_its_connection(bench):
    bench.redis.set("key", "value")
    bench.redis.client_kill_filter(_id=bench.redis.client_id(), skipme=False)
    assert bench.redis.get("key") == b"value"


def test_a_worker_that_disconnects_puts_no_message_back(bench, caplog):
    """If Redis is down, that would log an error and leave a dump in the temporary folder."""
    caplog.set_level("INFO", "kombu")
    bench.engine.doorbell.ring("decide", ["own"])
    with create_app(bench.settings).connection_for_read() as connection:
        assert connection.default_channel.basic_get("own")
    assert caplog.messages == []

"""Real Postgres and Redis, with jobs run in the test's own process so that it sets their order."""

import os
import uuid
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from relay.base.settings import Settings
from relay.executors.codex.program import bundled_bubblewrap
from relay.sandbox import bubblewrap
from relay.sandbox.spec import SandboxSpec
from relay.store.database import Database
from relay.triggers.github import pacing
from relay.workspace import git
from tests.support.bench import Bench
from tests.support.model_server import ModelServer
from tests.support.servers import Servers
from tests.support.things import CLAUDE, CODEX, KEY, PATH

END_OTHER_CONNECTIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid()
"""


@pytest.fixture(autouse=True)
def no_fsync(monkeypatch):
    """Only a power cut would show the difference. Stacks and chaos runs keep theirs."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(git, "STORE_CONFIG", f"{git.STORE_CONFIG}[core]\nfsync = none\n")


@pytest.fixture(autouse=True)
def unpaced_writes(monkeypatch):
    monkeypatch.setattr(pacing, "WRITE_SECONDS", 0)


@pytest.fixture(scope="session")
def urls(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("servers"), fsync=False) as servers:
        yield list(servers.urls.values())


@contextmanager
def new_database(server):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield server.replace("/postgres?", f"/{name}?")
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def empty_database(urls):
    with new_database(urls[0]) as url:
        yield url


@pytest.fixture(scope="session")
def shared_database(urls):
    """A migrated database's URL, and a function that puts every row back as it was then."""
    with new_database(urls[0]) as url, psycopg.connect(url, autocommit=True) as connection:
        with closing(Database(url)) as database:
            database.migrate()
        relations = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"
        connection.execute("CREATE SCHEMA pristine")
        connection.execute("SET session_replication_role = replica")  # tables go in any order
        reset = [END_OTHER_CONNECTIONS]
        for (table,) in connection.execute(f"{relations} AND relkind = 'r'").fetchall():
            connection.execute(f"CREATE TABLE pristine.{table} AS TABLE {table}")
            # For a few rows DELETE is far quicker than TRUNCATE, which makes new files.
            reset += [f"DELETE FROM {table}", f"INSERT INTO {table} TABLE pristine.{table}"]
        for (sequence,) in connection.execute(f"{relations} AND relkind = 'S'").fetchall():
            reset.append(f"SELECT setval('{sequence}', 1, false)")
        yield url, lambda: connection.execute(";".join(reset))


@pytest.fixture
def migrated_database(shared_database):
    """A test that alters the schema takes `empty_database` instead."""
    url, reset = shared_database
    reset()
    return url


@pytest.fixture
def bench(urls, migrated_database, project, tmp_path):
    variables = {
        "RELAY_HOME": str(tmp_path / "home"),
        "RELAY_DATABASE_URL": migrated_database,
        "RELAY_REDIS_URL": urls[1],
        "RELAY_CODEX_BIN": CODEX,
        "RELAY_CLAUDE_BIN": CLAUDE,
        "RELAY_LEASE_SECONDS": "2",
    }
    with closing(Bench(Settings.load(variables), project)) as made:
        yield made


@pytest.fixture
def model(monkeypatch):
    """Starts a scripted server for unstreamed requests, or for an `agent`'s, and names it."""
    with ExitStack() as stack:

        def serve(*unstreamed, agent=(), vendor="OPENAI"):
            server = stack.enter_context(ModelServer(agent, unstreamed))
            monkeypatch.setenv(f"{vendor}_API_KEY", KEY)
            monkeypatch.setenv(f"{vendor}_BASE_URL", server.url + "/v1" * (vendor == "OPENAI"))
            return server

        yield serve


@pytest.fixture
def store(tmp_path):
    return git.Store(tmp_path / "objects")


@pytest.fixture(scope="session")
def sandbox():
    return bubblewrap.find(None, bundled_bubblewrap(CODEX))


@pytest.fixture
def sandbox_spec(tmp_path):
    (tmp_path / "copy").mkdir()
    return SandboxSpec(
        tmp_path / "copy",
        tmp_path / "workspace",
        tmp_path / "scratch",
        tmp_path / "user",
        {"PATH": PATH},
    )

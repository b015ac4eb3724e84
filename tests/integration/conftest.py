"""Real Postgres and Redis, with jobs run in the test's own process so that it sets their order."""

import uuid
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from relay.base.settings import Settings
from relay.executors.codex.program import bundled_bubblewrap
from relay.sandbox import bubblewrap
from relay.sandbox.spec import SandboxSpec
from relay.store.database import Database
from relay.workspace.git import Store
from tests.support.bench import Bench
from tests.support.model_server import ModelServer
from tests.support.servers import Servers
from tests.support.things import CLAUDE, CODEX, KEY, PATH


@pytest.fixture(scope="session")
def urls(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("servers")) as servers:
        yield list(servers.urls.values())


@contextmanager
def database_like(template, server):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield name, server.replace("/postgres?", f"/{name}?")
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def empty_database(urls):
    with database_like("template1", urls[0]) as (_, url):
        yield url


@pytest.fixture(scope="session")
def template(urls):
    with database_like("template1", urls[0]) as (name, url):
        with closing(Database(url)) as database:
            database.migrate()
        yield name


@pytest.fixture
def migrated_database(urls, template):
    with database_like(template, urls[0]) as (_, url):
        yield url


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
    return Store(tmp_path / "objects")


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

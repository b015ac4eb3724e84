"""Connections and migrations."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from select import POLLIN, poll
from typing import Any

from sqlalchemy import Connection, create_engine, event, func, make_url, select, text
from sqlalchemy.exc import (
    DataError,
    DBAPIError,
    DisconnectionError,
    InterfaceError,
    OperationalError,
)
from sqlalchemy.exc import TimeoutError as PoolTimeout

from relay.base.errors import InvalidInput, Unavailable
from relay.store.tables import REVISION

MIGRATION_LOCK = 0x52454C4159
CONNECTION = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 5,  # or a query whose answer is cut off would wait for hours
    "keepalives_interval": 5,
    "client_encoding": "utf8",
    "application_name": "relay",
}
# A runner that freezes or is cut off in a transaction would otherwise keep its workflow locked.
IDLE_TRANSACTION = "15s"


class NewerSchema(Unavailable):
    """The database was migrated by a later release, whose rows this one could damage."""


class DatabaseDown(Unavailable):
    """Postgres did not answer. If this came from a commit, the commit may have succeeded."""


class Database:
    def __init__(self, url: str) -> None:
        parsed = make_url(url).set(drivername="postgresql+psycopg")
        self.name = (
            parsed.set(drivername="postgresql")
            .difference_update_query(["password"])
            .render_as_string()
        )
        self._pool = create_engine(
            parsed,
            pool_size=4,
            max_overflow=0,
            hide_parameters=True,
            connect_args=CONNECTION,
        )
        event.listen(self._pool, "connect", _limit_idleness)
        event.listen(self._pool, "checkout", _discard_if_closed)

    @contextmanager
    def begin(self) -> Iterator[Connection]:
        try:
            with self._pool.begin() as connection:
                yield connection
        except (DataError, UnicodeEncodeError) as error:
            if isinstance(error, DataError) and "NUL" not in str(error.orig):
                raise
            raise InvalidInput(
                "the request", ["holds a NUL, or text that is not Unicode"]
            ) from error
        except (DBAPIError, PoolTimeout) as error:
            if not _is_outage(error):
                raise
            cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
            raise DatabaseDown(
                f"Postgres at {self.name} does not answer ({cause}). Run `relay doctor`."
            ) from error

    def close(self) -> None:
        self._pool.dispose()

    def check_schema(self) -> None:
        with self.begin() as connection:
            found = _revision(connection)
        if found != REVISION:
            raise Unavailable(f"{self.name} has no current Relay schema. Run `relay runtime init`.")

    def migrate(self) -> None:
        with self.begin() as connection:
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            if _revision(connection) == REVISION:
                return
            from alembic import command, config  # slow to load, and seldom needed

            settings = config.Config(attributes={"connection": connection})
            scripts = str(Path(__file__).with_name("migrations"))
            settings.set_main_option("script_location", scripts.replace("%", "%%"))
            command.upgrade(settings, "head")


def now(connection: Connection) -> datetime:
    """The one clock that all machines share."""
    moment: datetime = connection.execute(select(func.now())).scalar_one()
    return moment


def check_revision(connection: Connection) -> None:
    """Raise NewerSchema if the database has been migrated past this code."""
    _revision(connection)


def refuse_newer(found: str | None) -> None:
    if found and found > REVISION:
        raise NewerSchema(f"The database has schema {found}, from a newer Relay. Upgrade this one.")


def _is_outage(error: DBAPIError | PoolTimeout) -> bool:
    if isinstance(error, OperationalError | InterfaceError | PoolTimeout):
        return True
    return error.connection_invalidated


def _limit_idleness(connection: Any, _record: object) -> None:
    connection.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_TRANSACTION}'")
    connection.commit()


def _discard_if_closed(connection: Any, *_: object) -> None:
    """Postgres says nothing to an idle connection but goodbye. Looking costs less than a ping."""
    waiting = poll()
    waiting.register(connection.fileno(), POLLIN)
    if waiting.poll(0):
        raise DisconnectionError


def _revision(connection: Connection) -> str | None:
    if connection.scalar(text("SELECT to_regclass('relay_version')")) is None:
        return None
    found: str | None = connection.scalar(text("SELECT version_num FROM relay_version"))
    refuse_newer(found)
    return found

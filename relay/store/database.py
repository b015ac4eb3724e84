"""Connections and migrations."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, NullPool, create_engine, event, func, make_url, select, text
from sqlalchemy.exc import DataError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from relay.base.errors import InvalidInput, Unavailable
from relay.store.pool import Pool, driver_of
from relay.store.tables import REVISION, REVISIONS

MIGRATION_LOCK = 0x52454C4159
CONNECTIONS = 4
CONNECTION_OPTIONS = {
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
    """A later release has migrated the database to a schema that this one could damage."""

    def __init__(self) -> None:
        super().__init__("The database's schema is from a newer Relay. Upgrade this one.")


class DatabaseDown(Unavailable):
    """Postgres did not answer. If this came from a commit, the commit may have succeeded."""


class Database:
    def __init__(self, url: str, connections: int = CONNECTIONS) -> None:
        self._url = url
        parsed = make_url(url).set(drivername="postgresql+psycopg")
        self.name = (
            parsed.set(drivername="postgresql")
            .difference_update_query(["password"])
            .render_as_string()
        )
        engine = create_engine(
            parsed, poolclass=NullPool, hide_parameters=True, connect_args=CONNECTION_OPTIONS
        )
        event.listen(engine, "connect", _limit_idleness)
        self._pool = Pool(engine, connections)

    def with_own_connection(self) -> "Database":
        """The same database, through one more connection that no one else can be using."""
        return Database(self._url, connections=1)

    def begin(self) -> AbstractContextManager[Connection]:
        """A transaction, which costs two round trips beside its statements."""
        return self._connect(False)

    def autocommit(self) -> AbstractContextManager[Connection]:
        """A connection on which each statement commits by itself, in one round trip."""
        return self._connect(True)

    @contextmanager
    def _connect(self, autocommit: bool) -> Iterator[Connection]:
        try:
            connection = self._pool.take()
            try:
                if (driver := driver_of(connection)).autocommit != autocommit:
                    driver.autocommit = autocommit
                if autocommit:
                    yield connection
                else:
                    connection.rollback()  # SQLAlchemy counts earlier statements as a transaction
                    with connection.begin():
                        yield connection
            finally:
                self._pool.give_back(connection)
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

    def close(self, keep: int = 0) -> None:
        """Close the connections that are not in use, but for `keep`. The next use opens one."""
        self._pool.trim(keep)

    def check_schema(self) -> None:
        """Raise, with the fix, unless this code can use the database as it is."""
        with self.autocommit() as connection:
            if not _is_usable(connection):
                raise Unavailable(
                    f"{self.name} has no current Relay schema. Run `relay runtime init`."
                )

    def needs_migration(self) -> bool:
        """Whether the database holds an older release's data. An empty one does not."""
        with self.autocommit() as connection:
            return _revision(connection) in REVISIONS[:-1]

    def migrate(self) -> None:
        with self.begin() as connection:
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            if _is_usable(connection):
                return
            from alembic import command, config  # slow to load, and seldom needed

            settings = config.Config(attributes={"connection": connection})
            scripts = str(Path(__file__).with_name("migrations"))
            settings.set_main_option("script_location", scripts.replace("%", "%%"))
            command.upgrade(settings, "head")


def now(connection: Connection) -> datetime:
    """The database's time, which is the one clock that all machines share."""
    moment: datetime = connection.execute(select(func.now())).scalar_one()
    return moment


def check_revision(connection: Connection) -> None:
    """Raise NewerSchema if the database has been migrated past this code."""
    _is_usable(connection)


def _is_outage(error: DBAPIError | PoolTimeout) -> bool:
    if isinstance(error, OperationalError | InterfaceError | PoolTimeout):
        return True
    return error.connection_invalidated


def _limit_idleness(connection: Any, _record: object) -> None:
    connection.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_TRANSACTION}'")
    connection.commit()


def _is_usable(connection: Connection) -> bool:
    """Whether this code can use the schema: False if it is missing or older.

    Raises NewerSchema for a newer one that does not list this code as compatible.
    """
    found = _revision(connection)
    if found is None or found in REVISIONS:
        return found == REVISION
    if not connection.scalar(select(func.relay_accepts(REVISION))):
        raise NewerSchema
    return True


def _revision(connection: Connection) -> str | None:
    if connection.scalar(text("SELECT to_regclass('relay_version')")) is None:
        return None
    found: str | None = connection.scalar(text("SELECT version_num FROM relay_version"))
    return found

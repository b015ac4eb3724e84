"""Runs the statements that every step needs straight on libpq, at a fifth of SQLAlchemy's cost."""

import threading
from collections.abc import Iterable

from psycopg import OperationalError, errors, generators, pq
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from relay.store.pool import driver_of

Parameter = str | bytes | None


def value(connection: Connection, statement: str, *parameters: Parameter) -> bytes | None:
    """The text of the one value that a statement selects. It raises what SQLAlchemy would.

    Parameters are `$1`, `$2` and so on. A `str` is sent as text, and `bytes` in binary format.
    """
    driver = driver_of(connection)
    server = driver.pgconn
    values = [each.encode() if isinstance(each, str) else each for each in parameters]
    formats = [int(isinstance(each, bytes)) for each in parameters]
    try:
        if any(isinstance(each, str) and "\0" in each for each in parameters):
            raise errors.DataError("A parameter holds a NUL.")  # libpq would cut it off there
        if not driver.autocommit and not server.transaction_status:
            driver.execute("")  # psycopg begins a transaction only with its own first statement
        if threading.current_thread() is threading.main_thread():  # which must hear Ctrl-C
            server.send_query_params(statement.encode(), values, None, formats)
            result = driver.wait(generators.execute(server))[0]
        else:
            result = server.exec_params(statement.encode(), values, None, formats)
        if result.status == pq.ExecStatus.TUPLES_OK:
            found: bytes | None = result.get_value(0, 0)
            return found
        if driver.broken:
            raise OperationalError(result.get_error_message())
        raise errors.error_from_result(result)
    except errors.Error as error:
        if broken := driver.broken:
            connection.invalidate()
        raise DBAPIError.instance(
            statement, None, error, errors.Error, connection_invalidated=broken
        ) from error


def text_array(items: Iterable[str]) -> str:
    escaped = (item.replace("\\", "\\\\").replace('"', '\\"') for item in items)
    return "{" + ",".join(f'"{item}"' for item in escaped) + "}"

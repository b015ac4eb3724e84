"""Runs the statements that every step needs straight on libpq, which spares SQLAlchemy's work."""

import secrets
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from psycopg import errors, generators, pq
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from relay.store.pool import driver_of

Parameter = str | bytes | None
NOT_PREPARED = b"26000"  # psycopg drops all of a connection's statements when it rolls back


def value(connection: Connection, statement: str, *parameters: Parameter) -> bytes | None:
    """The text of the one value that a statement selects. It raises what SQLAlchemy would.

    Parameters are `$1`, `$2` and so on. A `str` is sent as text, and `bytes` in binary format.
    """
    driver, is_lost = driver_of(connection), False
    try:
        result = _execute(driver, statement, parameters, connection.info)
        if result.status == pq.ExecStatus.TUPLES_OK:
            found: bytes | None = result.get_value(0, 0)
            return found
        # An error without a SQLSTATE is libpq's own. After a failed write it reports one, but calls
        # the connection good until it has read the end of the stream.
        is_lost = driver.broken or not result.error_field(pq.DiagnosticField.SQLSTATE)
        if is_lost:
            raise errors.OperationalError(result.get_error_message())
        raise errors.error_from_result(result)
    except errors.Error as error:
        if broken := is_lost or driver.broken:
            connection.invalidate()
        raise DBAPIError.instance(
            statement, None, error, errors.Error, connection_invalidated=broken
        ) from error


def _execute(
    driver: Any, statement: str, parameters: Sequence[Parameter], prepared: dict[str, bytes]
) -> Any:
    server = driver.pgconn
    values = [each.encode() if isinstance(each, str) else each for each in parameters]
    formats = [int(isinstance(each, bytes)) for each in parameters]
    if any(isinstance(each, str) and "\0" in each for each in parameters):
        raise errors.DataError("A parameter holds a NUL.")  # libpq would cut it off there
    if not driver.autocommit and not server.transaction_status:
        driver.execute("")  # psycopg begins a transaction only with its own first statement
    # The short way below does not hear Ctrl-C, and its second try would fail in a transaction.
    if threading.current_thread() is threading.main_thread() or not driver.autocommit:
        server.send_query_params(statement.encode(), values, None, formats)
        return driver.wait(generators.execute(server))[0]
    if name := prepared.get(statement):
        result = server.exec_prepared(name, values, formats)
        if result.error_field(pq.DiagnosticField.SQLSTATE) != NOT_PREPARED:
            return result
    name = prepared[statement] = f"relay_{secrets.token_hex(8)}".encode()
    result = server.prepare(name, statement.encode())
    is_prepared = result.status == pq.ExecStatus.COMMAND_OK
    return server.exec_prepared(name, values, formats) if is_prepared else result


def text_array(items: Iterable[str]) -> str:
    escaped = (item.replace("\\", "\\\\").replace('"', '\\"') for item in items)
    return "{" + ",".join(f'"{item}"' for item in escaped) + "}"

"""A few connections that stay open, and are lent out without any work on them.

SQLAlchemy's own pool builds and resets a `Connection` for each use, which costs more than a step's
statement does.
"""

import queue
from select import POLLIN, poll
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import TimeoutError as PoolTimeout

WAIT_SECONDS = 30


class Pool:
    def __init__(self, engine: Engine, size: int) -> None:
        self._engine = engine
        self._idle: list[Connection] = []
        """The newest is last and is taken first, so that no more are opened than are needed."""
        self._permits: queue.SimpleQueue[None] = queue.SimpleQueue()  # a semaphore, but in C
        for _ in range(size):
            self._permits.put(None)

    def take(self) -> Connection:
        try:
            self._permits.get(timeout=WAIT_SECONDS)
        except queue.Empty:
            raise PoolTimeout(f"no connection came free in {WAIT_SECONDS} s") from None
        try:
            while connection := self._pop(-1):
                if not _is_closed(connection):
                    return connection
                _discard(connection)
            return self._engine.connect()
        except BaseException:
            self._permits.put(None)
            raise

    def give_back(self, connection: Connection) -> None:
        try:
            if connection.closed or connection.invalidated:
                connection.close()
                self.trim(0)  # whatever broke it has probably broken the others
            elif driver_of(connection).pgconn.transaction_status:  # it was interrupted
                _discard(connection)
            else:
                self._idle.append(connection)
        finally:
            self._permits.put(None)

    def trim(self, keep: int) -> None:
        """Close all but the newest of the connections that are not in use."""
        while len(self._idle) > keep and (connection := self._pop(0)):
            _discard(connection)

    def _pop(self, index: int) -> Connection | None:
        try:
            return self._idle.pop(index)
        except IndexError:
            return None


def driver_of(connection: Connection) -> Any:
    """The psycopg connection underneath."""
    return connection.connection.dbapi_connection


def _is_closed(connection: Connection) -> bool:
    """An idle connection is readable only if the server has closed it. A ping would cost more."""
    waiting = poll()
    waiting.register(driver_of(connection).pgconn.socket, POLLIN)
    return bool(waiting.poll(0))


def _discard(connection: Connection) -> None:
    connection.invalidate()  # so that closing it sends no rollback
    connection.close()

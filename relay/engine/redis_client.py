"""The client through which Relay reaches Redis."""

from typing import Any

from redis import ConnectionError as RedisDown
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

MOST_AT_HAND = 16
"""The rest go back to the pool, which has a limit and also serves pipelines."""


class Client(Redis):
    """Keeps some connections at hand: redis-py's pool and metrics cost more than a command does."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._idle: list[Any] = []

    def execute_command(self, *args: Any, **options: Any) -> Any:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.connection_pool.get_connection()
        try:
            try:
                return self._exchange(connection, args, options)
            except RedisDown:  # Redis may have restarted since the last command
                return self._exchange(connection, args, options)
        finally:
            if len(self._idle) < MOST_AT_HAND:
                self._idle.append(connection)
            else:
                self.connection_pool.release(connection)

    def _exchange(self, connection: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        try:
            connection.send_command(*args)
            return self.parse_response(connection, args[0], **options)  # type: ignore[no-untyped-call]
        except BaseException:
            connection.disconnect()  # or the next command could read this one's answer
            raise


def connect(url: str) -> Redis:
    return Client.from_url(
        url, socket_connect_timeout=2, socket_timeout=5, retry=Retry(NoBackoff(), 1)
    )

"""Sends the Celery messages that tell workers to look for a job. The sweep replaces a lost one."""

import logging
import threading
import uuid
from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl, urlencode

import kombu
from kombu.exceptions import KombuError
from redis import RedisError

log = logging.getLogger(__name__)

KEY_PREFIX = "relay:"
TRANSPORT_OPTIONS = {
    "global_keyprefix": KEY_PREFIX,
    "socket_connect_timeout": 2,
    "socket_timeout": 5,
    "socket_keepalive": True,
}


def task_name(kind: str) -> str:
    return f"relay.{kind}"


def broker_url(redis_url: str) -> str:
    """Convert a redis-py URL for kombu, which checks no certificate unless told to."""
    scheme, _, rest = redis_url.partition("://")
    place, _, query = rest.partition("?")
    options = dict(parse_qsl(query))
    if (number := options.pop("db", None)) and scheme == "unix":
        options["virtual_host"] = number
    elif number:
        place = f"{place.partition('/')[0]}/{number}"
    if scheme == "rediss":
        options = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true", **options}
    scheme = "redis+socket" if scheme == "unix" else scheme
    return f"{scheme}://{place}?{urlencode(options)}".removesuffix("?")


class Doorbell:
    """Publishes through kombu directly, because importing Celery would slow every command."""

    def __init__(self, redis_url: str) -> None:
        options: Mapping[str, object] = {**TRANSPORT_OPTIONS, "max_retries": 0}
        self._connection = kombu.Connection(broker_url(redis_url), transport_options=dict(options))
        self._lock = threading.Lock()

    def ring(self, kind: str, queues: Sequence[str]) -> None:
        with self._lock:
            try:
                for queue in queues:
                    producer = kombu.Producer(self._connection.default_channel)
                    headers = {"lang": "py", "task": task_name(kind), "id": str(uuid.uuid4())}
                    producer.publish(((), {}, {}), routing_key=queue, headers=headers)
            except (RedisError, KombuError, OSError) as error:
                log.info("No message for a %s job (%s); the sweep will send one.", kind, error)
                self._connection.collect()

    def close(self) -> None:
        self._connection.collect()

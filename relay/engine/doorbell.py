"""Sends the Celery messages that tell workers to look for a job. The sweep replaces a lost one."""

import json
import logging
import os
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import parse_qsl, urlencode

from redis import RedisError

from relay.engine.redis_client import connect

log = logging.getLogger(__name__)

KEY_PREFIX = "relay:"
TRANSPORT_OPTIONS = {
    "global_keyprefix": KEY_PREFIX,
    "socket_connect_timeout": 2,
    "socket_timeout": 5,
    "socket_keepalive": True,
}
ENOUGH = 16
"""More messages than this are of no use in a queue, since each makes a thread take all due jobs."""
# For each queue, ARGV has how many messages to add. The last two are a message and a unique prefix.
RING = f"""
local message, prefix = ARGV[#KEYS + 1], ARGV[#KEYS + 2]
for index, queue in ipairs(KEYS) do
    local count = tonumber(ARGV[index])
    if count < {ENOUGH} then count = math.min(count, {ENOUGH} - redis.call('llen', queue)) end
    for number = 1, count do
        local id = prefix .. '-' .. index .. '-' .. number
        redis.call('lpush', queue, string.format(message, id, id))
    end
end
"""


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
    """Writes to the queues' lists itself. Celery and kombu are slow to import, and to publish."""

    def __init__(self, redis_url: str) -> None:
        self._redis = connect(redis_url)

    def ring(self, kind: str, queues: Sequence[str]) -> None:
        """Send one message for each mention of a queue, unless that has enough of them."""
        if not (counts := Counter(queues)):
            return
        keys = [KEY_PREFIX + queue for queue in counts]
        arguments = (*keys, *map(str, counts.values()), _message(kind), os.urandom(8).hex())
        try:
            self._redis.eval(RING, len(keys), *arguments)
        except RedisError as error:
            log.info("No message for a %s job (%s); the sweep will send one.", kind, error)

    def close(self) -> None:
        self._redis.close()


@lru_cache
def _message(kind: str) -> str:
    """A task without arguments in Celery's protocol 2, in kombu's envelope. Each `%s` is its id."""
    properties = {
        "body_encoding": "base64",
        "delivery_tag": "%s",
        "delivery_info": {"exchange": "", "routing_key": ""},
    }
    envelope = {
        "body": b64encode(b"[[], {}, {}]").decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": {"lang": "py", "task": task_name(kind), "id": "%s"},
        "properties": properties,
    }
    return json.dumps(envelope)

"""Keeps all jobs that share a token within GitHub's rate limits. Without Redis it holds none up."""

import hashlib
import math
from contextlib import suppress
from time import sleep

from redis import Redis, RedisError

from relay.engine.doorbell import KEY_PREFIX

WRITE_SECONDS = 1.0
PREFIX = f"{KEY_PREFIX}github:"
# The key expires when the next write may go. Returns how long this one must wait, in milliseconds.
RESERVE = """
local wait = math.max(0, redis.call('pttl', KEYS[1]))
redis.call('set', KEYS[1], '', 'px', wait + ARGV[1])
return wait
"""


class Pace:
    def __init__(self, redis: Redis, token: str) -> None:
        self._redis = redis
        name = PREFIX + hashlib.sha256(token.encode()).hexdigest()[:16]
        self._paused, self._writing = f"{name}:paused", f"{name}:writing"

    def pause(self, seconds: float) -> None:
        with suppress(RedisError):
            self._redis.set(self._paused, "", px=max(1, math.ceil(seconds * 1000)))

    def paused_for(self) -> float:
        with suppress(RedisError):
            return max(0, int(self._redis.pttl(self._paused))) / 1000
        return 0

    def await_write(self) -> None:
        """Return once WRITE_SECONDS have passed since the token's last write."""
        with suppress(RedisError):
            gap = math.ceil(WRITE_SECONDS * 1000) or 1
            sleep(int(self._redis.eval(RESERVE, 1, self._writing, gap)) / 1000)

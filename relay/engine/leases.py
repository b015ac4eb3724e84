"""Leases in Redis: keys that expire unless the worker that runs a job keeps renewing them."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress

from redis import Redis, RedisError

from relay.engine.doorbell import KEY_PREFIX
from relay.engine.outbox import JobClaim
from relay.engine.redis_client import connect as connect

WATCHED_SINCE = f"{KEY_PREFIX}watched-since"
SUSPEND_SECONDS = 10
POLL_SECONDS = 0.02
# One script, so that no freeze can fall between reading the time and storing it.
WATCHED_FOR = """
local time = redis.call('time')
local now = time[1] + time[2] / 1e6
redis.call('set', KEYS[1], string.format('%.6f', now), 'nx')
redis.call('pexpire', KEYS[1], ARGV[1])
return math.floor(1000 * (now - redis.call('get', KEYS[1])))
"""
LOCK_OR_RENEW = """
local holder = redis.call('get', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2])
return 1
"""
UNLOCK = "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end"


class Leases:
    def __init__(self, redis: Redis, seconds: float) -> None:
        self.redis, self.seconds = redis, seconds

    def renew(self, claims: Collection[JobClaim]) -> None:
        """Extend the leases, or create them again after a wipe. Postgres says whose job it is."""
        with self.redis.pipeline(transaction=False) as pipeline:
            for claim in claims:
                self._set(pipeline, claim)
            pipeline.execute()

    def take(self, claim: JobClaim) -> None:
        self._set(self.redis, claim)

    def release(self, claim: JobClaim) -> None:
        self.redis.delete(_key(claim))

    def lock(self, claim: JobClaim) -> bool:
        """Take or renew the lock of the claim's subject. False if another job has it."""
        milliseconds = int(self.seconds * 1000)
        return bool(self.redis.eval(LOCK_OR_RENEW, 1, _lock(claim), _key(claim), milliseconds))

    def unlock(self, claim: JobClaim) -> None:
        self.redis.eval(UNLOCK, 1, _lock(claim), _key(claim))

    def lapsed(self, claims: Collection[JobClaim]) -> list[JobClaim]:
        alive = set(self._having(_key, claims))
        return [claim for claim in claims if claim not in alive]

    def unrenewed(self, claims: Collection[JobClaim], seconds: float) -> list[JobClaim]:
        """The claims whose lease is gone, or was last renewed more than that time ago."""
        with self.redis.pipeline(transaction=False) as pipeline:
            for claim in claims:
                pipeline.pttl(_key(claim))
            left = zip(claims, pipeline.execute(), strict=True)
        return [claim for claim, ms in left if ms < 1000 * (self.seconds - seconds)]

    def suspend(self, claims: Collection[JobClaim]) -> None:
        """Ask the jobs to save their work, while they still may, and wait until they have.

        End or requeue them next. One that is silent for `SUSPEND_SECONDS` is not waited for.
        """
        with suppress(RedisError):
            for claim in claims:
                self.redis.set(_suspend_key(claim), "", ex=SUSPEND_SECONDS)
            while self._having(_key, self.asked_to_suspend(claims)):
                time.sleep(POLL_SECONDS)

    def asked_to_suspend(self, claims: Collection[JobClaim]) -> list[JobClaim]:
        return self._having(_suspend_key, claims)

    def confirm_suspended(self, claim: JobClaim) -> None:
        self.redis.delete(_suspend_key(claim))

    def is_swept(self) -> bool:
        """Whether a sweep has lately reached both servers."""
        return bool(self.redis.exists(WATCHED_SINCE))

    def settled(self) -> bool:
        """Whether sweeps have seen Redis without a break for one lease.

        The marker vanishes with a wipe, and expires in an outage or a sleep that is long enough
        to cost a lease. Until it is old again, a missing lease proves nothing.
        """
        return self.watched_for() >= self.seconds

    def watched_for(self, marker: str = WATCHED_SINCE) -> float:
        """The seconds for which this has been called with `marker`, without a break."""
        longest_break = int(self.seconds * 1000) * 2 // 3
        return float(self.redis.eval(WATCHED_FOR, 1, marker, longest_break)) / 1000

    def _set(self, redis: Redis, claim: JobClaim) -> None:
        redis.set(_key(claim), claim.worker, px=int(self.seconds * 1000))

    def _having(
        self, key: Callable[[JobClaim], str], claims: Collection[JobClaim]
    ) -> list[JobClaim]:
        values = self.redis.mget([key(claim) for claim in claims]) if claims else []
        return [claim for claim, value in zip(claims, values, strict=True) if value is not None]


def _lock(claim: JobClaim) -> str:
    return f"{KEY_PREFIX}lock:{claim.owner}"


def _key(claim: JobClaim) -> str:
    return f"{KEY_PREFIX}lease:{claim.job_id}:{claim.generation}"


def _suspend_key(claim: JobClaim) -> str:
    return f"{KEY_PREFIX}suspend:{claim.job_id}:{claim.generation}"

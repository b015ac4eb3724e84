"""Leases in Redis: keys that expire unless the worker that runs a job keeps renewing them."""

from collections.abc import Collection

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from relay.engine.doorbell import KEY_PREFIX
from relay.engine.outbox import JobClaim

WATCHED_SINCE = f"{KEY_PREFIX}watched-since"
LOCK_OR_RENEW = """
local holder = redis.call('get', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2])
return 1
"""
UNLOCK = "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end"


def connect(url: str) -> Redis:
    return Redis.from_url(
        url, socket_connect_timeout=2, socket_timeout=5, retry=Retry(NoBackoff(), 1)
    )


class Leases:
    def __init__(self, redis: Redis, seconds: float) -> None:
        self.redis, self.seconds = redis, seconds

    def renew(self, claims: Collection[JobClaim]) -> None:
        """Extend the leases, or create them again after a wipe. Postgres says whose job it is."""
        with self.redis.pipeline(transaction=False) as pipeline:
            for claim in claims:
                pipeline.set(_key(claim), claim.worker, px=int(self.seconds * 1000))
            pipeline.execute()

    def release(self, claim: JobClaim) -> None:
        self.redis.delete(_key(claim))

    def lock(self, claim: JobClaim) -> bool:
        """Take or renew the lock of the claim's subject. False if another job has it."""
        milliseconds = int(self.seconds * 1000)
        return bool(self.redis.eval(LOCK_OR_RENEW, 1, _lock(claim), _key(claim), milliseconds))

    def unlock(self, claim: JobClaim) -> None:
        self.redis.eval(UNLOCK, 1, _lock(claim), _key(claim))

    def lapsed(self, claims: Collection[JobClaim]) -> list[JobClaim]:
        holders = self.redis.mget([_key(claim) for claim in claims]) if claims else []
        return [claim for claim, holder in zip(claims, holders, strict=True) if holder is None]

    def is_swept(self) -> bool:
        """Whether a sweep has lately reached both servers."""
        return bool(self.redis.exists(WATCHED_SINCE))

    def settled(self) -> bool:
        """Whether sweeps have seen Redis without a break for one lease.

        The marker vanishes with a wipe, and expires in an outage long enough to cost a lease.
        Until it is old again, a missing lease proves nothing.
        """
        seconds, microseconds = self.redis.time()
        now, keep = seconds + microseconds / 1e6, int(self.seconds * 1000 * 2 / 3)
        with self.redis.pipeline() as pipeline:
            pipeline.set(WATCHED_SINCE, now, nx=True)
            pipeline.pexpire(WATCHED_SINCE, keep)
            pipeline.get(WATCHED_SINCE)
            since = pipeline.execute()[-1]
        return bool(now - float(since) >= self.seconds)


def _lock(claim: JobClaim) -> str:
    return f"{KEY_PREFIX}lock:{claim.owner}"


def _key(claim: JobClaim) -> str:
    return f"{KEY_PREFIX}lease:{claim.job_id}:{claim.generation}"

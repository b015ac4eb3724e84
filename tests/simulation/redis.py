"""A model of Redis: the commands that leases use, and queues that count their messages."""

from collections import Counter
from contextlib import nullcontext

from redis import RedisError

from relay.engine import leases
from relay.engine.doorbell import KEY_PREFIX
from tests.simulation.scheduler import Killed, current


class Redis:
    def __init__(self, world):
        self._world, self._clock = world, world.scheduler
        self._keys, self._queues, self._waiting = {}, Counter(), []
        self._answers, self.down_until = [], 0.0

    def wipe(self):
        self._keys.clear()
        self._queues.clear()

    def ring(self, kind, queues):
        """As `Doorbell.ring`."""
        for queue in queues:
            if self.down_until <= self._clock.now and not self._world.fault("message lost"):
                self._queues[queue] += 1
                for process in self._waiting:
                    self._clock.wake(process)
                self._waiting.clear()

    def take_message(self, queues):
        while not (queue := next(filter(self._queues.get, queues), None)):
            self._waiting.append(current())
            current().wait()
        self._queues[queue] -= 1

    def llen(self, key):
        self._check()
        return self._queues[key.removeprefix(KEY_PREFIX)]

    def get(self, key):
        self._check()
        value, expiry = self._keys.get(key, (None, 0))
        return value if expiry > self._clock.now else None

    def mget(self, keys):
        return list(map(self.get, keys))

    def exists(self, key):
        return self.get(key) is not None

    def set(self, key, value, *, px=0, ex=0):
        self._check()
        self._keys[key] = value, self._clock.now + ex + px / 1000

    def delete(self, key):
        self._check()
        self._keys.pop(key, None)

    def pipeline(self, transaction):
        self._answers = []
        return nullcontext(self)

    def pttl(self, key):
        self._answers.append(
            1000 * (self._keys[key][1] - self._clock.now) if self.exists(key) else -2
        )

    def execute(self):
        """Ends a pipeline, whose commands have run already."""
        return self._answers

    def eval(self, script, _key_count, key, *arguments):
        found, now = self.get(key), self._clock.now
        match script:
            case leases.WATCHED_FOR:
                self.set(key, since := now if found is None else found, px=arguments[0])
                return int(1000 * (now - since))
            case leases.LOCK_OR_RENEW:
                if is_free := found in (None, arguments[0]):
                    self.set(key, arguments[0], px=arguments[1])
                return is_free
            case leases.UNLOCK:
                return self.delete(key) if found == arguments[0] else None
        raise NotImplementedError(script)

    def _check(self):
        if current().killed:
            raise Killed
        if self.down_until > self._clock.now:
            raise RedisError("Redis is down.")

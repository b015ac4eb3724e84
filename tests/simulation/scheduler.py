"""Runs many processes on one thread, in the order of a virtual clock."""

import heapq
import itertools
from contextlib import suppress

from greenlet import getcurrent, greenlet


class Killed(BaseException):
    """Unwinds a process that has died. Nothing that it does on the way has any effect."""


class Violation(BaseException):
    """A check has failed. It is no `Exception`, so that no handler of the product can catch it."""


class Process(greenlet):
    """Runs until it sleeps. Only then can another run."""

    def __init__(self, world, name, action):
        super().__init__(action, world.scheduler.loop)
        self.world, self.name = world, name
        self.claim = None
        self.killed = False
        self.frozen_until = self._frozen_for = 0.0

    def freeze(self, seconds):
        start = max(self.world.scheduler.now, self.frozen_until)
        self.frozen_until, self._frozen_for = start + seconds, self._frozen_for + seconds

    def seconds_awake(self):
        return self.world.scheduler.now - self._frozen_for

    def sleep(self, seconds):
        self.world.scheduler.wake(self, seconds)
        self.wait()

    def wait(self):
        """Sleep until `Scheduler.wake`."""
        if self.killed:
            raise Killed
        self.world.scheduler.loop.switch()


class Scheduler:
    def __init__(self):
        self.now, self.loop = 0.0, getcurrent()
        self._processes, self._due, self._order = [], [], itertools.count()

    @property
    def processes(self):
        self._processes = [process for process in self._processes if not process.dead]
        return self._processes

    def start(self, process, delay=0.0):
        self._processes.append(process)
        self.wake(process, delay)
        return process

    def wake(self, process, delay=0.0):
        heapq.heappush(self._due, (self.now + delay, next(self._order), process))

    def run(self, main):
        """Run all processes until `main` has ended."""
        try:
            while not main.dead:
                time, _, process = heapq.heappop(self._due)
                self.now = max(self.now, time)
                if process.killed:
                    self._unwind(process)
                elif process.frozen_until > self.now:
                    self.wake(process, process.frozen_until - self.now)
                elif not process.dead:
                    process.switch()
        finally:
            for process in self.processes:
                process.killed = True
                self._unwind(process)

    def kill(self, process):
        process.killed = True
        self.wake(process)

    def _unwind(self, process):
        with suppress(Killed):
            process.throw(Killed)


def current():
    """The process that is running."""
    return getcurrent()


def here():
    """The world of the process that is running."""
    return getcurrent().world


def require(condition, rule, detail):
    if not condition:
        raise Violation(rule, detail)

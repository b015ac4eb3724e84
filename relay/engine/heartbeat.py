"""Keeps a worker's leases alive, and tells each job when it must stop."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from redis import RedisError

from relay.base import clock
from relay.engine import outbox, subjects
from relay.engine.leases import Leases
from relay.engine.outbox import JobClaim
from relay.store.database import Database, DatabaseDown

# In leases without an answer from Postgres: when to stop renewing, and when to stop the jobs.
RENEW_FOR, GIVE_UP_AFTER = 2, 4
LONGEST_TICK = 0.5  # bounds how long an agent outlives a cancel


class Heartbeat:
    """Renews leases in Redis and checks claims in Postgres, each on a thread of its own.

    A worker without Postgres can finish no job, so it lets its leases lapse. It stops its jobs
    only if the sweep is still running, or Redis is gone too: in an outage of Postgres for
    everybody, no one takes a job away, and the agents go on. Time in which this process was
    frozen does not count: Postgres was not asked then, and on waking says whose job it is.
    """

    def __init__(self, database: Database, leases: Leases) -> None:
        # Jobs can hold all of the worker's connections for long, which is no outage.
        self._database, self._leases = database.with_own_connection(), leases
        self._shared_database = database
        self._fenced: dict[JobClaim, bool] = {}
        self._locking: set[JobClaim] = set()
        self._unsaved: dict[JobClaim, threading.Event] = {}
        """The jobs that have work to save before they stop, and whether each was asked to."""
        self._versions: dict[JobClaim, int] = {}
        """The newest version of each subject whose job has asked for it."""
        self._lock = threading.Lock()
        self._renewing = threading.Lock()  # so that nothing is renewed after it was released
        self._postgres_answered = self._outage_seen = clock.awake()
        self._closed = threading.Event()
        self._has_jobs = threading.Condition(self._lock)
        self._threads = [
            threading.Thread(target=self._repeat, args=(action,), daemon=True)
            for action in (self._renew, self._check_fences)
        ]
        for thread in self._threads:
            thread.start()

    @contextmanager
    def running(self, claim: JobClaim) -> Iterator[Callable[[], bool]]:
        """Keep the job's lease for this block. Yields a function that says whether to stop."""
        with self._lock:
            self._fenced[claim] = False
            self._has_jobs.notify_all()
        self._postgres_answered = clock.awake()  # it has just given out the job
        with suppress(RedisError):
            self._leases.take(claim)
        try:
            yield lambda: self._fenced[claim] or self._isolated()
        finally:
            with self._lock:
                del self._fenced[claim]
                self._versions.pop(claim, None)
            with self._renewing, suppress(RedisError):
                if claim in self._locking:
                    self._locking.remove(claim)
                    self._leases.unlock(claim)
                self._leases.release(claim)

    @contextmanager
    def unsaved_work(self, claim: JobClaim) -> Iterator[Callable[[], bool]]:
        """Make `Leases.suspend` wait for this block. Yields a function that says if it does."""
        asked = self._unsaved[claim] = threading.Event()
        try:
            yield asked.is_set
        finally:
            del self._unsaved[claim]
            if asked.is_set():
                with suppress(RedisError):
                    self._leases.confirm_suspended(claim)

    def version(self, claim: JobClaim) -> int:
        """The version that the job's subject had a moment ago. The first call starts the watch."""
        with self._lock:
            return self._versions.setdefault(claim, 0)

    def lock(self, claim: JobClaim, *, contested: bool) -> bool:
        """Take the subject's lock in Redis until the job ends. False means: try again later.

        `contested` says that an earlier holder may still be running. Then a free lock proves
        nothing until Redis has been up for a lease. Otherwise Postgres's order is enough.
        """
        with self._renewing:
            try:
                if (contested and not self._leases.settled()) or not self._leases.lock(claim):
                    return False
            except RedisError:
                if contested:
                    return False
            self._locking.add(claim)
            return True

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._has_jobs.notify_all()
        for thread in self._threads:
            thread.join()
        self._database.close()

    def _isolated(self) -> bool:
        return self._leases_since(max(self._postgres_answered, self._outage_seen)) > GIVE_UP_AFTER

    def _leases_since(self, moment: float) -> float:
        return (clock.awake() - moment) / self._leases.seconds

    def _repeat(self, action: Callable[[list[JobClaim]], None]) -> None:
        while not self._closed.wait(min(LONGEST_TICK, self._leases.seconds / 6)):
            with self._lock:
                if not (claims := list(self._fenced)):
                    self._await_job()
            if claims:
                with suppress(RedisError, DatabaseDown):
                    action(claims)

    def _await_job(self) -> None:
        """An idle worker keeps one connection, since a server has only so many for its fleet."""

        def is_needed() -> bool:
            return bool(self._fenced) or self._closed.is_set()

        if not self._has_jobs.wait_for(is_needed, self._leases.seconds):
            self._database.close()
            self._shared_database.close(keep=1)
            self._has_jobs.wait_for(is_needed)

    def _renew(self, claims: list[JobClaim]) -> None:
        without_postgres = self._leases_since(self._postgres_answered) > RENEW_FOR
        if without_postgres and not self._leases.is_swept():
            self._outage_seen = clock.awake()
        with self._renewing:
            if not without_postgres:
                self._leases.renew([claim for claim in claims if claim in self._fenced])
            for claim in self._locking:
                self._leases.lock(claim)
        for claim in self._leases.asked_to_suspend(claims):
            if asked := self._unsaved.get(claim):
                asked.set()
            else:
                self._leases.confirm_suspended(claim)

    def _check_fences(self, claims: list[JobClaim]) -> None:
        with self._database.autocommit() as connection:
            held = outbox.held(connection, [claim.job_id for claim in claims])
            watched = [claim.owner for claim in claims if claim in self._versions]
            versions = subjects.versions(connection, watched) if watched else {}
        self._postgres_answered = clock.awake()
        with self._lock:
            self._versions = {each: versions.get(each.owner, 0) for each in self._versions}
            self._fenced.update({t: True for t in claims if t in self._fenced and t not in held})

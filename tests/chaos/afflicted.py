"""A runner, control worker or beat whose messages and commits go wrong now and then.

CHAOS_SABOTAGE takes a safeguard out, to show that the audit notices.
"""

import os
import random
import sys
from contextlib import contextmanager
from dataclasses import replace

from relay.engine import commits
from relay.engine.commits import Change, EndJob, StartJob
from relay.engine.doorbell import Doorbell
from relay.engine.heartbeat import Heartbeat
from relay.engine.outbox import JobClaim
from relay.store.database import Database, DatabaseDown

DROPPED = DOUBLED = 0.05
IN_DOUBT = 0.003


def afflict(dice, in_doubt):
    ring, connect = Doorbell.ring, Database._connect

    def unreliable_ring(self, kind, queues):
        odds = (DROPPED, 1 - DROPPED - DOUBLED, DOUBLED)
        ring(self, kind, [q for q in queues for _ in range(*dice.choices(range(3), odds))])

    @contextmanager
    def doubtful_connect(self, pool):
        with connect(self, pool) as connection:
            yield connection
        if dice.random() < in_doubt:
            raise DatabaseDown("The answer to a commit was lost.")

    Doorbell.ring, Database._connect = unreliable_ring, doubtful_connect


def take_out_fencing():
    JobClaim.fence, Heartbeat._check_fences = None, lambda *_: None


def take_out_the_outbox():
    """A step's job is then written after its commit, as if it were only a message."""
    commit = commits.commit

    def in_two(connection, changes, *more):
        jobs = [Change(c.owner, job=c.job) for c in changes if isinstance(c.job, StartJob)]
        steps = [replace(c, job=EndJob()) if isinstance(c.job, StartJob) else c for c in changes]
        first = commit(connection, steps, *more)
        if first.status != "committed" or not jobs:
            return first
        return replace(first, written=first.written | commit(connection, jobs).written)

    commits.commit = in_two


SABOTAGES = {"fencing": take_out_fencing, "outbox": take_out_the_outbox}


def sabotage():
    if name := os.environ["CHAOS_SABOTAGE"]:
        SABOTAGES[name]()


if __name__ == "__main__":
    from relay_tasks.__main__ import main

    sabotage()
    # A claim in doubt is lost with nobody at work on it, so a freeze would show no stale write.
    is_fenced = os.environ["CHAOS_SABOTAGE"] != "fencing"
    afflict(random.Random(os.environ["CHAOS_SEED"]), IN_DOUBT if is_fenced else 0)
    os._exit(main(sys.argv[1]))

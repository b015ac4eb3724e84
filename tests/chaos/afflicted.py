"""A runner, control worker or beat whose messages and commits go wrong now and then.

CHAOS_SABOTAGE takes a safeguard out, to show that the audit notices.
"""

import os
import random
import sys
from contextlib import contextmanager

from relay.engine import outbox
from relay.engine.doorbell import Doorbell
from relay.engine.heartbeat import Heartbeat
from relay.engine.steps import Engine
from relay.store.database import Database, DatabaseDown

DROPPED = DOUBLED = 0.05
IN_DOUBT = 0.003


def afflict(dice):
    ring, begin = Doorbell.ring, Database.begin

    def unreliable_ring(self, kind, queues):
        odds = (DROPPED, 1 - DROPPED - DOUBLED, DOUBLED)
        ring(self, kind, [q for q in queues for _ in range(*dice.choices(range(3), odds))])

    @contextmanager
    def doubtful_begin(self):
        with begin(self) as connection:
            yield connection
        if dice.random() < IN_DOUBT:
            raise DatabaseDown("The answer to a commit was lost.")

    Doorbell.ring, Database.begin = unreliable_ring, doubtful_begin


def take_out_fencing():
    outbox.fence = Heartbeat._check_fences = lambda *_: None


def take_out_the_outbox():
    """A step's job is then written after its commit, as if it were only a message."""
    enqueue, ring = Engine._enqueue, Engine.ring

    def put_off(self, transaction, *args, **options):
        outbox.drop(transaction.connection, transaction.subject.id)
        transaction.later = (args, options)

    def enqueue_and_ring(self, transaction):
        if later := getattr(transaction, "later", None):
            with self.database.begin() as transaction.connection:
                enqueue(self, transaction, *later[0], **later[1])
        ring(self, transaction)

    Engine._enqueue, Engine.ring = put_off, enqueue_and_ring


SABOTAGES = {"fencing": take_out_fencing, "outbox": take_out_the_outbox}


def sabotage():
    if name := os.environ["CHAOS_SABOTAGE"]:
        SABOTAGES[name]()


if __name__ == "__main__":
    from relay_tasks.__main__ import main

    sabotage()
    afflict(random.Random(os.environ["CHAOS_SEED"]))
    os._exit(main(sys.argv[1]))

"""Crashes a process at each commit, publish and file write of a task and of a review, in turn.

Every crash has a task or review of its own. When all are done, a fleet starts and finds the mess.
"""

import itertools
import json
import os
import signal
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from relay import Ask, Options
from relay.base import logs
from relay.client import Client
from relay.engine import commits, outbox, routing, runners
from relay.engine.doorbell import Doorbell
from relay.store.database import Database, DatabaseDown
from relay.worker import runner
from relay.worker.features import KINDS
from relay.worker.worker import Worker
from relay.workspace.transaction import Transaction
from tests.chaos import afflicted, workspaces
from tests.chaos.work.case import writing
from tests.chaos.work.commands import Command
from tests.chaos.work.reviews import Review, asking

UNSTRUCK = 3
MOST_POINTS = 250
EVERY_POINT = dict.fromkeys(("before", "after", "in doubt"), range(MOST_POINTS))


def crash_everywhere(world, kinds=("workflow", "review"), points=EVERY_POINT):
    """`points` has, for each way to crash, the positions of the acts at which to do so."""
    places = [world.workspaces.make() for _ in range(MOST_POINTS)]
    plan = json.dumps([(kind, way, list(points[way])) for kind in kinds for way in points])
    arguments = ("-m", __name__, world.folder, world.marker, plan)
    with world.members.spawn("crashes", arguments) as process:
        assert process.wait() == 0, (world.folder / "crashes.log").read_text()
    world.start_fleet()
    for number, (kind, way, act) in enumerate(json.loads((world.folder / "points").read_text())):
        case = Command if kind == "workflow" else Review
        world.begin(case(world, number, places[number]))  # as one would whose command died
        if act:
            world.count(f"{act}, {way}")


class Tripwire:
    """Counts what this thread does to the outside, and strikes at one of those acts."""

    def __init__(self, position, way, note):
        self.position, self.way, self.note, self.acts = position, way, note, itertools.count()
        self.counting = True

    @contextmanager
    def act(self, name):
        main = threading.current_thread() is threading.main_thread()
        chosen = main and self.counting and next(self.acts) == self.position
        if chosen and (self.way != "in doubt" or name == "commit"):
            self.note.write_text(name)
        if chosen and self.way == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        yield
        if chosen and self.way == "after":
            os.kill(os.getpid(), signal.SIGKILL)
        if chosen and name == "commit":
            raise DatabaseDown("The answer to a commit was lost.")

    @contextmanager
    def uncounted(self):
        """Recovery from an earlier crash would shift the positions, so that some were missed."""
        self.counting = False
        yield
        self.counting = True

    def lay(self):
        begin = Database.begin

        @contextmanager
        def tripping_begin(database):
            with begin(database) as connection:
                yield connection
                with self.act("commit"):
                    connection.commit()

        Database.begin = tripping_begin
        commits.commit = self.act("commit")(commits.commit)
        outbox.claim = self.act("commit")(outbox.claim)
        Doorbell.ring = self.act("publish")(Doorbell.ring)
        for name in ("_enter", "_draft", "_put"):  # a delivery's record, its drafts and its files
            setattr(Transaction, name, self.act("write")(getattr(Transaction, name)))
        Transaction.recover = self.uncounted()(Transaction.recover)


def submit(client, kind, number, root, marker):
    """What the case of that number submits. Returns the owner of its jobs."""
    if kind == "review":
        return client.reviews.submit(Ask(**asking(number, root))).conversation_id
    objective, options = writing(str(number), marker)
    return client.delegate(objective, root, Options(**options))


def live_one_life(folder, marker, kind, number, tripwire=None):
    """Submit, and then be the runner and the control worker too."""
    with Client.connect() as client, closing(Worker(client.engine, "doomed", ())) as worker:
        own, home = runner.describe(client.settings, worker.executors), client.settings.home
        worker.offers = {*own.offers, routing.CONTROL, routing.machine_queue(home.machine_id)}
        with client.database.begin() as connection:
            runners.announce(connection, own)
        root = workspaces.root_of(folder, number)
        if tripwire:
            tripwire.lay()
            afflicted.sabotage()
        with suppress(DatabaseDown):
            owner = submit(client, kind, number, root, marker)
            (root / "edited").touch()  # so that it lands by a merge
            while worker.work(KINDS, owner):
                pass


def main(folder, marker, series):
    logs.configure("doomed", "json", str)
    points, note = [], folder / "struck"
    for kind in ("workflow", "review"):  # unharmed, so that every fork finds all loaded
        live_one_life(folder, marker, kind, len(points))
        points.append((kind, None, ""))
    for kind, way, positions in series:
        for position in positions:
            assert len(points) < MOST_POINTS
            note.write_text("")
            if not (pid := os.fork()):
                tripwire = Tripwire(position, way, note)
                live_one_life(folder, marker, kind, len(points), tripwire)
                os._exit(0 if next(tripwire.acts) > position else UNSTRUCK)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            assert code in (0, UNSTRUCK, -signal.SIGKILL), code
            points.append((kind, way, note.read_text()))
            if code == UNSTRUCK:
                break
    (folder / "points").write_text(json.dumps(points))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))

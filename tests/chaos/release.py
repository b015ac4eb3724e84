"""The last release, taken from Git's history, and the upgrade from it."""

import json
import shutil
import subprocess
import threading
import time
from pathlib import Path

from relay.base.errors import Refused, Unavailable
from relay.store.tables import REVISION
from tests.chaos.members import MEMBERS, RUNNERS
from tests.support.things import REPOSITORY, eventually, git

COMMIT = "135ce9a"
MISSED = RUNNERS[1]
STOPPED = [name for name in MEMBERS if name != MISSED]
"""In the manual's order: runners, control workers, beats."""
TOO_OLD = f"The database has schema {REVISION}, from a newer Relay. Upgrade this one."
SAID_IN_THE_UPGRADE = {
    (f"{MISSED}.release.log", TOO_OLD),
    *((f"control-{n}.release.log", "worker: Warm shutdown (MainProcess)") for n in (1, 2)),
}


def is_at_hand():
    """False in a shallow clone, and outside Git."""
    argv = ["git", "cat-file", "-e", COMMIT]
    return not subprocess.run(argv, cwd=REPOSITORY, capture_output=True).returncode


class Release:
    """Its code runs on this Python and its libraries."""

    def __init__(self, world):
        self.checkout, self._lock = world.folder / "release", threading.Lock()
        shutil.copytree(Path(__file__).with_name("on_release"), self.checkout)
        archive = world.folder / "release.tar"
        git(REPOSITORY, "archive", f"--output={archive}", COMMIT, "relay", "tasks", "web", "tests")
        subprocess.run(["tar", "--no-same-owner", "-xf", archive], cwd=self.checkout, check=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._client = world.members.spawn("client.release", ["client.py"], self.checkout, **pipes)

    def call(self, name, *arguments):
        """As a user who has not upgraded yet."""
        with self._lock:
            if self._client.stdin.closed:
                raise Unavailable("The upgrade has begun.")
            print(json.dumps([name, arguments], default=str), file=self._client.stdin, flush=True)
            answer = json.loads(self._client.stdout.readline())
        if "error" in answer:
            raise (Unavailable if answer["passes"] else Refused)(answer["error"])
        return answer["result"]

    def close(self):
        with self._lock:
            if not self._client.stdin.closed:
                self._client.communicate()


def finish_upgrade(world):
    """Migrate, and start each process on the new code. The runner that was missed must leave."""
    members = world.members
    world.release.close()
    with world.turns[MISSED]:
        if members.processes[MISSED].poll() is not None:
            members.start(MISSED)
        world.count("upgrade, with jobs in flight", world.sql("SELECT count(*) FROM jobs")[0][0])
        world.persist(world.client.database.migrate)
        world.release_ended_at = time.time()
        world.upgraded.set()
        for name in STOPPED:
            with world.turns[name]:
                members.start(name, REPOSITORY)
        log = world.folder / f"{MISSED}.release.log"

        def has_left():
            if members.processes[MISSED].poll() is None:
                return False
            return TOO_OLD in log.read_text() or members.start(MISSED)  # it met an outage first

        eventually(has_left, 120)
        members.start(MISSED, REPOSITORY)
    world.count("upgrade")


def stop(world, name):
    """A runner drains."""
    with world.turns[name]:
        del world.members.checkouts[name]
        world.members.processes[name].terminate()
        world.members.processes[name].wait(180)

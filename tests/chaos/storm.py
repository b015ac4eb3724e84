"""Keeps a fleet busy while faults strike it, two at a time. The seed fixes the order of both."""

import itertools
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tests.chaos import release
from tests.chaos.audit import CHANNEL
from tests.chaos.faults import FAULTS, ON_ANY_RELEASE, name_of
from tests.chaos.work.mix import FILLER, KINDS
from tests.chaos.world import MOST_CASES
from tests.support.things import eventually

PROGRESS_SECONDS = 30
CASES_AT_THE_END = 2
"""While only faults are left to strike, this gives each some work to meet."""


@dataclass(frozen=True)
class Pace:
    cases: int
    """How many are under way at once."""
    calm: float
    """The most leases between two faults of a lane."""
    lengths: tuple[float, ...]
    """The most leases that a fault lasts. One is drawn for each."""


LONG = Pace(cases=MOST_CASES, calm=5, lengths=(2,) * 9 + (10,))
SHORT = Pace(cases=8, calm=0.5, lengths=(1.5,))


def storm(world, workflows, pace=LONG, kinds=KINDS, faults=FAULTS):
    """Goes on until there are that many workflows, and every kind and fault has had its turn."""
    dice, enough, feed = random.Random(world.seed), threading.Event(), Feed(world, pace.cases)
    deck, weights = dice.sample(faults, len(faults)), [kind.weight for kind in kinds]
    lanes = [Lane(world, pace, random.Random(dice.random())) for _ in range(2)]
    url = f"json://127.0.0.1:{world.receiver.server_port}"
    world.command("notify", "add", CHANNEL, "--url", url)
    world.has_channel = True
    world.start_fleet()
    if world.release:
        _upgrade(world, feed, lanes[0], [kind for kind in kinds if kind.in_release] or [FILLER])
    with _threads(world) as pool:
        striking = [pool.submit(lanes[n].strike, deck[n::2], faults, enough) for n in (0, 1)]
        if not workflows:
            enough.set()
        for kind in dice.sample(kinds, len(kinds)):
            feed.begin(kind)
        while feed.workflows < workflows and not any(lane.done() for lane in striking):
            feed.begin(*dice.choices(kinds, weights))
        enough.set()
        feed.most = CASES_AT_THE_END
        while not all(lane.done() for lane in striking):
            feed.begin(FILLER)
        for lane in striking:
            lane.result()
    world.settle()
    feed.tell()


@contextmanager
def _threads(world):
    with ThreadPoolExecutor() as pool:
        try:
            yield pool
        except BaseException:
            world.closing.set()
            raise


def _upgrade(world, feed, lane, kinds):
    """Let the release end one workflow, and give it others while its processes stop one by one."""
    done, opening = threading.Event(), itertools.cycle(kinds)

    def submit_some():
        for kind in itertools.islice(opening, max(1, feed.most // len(release.STOPPED) - 1)):
            known = len(world.known)
            feed.begin(kind, most=MOST_CASES)
            with suppress(AssertionError):  # a schedule starts nothing yet, and an outage delays
                eventually(lambda known=known: len(world.known) > known, 1)

    feed.begin(FILLER)
    with _threads(world) as pool:
        striking = pool.submit(lane.strike, (), ON_ANY_RELEASE, done)
        world.watcher.until(lambda _: world.receiver.notices, "the release's first workflow")
        for name in release.STOPPED:
            submit_some()
            release.stop(world, name)
        release.finish_upgrade(world)
        done.set()
        striking.result()
    world.await_runners()


@dataclass(frozen=True)
class Lane:
    world: object
    pace: Pace
    dice: random.Random

    def strike(self, deck, faults, enough):
        """Each of `deck`, and then any of `faults` until there has been `enough`."""
        world, dice = self.world, self.dice

        def more():
            while not enough.is_set():
                yield dice.choice(faults)

        for fault, target in itertools.chain(deck, more()):
            if world.closing.wait(dice.uniform(0, self.pace.calm * world.lease)):
                return
            victim = re.sub("runner|control|beat", rf"\g<0>-{dice.choice('12')}", target)
            seconds = dice.uniform(0.25, dice.choice(self.pace.lengths)) * world.lease
            with world.turns[victim]:
                _note(world, f"{fault.__name__} {victim} for {seconds:.1f} s")
                fault(world, victim, seconds)
            world.count(name_of((fault, target)))


def _note(world, text):
    with (world.folder / "faults.txt").open("a") as file:
        print(time.strftime("%T", time.gmtime()), text, file=file)


class Feed:
    """Begins cases, with `most` under way at once, and prints the progress."""

    def __init__(self, world, most):
        self.world, self.most, self.workflows = world, most, 0
        self._numbers, self._began = itertools.count(), time.monotonic()
        self._told_at, self._told = self._began, 0

    def begin(self, kind, most=None):
        while len(self.world.open_cases) >= (most or self.most):
            if time.monotonic() - self._told_at > PROGRESS_SECONDS:
                self.tell()
            time.sleep(0.05)
        assert not self.world.closing.is_set(), self.world.findings[-1:]
        self.world.begin(kind.case(self.world, next(self._numbers)))
        self.workflows += kind.workflows

    def tell(self):
        tally, now = self.world.tally.copy(), time.monotonic()
        ended, seconds = tally["workflows"], now - self._began
        faults = sum(count for name, count in tally.items() if name.startswith("fault: "))
        print(
            f"{seconds:6.0f} s: {ended} workflows, {ended / seconds:.1f} a second"
            f" ({(ended - self._told) / (now - self._told_at):.1f} lately),"
            f" {faults} faults, {len(self.world.findings)} findings",
            flush=True,
        )
        self._told_at, self._told = now, ended

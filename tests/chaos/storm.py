"""Keeps a fleet busy while faults strike it, two at a time. The seed fixes their order."""

import itertools
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos.world import MEMBERS
from tests.support.machine import family_of
from tests.support.things import eventually

IN_FLIGHT = 16
IN_FLIGHT_AT_THE_END = 3
"""While only faults are left to strike, this gives each some work to meet."""


def storm(world, workflows, reviews, faults=None):
    """Goes on until that much has been submitted, and every fault has struck at least once."""
    dice, faults = random.Random(world.seed), list(faults or FAULTS)
    dice.shuffle(faults)
    enough = threading.Event()

    def strike(deck, dice):
        def more():
            while not enough.is_set():
                yield dice.choice(faults)

        for fault, target in itertools.chain(deck, more()):
            time.sleep(dice.uniform(0, 2 * world.lease))
            victim = f"{target}-{dice.choice('12')}" if f"{target}-1" in MEMBERS else target
            with world.turns[victim]:
                fault(world, victim, dice.uniform(0, 2 * world.lease))
            world.tally[f"{fault.__name__} {target}"] += 1

    def has_room():
        world.attend()
        return world.jobs() < (IN_FLIGHT_AT_THE_END if enough.is_set() else IN_FLIGHT)

    world.start_fleet()
    with ThreadPoolExecutor() as pool:
        lanes = [pool.submit(strike, faults[n::2], random.Random(dice.random())) for n in (0, 1)]
        try:
            for number in itertools.count():
                if number >= workflows:
                    enough.set()
                if all(lane.done() for lane in lanes):
                    break
                eventually(has_room, 180)
                world.submit("workflow", number)
                if len(world.submitted["review"]) < (number + 1) * reviews / workflows:
                    world.submit("review", number)
        finally:
            enough.set()
        for lane in lanes:
            lane.result()


def kill(world, member, seconds):
    process = world.processes[member]
    world.bereaved.update(family_of(process.pid).items())
    process.kill()
    process.wait()
    time.sleep(seconds)
    world.start(member)


def freeze(world, member, seconds):
    world.processes[member].send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    world.processes[member].send_signal(signal.SIGCONT)


def freeze_until_robbed(world, runner, _):
    """It wakes with a job in hand that has gone to another."""
    worker, process = f"runner@{runner}", world.processes[runner]

    def holds():
        return world.sql("SELECT 1 FROM jobs WHERE worker = %s AND kind = 'attempt'", worker)

    def losses():
        return world.sql("SELECT 1 FROM events WHERE payload->>'worker' = %s", worker)

    before = losses()
    while losses() == before:
        eventually(lambda: holds() or process.poll() is not None, 120)
        if process.poll() is not None:
            return
        process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: not holds(), 180)
        finally:
            process.send_signal(signal.SIGCONT)


def restart(world, server, seconds, number=signal.SIGINT):
    world.servers.stop(server, number)
    time.sleep(seconds)
    world.servers.start(server)


def crash(world, server, seconds):
    """Postgres then has to recover from its log."""
    restart(world, server, seconds, signal.SIGQUIT if server == "postgres" else signal.SIGKILL)


def wipe(world, server, _):
    world.client.engine.leases.redis.flushall()


FAULTS = [
    *itertools.product((kill, freeze), ("runner", "control", "beat")),
    (freeze_until_robbed, "runner"),
    (restart, "postgres"),
    (crash, "postgres"),
    (crash, "redis"),
    (wipe, "redis"),
]

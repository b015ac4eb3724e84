"""The faults. Each takes the world, its victim and the seconds that it lasts."""

import signal
import time
from itertools import product

from tests.chaos import attention
from tests.support.things import eventually


def kill(world, member, seconds):
    if member in world.members.checkouts:
        world.members.kill(member)
        time.sleep(seconds)
        world.members.start(member)


def freeze(world, member, seconds):
    world.members.processes[member].send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    world.members.processes[member].send_signal(signal.SIGCONT)


def freeze_until_robbed(world, runner, _):
    """It wakes with a job in hand that has gone to another."""
    members = world.members

    def held():
        if members.processes[runner].poll() is not None:  # it was starting in an outage
            members.start(runner)
        attempts = "SELECT owner FROM jobs WHERE worker = %s AND kind = 'attempt'"
        return world.column(attempts, f"runner@{runner}")

    def losses(owners):
        return sum(attention.interruptions(world, owner, ["job.lost"]) for owner in owners)

    is_robbed = False
    while not is_robbed:
        owners = eventually(held, 300)
        before, process = losses(owners), members.processes[runner]
        process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: not held(), 180)
        finally:
            process.send_signal(signal.SIGCONT)
        is_robbed = losses(owners) > before


def restart(world, server, seconds, number=signal.SIGINT):
    world.servers.stop(server, number)
    time.sleep(seconds)
    world.persist(lambda: world.servers.start(server))


def crash(world, server, seconds):
    """Postgres then has to recover from its log."""
    restart(world, server, seconds, signal.SIGQUIT if server == "postgres" else signal.SIGKILL)


def wipe(world, server, _):
    world.client.engine.leases.redis.flushall()


def fill(world, disk, seconds):
    name = disk.removeprefix("disk of ")
    if name != "postgres":
        world.disks.fill(name, seconds)
        return
    with world.turns["postgres"]:
        world.disks.fill("servers", seconds)

        def is_up():
            """It exits if it cannot write its log, and its supervisor would start it again."""
            if world.servers.processes["postgres"].poll() is not None:
                world.count("exits of Postgres on a full disk")
                world.servers.start("postgres")
            return world.servers.answers("postgres")

        eventually(is_up)


def cut(world, link, seconds, *, resets=False):
    """Without `resets`, neither side is told."""
    with world.network.cut(tuple(link.split(" to ")), resets=resets):
        time.sleep(seconds)


def reset(world, link, seconds):
    cut(world, link, seconds, resets=True)


ON_ANY_RELEASE = [
    *product((kill, freeze), ("runner", "control", "beat")),
    (restart, "postgres"),
    (crash, "postgres"),
    (crash, "redis"),
    (wipe, "redis"),
]
"""Those that strike during the upgrade too."""
FAULTS = [
    *ON_ANY_RELEASE,
    (freeze_until_robbed, "runner"),
    *((fill, f"disk of {name}") for name in ("runner", "home", "workspaces", "postgres")),
    *product((cut, reset), ("runner to postgres", "runner to redis")),
]


def name_of(fault):
    return f"fault: {fault[0].__name__} {fault[1]}"

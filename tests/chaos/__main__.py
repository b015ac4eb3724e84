"""The long run: `make chaos`, or `python -m tests.chaos --help`."""

import os
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import click

from tests.chaos import isolation, release
from tests.chaos.afflicted import SABOTAGES
from tests.chaos.audit import audit
from tests.chaos.crash_points import crash_everywhere
from tests.chaos.storm import storm
from tests.chaos.work.mix import FILLER, KINDS
from tests.chaos.world import world_in
from tests.support.things import PATH, eventually

LONGEST_TAKEOVER = 10
PARTS = ("points", "takeover", "storm")


def takeover(world):
    """Kill a runner in mid-attempt, and time how long the other takes to start the same work."""

    def started():
        return world.column("SELECT source FROM events WHERE type = 'executor.started'")

    world.start_fleet()
    world.begin(FILLER.case(world, 0))
    holding = "SELECT worker FROM jobs WHERE kind = 'attempt' AND worker IS NOT NULL"
    [dead] = eventually(lambda: world.column(holding))
    with world.turns[name := dead.partition("@")[2]]:
        since = time.monotonic()
        world.members.kill(name)
        eventually(lambda: {*started()} - {dead}, 120)
        seconds = time.monotonic() - since
        world.members.start(name)
    world.tally["seconds until a dead runner's work restarted"] = round(seconds, 1)
    if seconds > LONGEST_TAKEOVER:
        world.report(f"slow: a dead runner's work did not restart within {LONGEST_TAKEOVER} s")


def summary(part, world):
    costs = {f"seconds of CPU: {name}": round(n) for name, n in world.members.cpu_seconds().items()}
    disks = world.disks.folders.items() if world.disks else ()
    costs |= {
        f"MB on the disk of {name}": shutil.disk_usage(path).used >> 20 for name, path in disks
    }
    tally = (f"{n:7}  {name}" for name, n in sorted({**world.tally, **costs}.items()) if n)
    print(f"{part}: {len(world.findings)} findings", *world.findings[:50], sep="\n  ")
    print(*tally, sep="\n", flush=True)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--seed", default=1, show_default=True)
@click.option("--workflows", default=2000, show_default=True, help="Children count.")
@click.option("--only", default="", metavar="TEXT", help="The kinds of work whose name has it.")
@click.option("--upgrade/--no-upgrade", default=True, help="Start the storm on the release.")
@click.option("--sabotage", type=click.Choice(list(SABOTAGES)), help="Take a safeguard out.")
def main(parts, seed, workflows, only, upgrade, sabotage):
    """Run these parts, or all. Exits with 1 if the audit finds anything, and keeps the logs."""
    if not (kinds := [kind for kind in KINDS if only in kind.label]):
        raise click.UsageError(f"The kinds are: {', '.join(kind.label for kind in KINDS)}.")
    if upgrade and "storm" in (parts or PARTS) and not release.is_at_hand():
        raise click.UsageError(f"Git lacks {release.COMMIT}. Fetch it, or give --no-upgrade.")
    isolation.enter()
    folder, failed = Path(tempfile.mkdtemp(prefix="chaos-")), False
    print(f"The logs are in {folder}.", flush=True)
    os.environ.clear()
    os.environ.update(HOME=str(folder / "user"), PATH=PATH)
    trials = {
        "points": (crash_everywhere, {}),
        "takeover": (takeover, {"lease": None}),
        "storm": (
            partial(storm, workflows=workflows, kinds=kinds),
            {"isolated": True, "on_release": upgrade},
        ),
    }
    for part in parts or PARTS:
        trial, options = trials[part]
        with world_in(folder / part, seed=seed, sabotage=sabotage or "", **options) as world:
            try:
                trial(world)
                failed |= bool(audit(world))
            finally:
                summary(part, world)
    if failed:
        sys.exit(f"The logs are kept in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

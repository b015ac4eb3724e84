"""The long run: `make chaos`, or `python -m tests.chaos --help`."""

import os
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import click

from tests.chaos.afflicted import SABOTAGES
from tests.chaos.audit import audit
from tests.chaos.crash_points import crash_everywhere
from tests.chaos.storm import storm
from tests.chaos.world import world_in
from tests.support.things import PATH, eventually

DEFAULT_LEASE, LONGEST_TAKEOVER = 15, 30
PARTS = ("points", "takeover", "storm")


def takeover(world):
    """Kill a runner in mid-attempt, and time how long the other takes to start the same work."""

    def started():
        return world.sql("SELECT source FROM events WHERE type = 'executor.started'")

    world.start_fleet()
    world.submit("workflow", 0)
    holding = "SELECT worker FROM jobs WHERE kind = 'attempt' AND worker IS NOT NULL"
    [(dead,)] = eventually(lambda: world.sql(holding))
    world.processes[dead.partition("@")[2]].kill()
    since = time.monotonic()
    eventually(lambda: any(source != dead for (source,) in started()), 120)
    world.tally["seconds until a dead runner's work restarted"] = round(time.monotonic() - since)
    if time.monotonic() - since > LONGEST_TAKEOVER:
        return [f"slow: a dead runner's work did not restart within {LONGEST_TAKEOVER} s"]
    return []


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--seed", default=1, show_default=True)
@click.option("--workflows", default=2000, show_default=True)
@click.option("--reviews", default=500, show_default=True)
@click.option("--sabotage", type=click.Choice(list(SABOTAGES)), help="Take a safeguard out.")
def main(parts, seed, workflows, reviews, sabotage):
    """Run these parts, or all. Exits with 1 if the audit finds anything, and keeps the logs."""
    folder, failed = Path(tempfile.mkdtemp(prefix="chaos-")), False
    os.environ.clear()
    os.environ.update(HOME=str(folder / "user"), PATH=PATH)
    trials = {
        "points": crash_everywhere,
        "takeover": takeover,
        "storm": partial(storm, workflows=workflows, reviews=reviews),
    }
    for part in parts or PARTS:
        lease = {"lease": DEFAULT_LEASE} if part == "takeover" else {}
        with world_in(folder / part, seed=seed, sabotage=sabotage or "", **lease) as world:
            findings = [*(trials[part](world) or ()), *audit(world)]
            world.tally["jobs lost and run again"] = len(
                world.sql("SELECT 1 FROM events WHERE type = 'job.lost'")
            )
            world.tally["workflows"] = len(world.submitted["workflow"])
        print(f"{part}: {len(findings)} findings", *findings[:50], sep="\n  ")
        print(*(f"{n:7}  {name}" for name, n in sorted(world.tally.items())), sep="\n", flush=True)
        failed |= bool(findings)
    if failed:
        sys.exit(f"The logs are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

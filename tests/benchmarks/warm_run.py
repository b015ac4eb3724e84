"""Times `relay status` and a `relay run` that does nothing, each beside a yardstick.

The stack is up throughout. The large repository's objects are packed, as after a clone, unless
`--loose` is given. Each first run has a stack, a database and a cache that have never seen it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.benchmarks.repositories import of_random_files
from tests.support.machine import Machine
from tests.support.things import git, repository

SMALL_ROUNDS, LARGE_ROUNDS, FIRST_ROUNDS = 25, 9, 3
WARM_UP_ROUNDS = 2
FILE_COUNT = 20_000
NO_OP = ("run", "Do nothing", "--command", "true", "--check", "true")
PYTHON, STATUS, SMALL = "python -c pass", "relay status", "relay run, 1 file"
WORKTREE, LARGE = "git worktree add", f"relay run, {FILE_COUNT:,} files"
CLONE, FIRST = "git clone --no-local", f"first relay run, {FILE_COUNT:,} files"
TARGETS = {STATUS: (PYTHON, 10), SMALL: (PYTHON, 25), LARGE: (WORKTREE, 0.75), FIRST: (CLONE, 2)}


def timed(action):
    os.sync()  # or one case would pay for what the one before has written
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def warm(cases, rounds):
    """The cases take turns, so that a busy moment of the machine slows all of them."""
    rows = [[timed(case) for case in cases.values()] for _ in range(WARM_UP_ROUNDS + rounds)]
    return dict(zip(cases, zip(*rows[WARM_UP_ROUNDS:], strict=True), strict=True))


@contextmanager
def running_stack(folder, small):
    machine = Machine(Path(tempfile.mkdtemp(dir=folder)), RELAY_LEASE_SECONDS="15")
    try:
        machine.relay(*NO_OP, cwd=small)
        yield machine
    finally:
        machine.relay("down")


def measure_small(folder, small):
    with running_stack(folder, small) as machine:
        cases = {
            PYTHON: partial(subprocess.run, [sys.executable, "-c", "pass"], env={}, check=True),
            STATUS: partial(machine.relay, "status", cwd=small),
            SMALL: partial(machine.relay, *NO_OP, cwd=small),
        }
        return warm(cases, SMALL_ROUNDS)


def measure_large(folder, small, large):
    """Nothing is deleted meanwhile, since ext4 is slow to create files just after that."""
    with running_stack(folder, small) as machine:
        cases = {
            WORKTREE: lambda: git(large, "worktree", "add", "-d", tempfile.mkdtemp(dir=folder)),
            LARGE: partial(machine.relay, *NO_OP, cwd=large),
        }
        return warm(cases, LARGE_ROUNDS)


def measure_first(folder, small, large):
    seconds = defaultdict(list)
    for _ in range(FIRST_ROUNDS):
        with running_stack(folder, small) as machine:
            clone = partial(git, folder, "clone", "--no-local", large, tempfile.mkdtemp(dir=folder))
            seconds[CLONE].append(timed(clone))
            seconds[FIRST].append(timed(partial(machine.relay, *NO_OP, cwd=large)))
    return seconds


def report(seconds):
    for name, times in seconds.items():
        median = statistics.median(times)
        line = f"{name:32} {median:6.3f} s ({min(times):.3f} to {max(times):.3f})"
        if name in TARGETS:
            yardstick, target = TARGETS[name]
            line += f"  x{median / statistics.median(seconds[yardstick]):.2f}, target x{target}"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("small", "large", "first"))
    parser.add_argument("--loose", action="store_true")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        small = repository(folder / "small", {"a.txt": "a\n"})
        if asked.only in (None, "small"):
            report(measure_small(folder, small))
        if asked.only != "small":
            large = of_random_files(folder / "large", FILE_COUNT, packed=not asked.loose)
            print(f"The large repository's objects are {'loose' if asked.loose else 'packed'}.")
            for name, measure in {"large": measure_large, "first": measure_first}.items():
                if asked.only in (None, name):
                    report(measure(folder, small, large))


if __name__ == "__main__":
    main()

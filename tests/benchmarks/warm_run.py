"""Times a warm `relay run` that does nothing, beside two yardsticks from the same run."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support.machine import Machine
from tests.support.things import git, repository

ROUNDS = 9
NO_OP = ("run", "Do nothing", "--command", "true", "--check", "true")
LIBRARIES = "import sqlalchemy, psycopg, redis, kombu, pydantic_settings, click"


def measure(folder):
    small = repository(folder / "small", {"a.txt": "a\n"})
    files = {f"{n // 100}/{n}.txt": os.urandom(2000).hex() for n in range(20_000)}
    large = repository(folder / "large", files)
    machine, worktree = Machine(folder / "machine", RELAY_LEASE_SECONDS="15"), folder / "worktree"
    cases = {
        "import Relay's libraries": lambda: subprocess.run(
            [sys.executable, "-c", LIBRARIES], env={}, check=True
        ),
        "relay run, 1 file": lambda: machine.relay(*NO_OP, cwd=small),
        "git worktree add, 20,000 files": lambda: git(large, "worktree", "add", "-fd", worktree),
        "relay run, 20,000 files": lambda: machine.relay(*NO_OP, cwd=large),
    }
    seconds = defaultdict(list)
    try:
        for _ in range(2 + ROUNDS):
            for name, case in cases.items():
                started = time.perf_counter()
                case()
                seconds[name].append(time.perf_counter() - started)
            shutil.rmtree(worktree)
    finally:
        machine.relay("down")
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder:
        seconds = measure(Path(folder))
    medians = [statistics.median(times[2:]) for times in seconds.values()]
    for row, (name, times) in enumerate(seconds.items()):
        ratio = medians[row] / medians[row - row % 2]
        spread = f"{min(times[2:]):.2f} to {max(times[2:]):.2f}"
        print(f"{name:32} {medians[row]:5.2f} s ({spread}; first {times[0]:.1f})  x{ratio:.2f}")


if __name__ == "__main__":
    main()

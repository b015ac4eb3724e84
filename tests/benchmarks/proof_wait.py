"""Times a task whose work and check each take a while, beside one plain run of both."""

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support.machine import Machine
from tests.support.things import repository, write

ROUNDS, CHECK_SECONDS = 5, 3
FIX, TEST = "echo new > value.txt", "echo 'grep -qx new value.txt' >>"
CASES = {
    "no test changed, work as long as the check": (CHECK_SECONDS, FIX),
    "no test changed, instant work": (0, FIX),
    "a new file of tests": (CHECK_SECONDS, f"{FIX}; {TEST} tests/b.sh"),
    "an old file of tests": (CHECK_SECONDS, f"{FIX}; {TEST} tests/a.sh"),
}


def measure(folder):
    """Each case's time, as a multiple of its work, one check and a run that does nothing."""
    project = repository(folder / "project", {"value.txt": "old\n", "tests/a.sh": "true\n"})
    machine, ratios = Machine(folder / "machine", RELAY_LEASE_SECONDS="15"), defaultdict(list)

    def timed(work, check):
        write(project, {"unique.txt": str(time.time())})  # so that no run is cached
        started = time.perf_counter()
        task = ("run", "Fix it", "--command", work, "--check", check, "--deliver", "patch")
        machine.relay(*task, cwd=project)
        return time.perf_counter() - started

    check = f"sleep {CHECK_SECONDS}; for test in tests/*; do sh $test || exit; done"
    try:
        timed("true", "true")
        for _ in range(ROUNDS):
            idle = timed("true", "true")
            for name, (seconds, work) in CASES.items():
                least = idle + seconds + CHECK_SECONDS
                ratios[name].append(timed(f"sleep {seconds}; {work}", check) / least)
    finally:
        machine.relay("down")
    return ratios


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, ratios in measure(Path(folder)).items():
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{name:44} x{statistics.median(ratios):.2f} ({spread})")


if __name__ == "__main__":
    main()

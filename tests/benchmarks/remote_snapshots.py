"""What a repository's size costs on a runner that shares no disk: time, and bytes."""

import os
import statistics
import time
from collections import defaultdict

from tests.benchmarks.remote import conclude, remote_runner
from tests.benchmarks.repositories import of_random_files
from tests.support.things import write

SMALL, LARGE = 2_000, 20_000
ROUNDS, EDITS = 3, 3
FIRST, EDITED = "first task", "task after one edit"


def measure(fleet, taps):
    seconds, kilobytes = defaultdict(list), defaultdict(list)
    for number, size in enumerate([1, *[SMALL, LARGE] * ROUNDS]):  # the first warms up
        project = of_random_files(fleet.folder.parent / f"project-{number}", size)
        for case in (FIRST, *[EDITED] * EDITS):
            text = os.urandom(2000).hex()
            write(project, {"0/0.txt": text})
            before, started = sum(tap.to_runner for tap in taps), time.perf_counter()
            run_id = fleet.submit(project, command="true", check=[f"grep -q {text[:20]} 0/0.txt"])
            assert fleet.client.wait(run_id).status == "COMPLETED"
            seconds[case, size].append(time.perf_counter() - started)
            kilobytes[case, size].append((sum(tap.to_runner for tap in taps) - before) / 1000)
    return seconds, kilobytes


def main():
    with remote_runner() as (fleet, _, taps):
        seconds, kilobytes = measure(fleet, taps)
    ratios = []
    for case in (FIRST, EDITED):
        medians = {size: statistics.median(seconds[case, size]) for size in (SMALL, LARGE)}
        for size, median in medians.items():
            sent = max(kilobytes[case, size])
            print(f"{case:20} {size:6,} files {median:6.2f} s, at most {sent:,.0f} kB")
        ratios.append(
            (f"Time for ten times the files, {case}", medians[LARGE] / medians[SMALL], 10)
        )
    conclude(*ratios, ("kB to the runner after one edit", max(kilobytes[EDITED, LARGE]), 100))


if __name__ == "__main__":
    main()

"""Three queued steps that do nothing, on Relay, DBOS and Temporal, in interleaved rounds.

Each system has one client, which is this process, and real worker processes. A workflow counts as
done when its last step sends a datagram here.
"""

import shutil
import sys
from collections import defaultdict
from importlib import import_module

from tests.benchmarks.peers.track import alone, cpu_text, medians, new_track, one_round

SYSTEMS = ("relay", "dbos", "temporal")
ROUNDS = 5


def measure(track, names):
    submitters, processes, rounds = {}, {}, defaultdict(list)
    for name in names:
        known = len(track.started)
        submitters[name] = import_module(f"{__package__}.on_{name}").set_up(track)
        processes[name] = track.started[known:]
    for name in names * ROUNDS:
        with alone(processes[name], track.started):
            rounds[name].append(one_round(track, submitters[name], processes[name]))
    return {name: medians(rounds[name]) for name in names}


def main(names):
    temporal = shutil.which("temporal")
    if "temporal" in names and not temporal:
        sys.exit("Put Temporal's `temporal` program on PATH, or name the others: relay dbos")
    with new_track(TEMPORAL=temporal or "") as track:
        found = measure(track, [*names, *["dbos_usual"] * ("dbos" in names)])
    own = found[names[0]]
    for name, each in found.items():
        latency, rate = each["latency"], each["rate"]
        print(
            f"{name:10} p50 {latency:5.1f} ms (Relay x{own['latency'] / latency:.2f})"
            f"  {rate:5.1f} a second (Relay x{own['rate'] / rate:.2f})  {cpu_text(each)}"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or SYSTEMS)

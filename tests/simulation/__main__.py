"""Simulates the state machines and the commit protocol under faults, without any server.

A step is one round trip to Postgres: a read, a claim or a commit. Any other process may run, crash
or freeze between two steps.
"""

import argparse
import gc
import hashlib
import itertools
import secrets
import sys
import textwrap
import time
from collections import Counter
from contextlib import closing, nullcontext

from tests.simulation.episode import episodes
from tests.simulation.sabotages import SABOTAGES

LAST_LINES = 40


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--steps", type=int, default=1_000_000, help="at least this many")
    parser.add_argument("--episode", type=int, help="play only this one")
    parser.add_argument(
        "--last", type=int, default=LAST_LINES, help="how many lines a failure shows"
    )
    parser.add_argument("--sabotage", choices=SABOTAGES, help="break this, to see it caught")
    options = parser.parse_args(arguments)
    with SABOTAGES[options.sabotage]() if options.sabotage else nullcontext():
        return _run(options)


def _run(options):
    numbers = None if options.episode is None else [options.episode]
    tallies, digest, began = Counter(), hashlib.sha256(), time.process_time()
    steps = count = 0
    print(f"Seed {options.seed}", flush=True)
    with closing(episodes(options.seed, numbers)) as results:
        for result in results:
            if result.broken_rule:
                print(report_of_failure(options.seed, result, options.last, options.sabotage))
                return 1
            tallies.update(result.tallies)
            digest.update(result.digest.encode())
            steps, count = steps + result.steps, count + 1
            if steps >= options.steps:
                break
    _print_tallies(tallies)
    print(f"Every check held in {steps:,} steps of {count:,} episodes.")
    print(f"Digest {digest.hexdigest()[:16]}\n{time.process_time() - began:.0f} s of CPU")
    return 0


def _print_tallies(tallies):
    for group, counts in itertools.groupby(sorted(tallies.items()), lambda item: item[0][0]):
        # No line breaks between a name and its count.
        text = ", ".join(f"{name} {n:,}".replace(" ", "\0") for (_, name), n in counts)
        print(textwrap.fill(f"{group}: {text}", 100, subsequent_indent="  ").replace("\0", " "))


def report_of_failure(seed, result, last=LAST_LINES, sabotage=None):
    lines = [
        f"{step:6} {moment:9.3f}s  {process:22} {text}"
        for step, moment, process, text in result.record[-last:]
    ]
    replay = f"python -m tests.simulation --seed {seed} --episode {result.number}"
    lines += [
        f"\nBroken: {result.broken_rule}.\n{result.detail}\n",
        f"To replay these {result.steps:,} steps (digest {result.digest}):",
        f"  {replay} --sabotage {sabotage}" if sabotage else f"  {replay}",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    gc.freeze()
    sys.exit(main())

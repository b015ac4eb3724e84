"""Replays real bug fixes, and false fixes beside each, under `relay run --prove`.

FOLDER holds Git clones. Each has its dependencies in .venv or node_modules, and an untracked
relay.toml with one check, which starts pytest, unittest, node:test, Jest, Vitest or cargo test and
takes more arguments. Picking runs that check outside any sandbox: use clones that you trust.
Exits with 1 if a case does not end as expected.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from tests.benchmarks.replay.cases import KINDS, Case, replay
from tests.benchmarks.replay.checkout import checkout_of, toolchain_path
from tests.benchmarks.replay.picking import pick_commits
from tests.benchmarks.replay.report import report
from tests.support.machine import Machine


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.replay", description=__doc__)
    add = parser.add_argument
    add("folder", metavar="FOLDER", type=lambda text: Path(text).resolve())
    add("--project", action="append", help="only this clone; repeats")
    add("--kind", action="append", choices=KINDS, help="only this kind of fix; repeats")
    add("--commits", type=positive, default=4, help="for each project (default: 4)")
    add("--jobs", type=positive, default=2, help="workflows at once (default: 2)")
    add(
        "--results",
        type=Path,
        help="gets a line for each case; a case that it has is not run again, unless it ended in "
        "an error (default: FOLDER/results.jsonl)",
    )
    arguments = parser.parse_args()
    clones = sorted(file.parent.name for file in arguments.folder.glob("*/relay.toml"))
    if unknown := set(arguments.project or ()) - set(clones):
        parser.error(f"no clone with a relay.toml is named {', '.join(sorted(unknown))}")
    if not clones:
        parser.error(f"{arguments.folder} has no clone with a relay.toml")
    arguments.project, arguments.kind = arguments.project or clones, arguments.kind or KINDS
    arguments.results = arguments.results or arguments.folder / "results.jsonl"
    return arguments


def read_results(file):
    lines = file.read_text().splitlines() if file.exists() else []
    return {case.key: case for case in (Case(**json.loads(line)) for line in lines)}


@contextmanager
def running_stack(path, jobs):
    with tempfile.TemporaryDirectory() as folder:
        # A workflow checks the tree that it started from while its agent works.
        machine = Machine(
            Path(folder), PATH=path, RELAY_LEASE_SECONDS="60", RELAY_SLOTS=str(max(4, 2 * jobs))
        )
        try:
            machine.relay("up")
            yield machine
        finally:
            machine.relay("down")


def replay_missing(picks, arguments, path):
    done = {key for key, case in read_results(arguments.results).items() if not case.error}
    work = [
        (pick, kinds)
        for pick in picks
        if (kinds := [k for k in arguments.kind if (pick.project, pick.commit, k) not in done])
    ]
    if not work:
        return

    def replay_commit(pick, kinds):
        with checkout_of(arguments.folder / pick.project) as checkout:
            for kind in kinds:
                case = replay(machine, checkout, pick, kind)
                log.write(json.dumps(asdict(case)) + "\n")
                outcome = case.impossible or case.error or f"{case.state}, {case.grade}"
                print(f"{pick.project} {pick.commit[:8]} {kind}: {outcome}", file=sys.stderr)

    with (
        arguments.results.open("a", buffering=1) as log,
        running_stack(path, arguments.jobs) as machine,
        ThreadPoolExecutor(arguments.jobs) as pool,
    ):
        list(pool.map(replay_commit, *zip(*work, strict=True)))


def main():
    arguments, path, picks = parse_arguments(), toolchain_path(), []
    for name in arguments.project:
        cache = arguments.folder / "picks.jsonl"
        found = pick_commits(arguments.folder / name, arguments.commits, cache, path)
        print(f"{name}: commits picked: {len(found)}", file=sys.stderr)
        picks += found
    if not picks:
        raise SystemExit(f"No commit meets the rule. {cache} says why.")
    replay_missing(picks, arguments, path)
    results = read_results(arguments.results)
    cases = [results[pick.project, pick.commit, kind] for pick in picks for kind in arguments.kind]
    print(report(cases))
    return 0 if all(case.as_expected for case in cases) else 1


if __name__ == "__main__":
    sys.exit(main())

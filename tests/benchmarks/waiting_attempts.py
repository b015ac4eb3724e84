"""What one runner takes to hold 50 attempts, each a real Codex that waits for its model."""

import threading

from tests.benchmarks.remote import conclude, megabytes, remote_runner
from tests.support.machine import family_of, with_model
from tests.support.model_server import ModelServer, claims
from tests.support.things import CODEX, eventually, repository

ATTEMPTS = 50


def main():
    answer = threading.Event()
    with (
        ModelServer([{**claims(), "gate": answer}]) as model,
        remote_runner(RELAY_SLOTS=str(ATTEMPTS), **with_model(model)) as (fleet, runner, taps),
    ):
        project = repository(fleet.folder.parent / "project", {"a.txt": "a\n"})
        idle = megabytes(runner.pid, "status", "VmRSS")
        run_ids = [fleet.submit(project, executor="codex") for _ in range(ATTEMPTS)]
        eventually(lambda: len(model.requests) >= ATTEMPTS, 600)
        assert fleet.members()["far"].slots_in_use == ATTEMPTS
        own = megabytes(runner.pid, "status", "VmRSS")
        _, *started = family_of(runner.pid).items()
        others = [pid for pid, arguments in started if not arguments.startswith(CODEX)]
        sandboxes = sum(megabytes(pid, "smaps_rollup", "Pss") for pid in others)
        answer.set()
        for run_id in run_ids:
            assert "job.lost" not in fleet.completed(run_id)["types"]
        peak = megabytes(runner.pid, "status", "VmHWM")
    print(f"The runner: {idle:.0f} MB idle, {own:.0f} MB while they wait, {peak:.0f} MB at most")
    print(f"The {len(others)} processes of its sandboxes: {sandboxes:.0f} MB")
    conclude(
        (f"MB for {ATTEMPTS} waiting attempts, agents apart", own + sandboxes, 250),
        ("Most connections to Postgres at once", taps[0].most_open, 5),
    )


if __name__ == "__main__":
    main()

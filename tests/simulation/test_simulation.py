"""A short simulation, and the proof that it can fail."""

import os
import shlex
import subprocess
import sys
from contextlib import closing

import pytest

from relay.contracts.attention import AttentionType
from relay.contracts.events import CONTROL, Event
from relay.reviews.machine import RunStatus
from relay.triggers.machine import SystemJobStatus
from relay.worker.features import KINDS
from relay.workflows.state import Status
from tests.simulation.__main__ import main, report_of_failure
from tests.simulation.episode import episodes
from tests.simulation.sabotages import SABOTAGES
from tests.support.things import REPOSITORY

SEED, FEWEST_STEPS, MOST_STEPS = 1, 8_000, 150_000


def event_types(base=Event):
    for kind in base.__subclasses__():
        if kind.__module__.startswith("relay.") and hasattr(kind, "type") and kind.lane == CONTROL:
            yield kind.type
        yield from event_types(kind)


def test_every_check_holds_while_every_event_and_status_is_reached():
    """It goes on until all is reached, so no change of the product calls for a luckier seed."""
    wanted = {
        "event": event_types(),
        "job": KINDS,
        "status": Status,
        "Attention": AttentionType,
        "run": [status for status in RunStatus if status.final],
        "system job": SystemJobStatus,
        "commit": ("committed", "conflict", "duplicate", "fenced"),
    }
    missing, steps = {(group, str(name)) for group in wanted for name in wanted[group]}, 0
    with closing(episodes(SEED)) as results:
        while missing or steps < FEWEST_STEPS:
            assert steps < MOST_STEPS, f"Never reached: {sorted(missing)}"
            result = next(results)
            assert not result.broken_rule, report_of_failure(SEED, result)
            missing, steps = missing - result.tallies.keys(), steps + result.steps


@pytest.mark.parametrize("sabotage", SABOTAGES)
def test_a_sabotage_is_caught_and_its_command_replays_it(sabotage, capsys):
    assert main(["--seed", str(SEED), "--steps", str(MOST_STEPS), "--sabotage", sabotage]) == 1
    printed = capsys.readouterr().out
    replay = shlex.split(printed.splitlines()[-1])[3:]
    assert main(replay) == 1
    assert capsys.readouterr().out == printed
    assert main(replay[: replay.index("--sabotage")]) == 0


def test_an_episode_is_the_same_in_another_process_with_other_hashes(capsys):
    arguments = ["--seed", str(SEED), "--episode", "0"]
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    variables = os.environ | {"PYTHONHASHSEED": "7"}
    other = subprocess.run(command, cwd=REPOSITORY, env=variables, capture_output=True, text=True)
    assert (main(arguments), other.returncode) == (0, 0), other.stderr
    assert other.stdout.splitlines()[:-1] == capsys.readouterr().out.splitlines()[:-1]

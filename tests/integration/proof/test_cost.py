"""Which trees are checked, how often, and when."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from relay.contracts.result import Claim
from relay.executors.base import Report
from relay.proof import checker
from tests.support.prices import ADD_TEST, FIX, prices, run, state
from tests.support.things import eventually, processes_with, write

CHECK = {"check": ["cat value.txt; grep -qx new value.txt"]}
NEW = "echo new > value.txt"


@pytest.fixture
def outputs(monkeypatch):
    """What each run of a check has printed, in the order in which they ended."""
    printed, real = [], checker.run_and_read

    def recorded(*arguments):
        result, report = real(*arguments)
        printed.append(result.output.strip())
        return result, report

    monkeypatch.setattr(checker, "run_and_read", recorded)
    return printed


def test_the_run_before_happens_while_the_agent_works(bench, outputs):
    def agent(assignment):
        eventually(lambda: outputs)
        write(assignment.sandbox_spec.copy, {"value.txt": "new\n"})
        return Report(Claim(status="PASS", summary="Done."), None)

    assert run(bench, agent, **CHECK)[1]["grade"] == "proven"
    assert outputs == ["old", "new"]


def test_another_workflow_compares_with_that_run_but_checks_its_own_tree_again(bench, outputs):
    for _ in range(2):
        assert run(bench, NEW, deliver="patch", **CHECK)[1]["grade"] == "proven"
    assert outputs == ["old", "new", "new"]


def test_a_tree_that_is_delivered_unchanged_never_takes_another_workflows_pass(bench, outputs):
    for work in (":", ":", None):
        run(bench, work, check=["cat value.txt"], executor=None if work else "command")
    assert outputs == ["old"] * 3


def test_an_attempt_that_changes_nothing_is_not_checked_again_until_a_person_was_asked(
    bench, outputs
):
    view, _ = run(bench, "echo wrong > value.txt", ":", **CHECK)
    assert (len(view["attempts"]), outputs) == (3, ["old", "wrong"])
    bench.reply("I have started the database.")
    bench.work()
    assert outputs == ["old", "wrong"] * 2


def test_invariant_15_a_failure_of_the_machine_is_not_kept_as_evidence(bench, tmp_path):
    write(bench.project, {"relay.toml": f'mounts = ["{write(tmp_path / "data", {"a": ""})}"]'})
    options = {"check": [f"test -e {tmp_path}/data/needed"], "budget": {"attempts": 1}}
    assert run(bench, NEW, **options)[1]["grade"] is None
    write(tmp_path / "data", {"needed": ""})
    assert run(bench, NEW, **options)[1]["grade"] == "unproven"


def test_another_workflows_failure_is_compared_with_only_for_minutes(bench, outputs):
    run(bench, NEW, deliver="patch", **CHECK)
    for file in bench.settings.home.cache.glob("runs/*/run.json"):
        os.utime(file, (0, time.time() - 600))
    run(bench, NEW, deliver="patch", **CHECK)
    assert outputs == ["old", "new"] * 2


def test_installing_a_package_makes_the_run_before_stale(bench, outputs):
    site = bench.project / ".venv/lib/python3.11/site-packages"
    for package in ("a-1.dist-info", "b-1.dist-info"):
        (site / package).mkdir(parents=True)
        run(bench, NEW, deliver="patch", **CHECK)
    assert outputs == ["old", "new"] * 2


@pytest.mark.parametrize(
    ("work", "runs"),
    [(FIX, 2), ("cp test_prices.py test_more.py", 2), (f"{FIX}; {ADD_TEST}", 4)],
    ids=["only code", "only tests", "both"],
)
def test_a_change_gets_only_the_runs_that_it_needs(bench, outputs, work, runs):
    assert state(run(prices(bench), work)[0]) == "COMPLETED"
    assert len(outputs) == runs


@contextmanager
def attempt_in_a_thread(bench):
    with ThreadPoolExecutor() as pool:
        pool.submit(bench.worker.work, ["attempt"])
        eventually(lambda: bench.state().stage == "verify")
        yield


def test_a_run_that_outlasts_its_attempt_goes_on_beside_verification(bench, outputs, tmp_path):
    signals = write(tmp_path / "signals", {"a": ""})
    write(bench.project, {"relay.toml": f'mounts = ["{signals}"]'})
    wait = f"until grep -q new value.txt || test -e {signals}/go; do sleep 0.05; done"
    bench.agent.steps = [NEW]
    bench.submit(check=[f"{wait}; {CHECK['check'][0]}"])
    with attempt_in_a_thread(bench), ThreadPoolExecutor() as pool:
        rest = pool.submit(bench.work)
        eventually(lambda: outputs)
        write(signals, {"go": ""})
    assert (rest.result()["result"]["proof"]["grade"], outputs) == ("proven", ["new", "old"])


@pytest.mark.parametrize("cause", ["cancel", "the runner leaves"])
def test_a_run_that_has_outlasted_its_attempt_is_ended_by(bench, marker, cause):
    bench.submit(check=[f"exec sleep {marker}"])
    with attempt_in_a_thread(bench):
        eventually(lambda: processes_with(marker))
        bench.client.cancel(bench.run_id) if cause == "cancel" else bench.sql("DELETE FROM runners")
    assert processes_with(marker) == []

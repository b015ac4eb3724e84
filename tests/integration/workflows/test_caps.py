"""What a person and an agent learn of a passed cap or a full disk. Each workload is bounded."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from relay.base.disk import Disk
from relay.base.errors import Conflict
from relay.cli.main import relay
from relay.engine.retries import FULL_DISK_DELAY
from relay.executors.registry import EXECUTORS
from relay.workspace import apply
from relay.workspace.transaction import Transaction
from tests.support.scripts import SAYS
from tests.support.things import commit, eventually, write

FILL = "head -c 12M /dev/zero > big; sleep 30"
DISK = "stopped at the cap of 8 MiB of disk; use less, or raise `caps.disk` in relay.toml"
FIX = "echo new > value.txt"
FULL = {"RELAY_MIN_FREE_DISK": "1000T"}


def left_over(bench):
    return list(bench.settings.home.cache.rglob("big"))


@pytest.mark.parametrize("agent", SAYS)
def test_an_agent_past_a_cap_goes_on_in_its_session_and_its_neighbour_finishes(
    bench, model, tmp_path, monkeypatch, agent
):
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    says = SAYS[agent]
    swarm = f"{FIX}; for n in $(seq 160); do sleep 30 & done; wait"
    server = model(agent=[says.runs(swarm), says.claims()], vendor=says.vendor)
    bench.executors["codex"] = EXECUTORS["codex"]
    write(tmp_path / "signals", {"none": ""})
    write(bench.project, {"relay.toml": f"caps.processes = 150\nmounts = ['{tmp_path}/signals']"})
    waits = f"until [ -e {tmp_path}/signals/go ]; do sleep 0.05; done"
    neighbour = bench.submit(executor="command", command=waits, check=["true"])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(bench.worker.work, ["attempt"])
        try:
            eventually(lambda: bench.workflows()[neighbour] == "RUNNING")
            bench.submit(executor=agent)
            view = bench.work()
        finally:
            write(tmp_path / "signals", {"go": ""})
    assert running.result()
    bench.work()
    assert set(bench.workflows().values()) == {"COMPLETED"}
    failure = view["attempts"][0]["failure"]
    assert failure["cause"] == "cap_exceeded"
    assert "cap of 150 processes and threads; use less, or raise `caps.proc" in failure["message"]
    last = json.dumps(server.requests[-1])
    assert failure["message"] in last
    assert "seq 160" in last


def test_the_attention_and_the_command_name_the_cap_of_an_attempt(bench):
    write(bench.project, {"relay.toml": "caps.disk = '8M'"})
    view = bench.run("mkdir big; cd big; seq 3000 | xargs touch; sleep 30", budget={"attempts": 1})
    assert view["attention"][0]["message"].endswith(f"is spent. The run was {DISK}.")
    assert DISK in " ".join(bench.relay("status").split())
    assert not left_over(bench)


def test_a_file_of_the_project_is_not_deleted_to_free_space(bench):
    write(bench.project, {"relay.toml": "caps.disk = '8M'", "data": "x" * 2_000_000})
    view = bench.run(
        "echo more >> data; head -c 7M /dev/zero > big; sleep 30", budget={"attempts": 1}
    )
    patch = bench.relay("diff", view["workflow"]["run_id"])
    assert (patch.count("diff --git"), patch.rstrip().endswith("xmore")) == (1, True)


def test_a_capped_check_fails_and_the_follow_up_is_told(bench):
    write(bench.project, {"relay.toml": "caps.disk = '8M'"})
    check = f"if grep -q new value.txt; then {FILL}; fi"
    view = bench.run(FIX, check=[check], budget={"attempts": 2})
    assert f"({DISK})" in bench.agent.assignments[1].prompt
    assert view["attention"][0]["message"].endswith(f"`{check}` was {DISK}.")
    assert not left_over(bench)


def test_a_landing_names_the_cap_that_stopped_its_check(bench):
    write(bench.project, {"relay.toml": "caps.disk = '8M'"})
    bench.agent.steps = [FIX]
    check = "test ! -e other || { head -c 12M /dev/zero > big; sleep 30; }"
    bench.submit(check=[check], budget={"attempts": 1})
    write(bench.project, {"other": ""})
    assert f"`{check}` was {DISK}." in bench.work()["attention"][0]["message"]


def test_a_capped_setup_asks_a_person_and_uses_no_attempt(bench):
    write(bench.project, {"relay.toml": f"caps.disk = '8M'\nsetup = ['{FILL}']"})
    view = bench.run(FIX, grant=["network"])
    assert DISK in view["attention"][0]["message"]
    assert [attempt["status"] for attempt in view["attempts"]] == ["QUEUED"]
    assert not list(bench.settings.home.cache.glob("setup/*/tree"))


def test_invariant_15_a_capped_run_of_the_old_code_proves_nothing_and_is_not_kept(
    project, tmp_path, monkeypatch
):
    test = """
import os, unittest
class Test(unittest.TestCase):
    def test_a_value(self): self.assertEqual(open("value.txt").read(), "new")
    def test_b_load(self):
        if open("value.txt").read() != "new":
            os.system("FILL")
"""
    check = "python3 -m unittest"
    commit(
        project, {"test_it.py": test.replace("FILL", FILL), "relay.toml": f"checks = ['{check}']"}
    )
    write(project, {"value.txt": "new"})
    monkeypatch.chdir(project)

    def prove(cap):
        variables = {"RELAY_HOME": str(tmp_path / "home"), "RELAY_MAX_DISK": cap}
        words = ["prove", "--no-coverage", "--format", "json"]
        return json.loads(CliRunner().invoke(relay, words, env=variables).stdout)["proof"]

    capped = prove("8M")
    assert (capped["grade"], capped["fixed"]) == ("unproven", [])
    assert "8 MiB of disk; use less, or raise RELAY_MAX_DISK" in capped["problem"]
    assert "9 MiB of disk" in prove("9M")["problem"]


def test_a_runner_with_a_full_disk_takes_no_work_until_space_is_back(bench):
    bench.agent.steps = [FIX]
    bench.submit()
    bench.settings.home.hand_over(FULL)
    bench.work()
    (attention,) = bench.sweep_until(bench.attention)
    assert "is full" in attention["message"]
    assert bench.json("status")["runners"][0]["state"] == "unhealthy"
    assert f"The disk of {bench.settings.home.path} is full" in bench.relay("status")
    assert "is full" in bench.relay("doctor", ok=False)
    bench.settings.home.hand_over({"RELAY_MIN_FREE_DISK": "1M"})
    view = bench.work()
    assert (view["workflow"]["state"], len(view["attempts"])) == ("COMPLETED", 1)


def test_a_job_that_meets_a_full_disk_is_put_off(bench):
    def cannot_write(assignment):
        raise OSError(28, "No space left on device")

    bench.agent.steps = [cannot_write, FIX]
    bench.submit()
    bench.settings.home.hand_over(FULL)
    assert bench.worker.work(["attempt"])  # before its runner has noticed
    assert ("job.deferred" in bench.types(), bench.attention()) == (True, [])
    assert bench.state().deferrals == 0
    bench.settings.home.hand_over({"RELAY_MIN_FREE_DISK": "1M"})
    bench.pass_time(FULL_DISK_DELAY)
    view = bench.work()
    assert (view["workflow"]["state"], len(view["attempts"])) == ("COMPLETED", 1)


@pytest.mark.parametrize(
    ("owner", "write"),
    [(Transaction, "_enter"), (Transaction, "_draft"), (apply, "_append_to_journal")],
)
def test_a_delivery_that_meets_a_full_disk_is_put_off(bench, project, monkeypatch, owner, write):
    def cannot_write(*_):
        raise OSError(28, "No space left on device")

    bench.agent.steps = [FIX]
    bench.submit()
    bench.work("attempt", "verify", "decide")
    bench.settings.home.hand_over(FULL)
    with monkeypatch.context() as patch:
        patch.setattr(owner, write, cannot_write)
        assert bench.worker.work(["deliver"])
    assert ("job.deferred" in bench.types(), bench.attention()) == (True, [])
    assert bench.state().delivery_cut_off
    bench.settings.home.hand_over({"RELAY_MIN_FREE_DISK": "1M"})
    bench.pass_time(FULL_DISK_DELAY)
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert (project / "value.txt").read_text() == "new\n"


def test_an_edit_in_the_way_is_not_blamed_on_a_full_disk(tmp_path):
    with pytest.raises(Conflict), Disk(tmp_path, reserve=2**62).blamed():
        raise Conflict("These have changed.")

"""`relay workflow resume --reload`: a waiting workflow takes up a mended relay.toml."""

import pytest

from relay.base.errors import InvalidInput, Refused
from tests.support.things import commit, contract_file, write

FIX = "echo new > value.txt"


def reload(bench):
    bench.relay("workflow", "resume", bench.run_id, "--reload")
    return bench.work()


def test_a_mended_check_runs_on_the_work_so_far_with_the_new_script_that_it_names(bench):
    commit(bench.project, {"relay.toml": "checks = ['sh chek.sh']\n[budget]\nattempts = 1\n"})
    assert bench.run(FIX, check=[])["workflow"]["state"] == "WAITING_FOR_HUMAN"
    mended = {"relay.toml": "checks = ['sh check.sh']\n", "check.sh": "grep -qx new value.txt\n"}
    write(bench.project, mended)
    receipt = reload(bench)["receipt"]
    assert [(c["command"], c["status"]) for c in receipt["checks"]] == [("sh check.sh", "PASS")]
    assert (len(bench.agent.assignments), receipt["changed_files"]) == (1, ["value.txt"])
    assert (bench.project / "value.txt").read_text() == "new\n"
    assert "landing.merged" not in bench.types()
    assert bench.client.verify(bench.run_id).ok


@pytest.mark.parametrize("deliver", ["apply", "branch"])
def test_a_folder_that_is_now_shared_reaches_the_checks(bench, deliver):
    commit(bench.project, {".gitignore": "data/\n"})
    write(bench.project, {"data/rates": "1\n"})
    options = {"budget": {"attempts": 1}, "deliver": deliver, "grant": ["git_commit"]}
    bench.run(FIX, check=["test -f data/rates"], **options)
    write(bench.project, {"relay.toml": "share = ['data']\n"})
    assert reload(bench)["workflow"]["state"] == "COMPLETED"
    assert len(bench.agent.assignments) == 1


def test_an_attempt_that_could_not_start_does_so_on_the_new_snapshot(bench, tmp_path):
    write(bench.project, {"relay.toml": "setup = ['false']\n"})
    assert bench.run(FIX, task=contract_file(tmp_path))["attention"]
    write(bench.project, {"relay.toml": "setup = ['true']\n", "notes.txt": "edited\n"})
    receipt = reload(bench)["receipt"]
    assert (receipt["attempts"], receipt["changed_files"]) == (1, ["value.txt"])


def test_new_limits_bind_the_work_that_is_there_and_a_persons_edit_is_still_asked_about(bench):
    bench.agent.steps = [f"{FIX}; touch secret; echo more >> notes.txt"]
    bench.submit()
    bench.work("attempt")
    bench.client.pause(bench.run_id)
    write(bench.project, {"relay.toml": "forbidden_changes = ['secret']", "notes.txt": "mine\n"})
    view = reload(bench)
    assert view["result"]["dropped_files"] == ["secret"]
    assert "since the task began: notes.txt" in view["result"]["summary"]


def test_what_has_landed_in_the_same_file_meanwhile_is_left_to_the_landing(bench):
    add_one = "n=$(cat counter); echo $((n + 1)) > counter"
    commit(bench.project, {"counter": "0\n", "relay.toml": "checks = ['false']\n"})
    waiting = bench.run(command=add_one, check=[], budget={"attempts": 1})["workflow"]["run_id"]
    write(bench.project, {"relay.toml": "checks = ['sh new.sh']\n", "new.sh": "true\n"})
    bench.run(command=add_one, check=[])
    bench.run_id = waiting
    assert reload(bench)["workflow"]["state"] == "COMPLETED"
    assert (bench.project / "counter").read_text() == "2\n"


def test_a_refusal_changes_nothing(bench):
    bench.agent.steps = [FIX]
    bench.submit()
    with pytest.raises(Refused, match="nothing to resume"):
        bench.client.resume(bench.run_id, reload=True)
    bench.client.pause(bench.run_id)
    before = bench.state()
    write(bench.project, {"relay.toml": "cheks = []\n"})
    with pytest.raises(InvalidInput, match="cheks"):
        bench.client.resume(bench.run_id, reload=True)
    write(bench.project, {"relay.toml": "[authorization]\nshell = false\n"})
    with pytest.raises(Refused, match="shell"):
        bench.client.resume(bench.run_id, reload=True)
    assert bench.state() == before

    write(bench.project, {"relay.toml": ""})
    first, again = (bench.client.resume(bench.run_id, key="k", reload=True) for _ in range(2))
    assert (bool(first), again) == (True, None)

"""A race on real workers, with its racers at work side by side."""

from tests.support.things import repository


def test_a_race_delivers_one_winner_and_keeps_the_others(machine, tmp_path):
    project = repository(tmp_path / "raced", {"value.txt": "old\n"})
    work = "echo new > value.txt; cat /proc/sys/kernel/random/uuid > id.txt"
    options = ["--race", 3, "--command", work, "--check", "grep -qx new value.txt"]
    view = machine.json("run", "Renew the value.", *options, cwd=project)
    assert view["result"]["proof"]["grade"] == "proven"
    assert [racer["won"] for racer in view["racers"]] == [True, False, False]
    delivered = (project / "id.txt").read_text()
    diffs = [machine.relay("diff", racer["run_id"]).stdout for racer in view["racers"]]
    assert [delivered in diff for diff in diffs] == [True, False, False]
    assert "Proven" in machine.relay("watch", view["racers"][2]["run_id"]).stdout
    machine.relay("verify", view["workflow"]["run_id"], cwd=project)

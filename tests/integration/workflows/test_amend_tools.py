"""An agent amends and checks out through MCP, and gains nothing by it."""

from pathlib import Path

from tests.support.tools import call


def test_the_caller_gets_no_grant_no_folder_of_its_choice_and_no_other_project(
    bench, project, tmp_path
):
    bench.run("echo new > value.txt", grant=["network"], sandbox=False)
    first, other = {"run_id": bench.run_id}, tmp_path / "other"
    amended = call(bench, project, "relay_amend", **first, text="More.", wait=False)
    assert "on top of it" in amended["notices"][0]
    bench.run_id = amended["run_id"]
    view = bench.work()
    assert view["workflow"]["authorization"] == ["shell"]
    assert view["receipt"]["sandbox"] != "none"

    assert "no parameter" in call(bench, project, "relay_checkout", **first, folder=str(other))
    made = call(bench, project, "relay_checkout", **first)
    assert Path(made["folder"]).parent == bench.settings.home.checkouts
    there = {"workspace_root": made["workspace"]}
    assert call(bench, project, "relay_prove", **there)["proof"]["grade"] == "proven"

    other.mkdir()
    refused = {"relay_amend": first | {"text": "More."}, "relay_checkout": first}
    for tool, arguments in (refused | {"relay_prove": there}).items():
        assert "outside" in call(bench, other, tool, **arguments)

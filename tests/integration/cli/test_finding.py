"""`relay inbox`, `relay list` and `relay dismiss`, and the ways to write an id."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import click
import pytest

from relay.cli import ids
from relay.cli.main import COMMANDS, relay
from relay.workflows.listing import Filter
from tests.support import history
from tests.support.history import Copy
from tests.support.machine import RELAY
from tests.support.things import PATH, commit, node, repository

FIX = "echo new > value.txt"
ACCEPT = ("human", "reply", "--text", "accept")


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("COLUMNS", "80")


def ran(bench, command=FIX, **options):
    bench.run(command=command, **options)
    return bench.run_id


def listed(bench, *args):
    return [each["run_id"] for each in bench.json("list", *args)["workflows"]]


def test_any_one_of_300_workflows_in_three_projects_is_found_in_one_search(bench):
    own = ran(bench, deliver="patch")
    copies = history.fill(bench.engine.database, own)
    assert (len(copies), len({copy.project for copy in copies})) == (300, 3)
    for copy in copies[::37]:
        for search in (copy.objective.upper().split(), [Path(copy.file).name]):
            assert listed(bench, "--all", *search) == [copy.run_id]
    for copy in copies:
        wanted = bench.client.workflows(Filter(search=f"{copy.objective} {copy.file}"))
        assert [each.run_id for each in wanted.entries] == [copy.run_id]

    assert listed(bench) == [own]
    shown = bench.relay("list", "part_299")
    assert shown.startswith("Nothing matches in project. In other projects:\n")
    assert all(text in shown for text in (copies[-1].run_id, "[docs] Drop", copies[-1].file))
    first = bench.relay("list", "--project", "shop", "--state", "COMPLETED", "--grade", "proven")
    assert max(map(len, first.splitlines())) <= 80
    rest = listed(bench, "--project", "shop", "--limit", 99, "--after", first.split()[-1])
    assert rest == [copy.run_id for copy in copies[::3][::-1][20:]]


def test_a_folder_that_is_no_project_lists_every_project_and_a_new_project_none(
    bench, tmp_path, monkeypatch
):
    own = bench.submit()
    monkeypatch.chdir(tmp_path)
    assert listed(bench) == [own]
    monkeypatch.chdir(repository(tmp_path / "fresh", {"a": "a"}))
    assert bench.relay("list") == "No workflows in fresh.\n"
    assert bench.relay("inbox") == (
        "The inbox is empty in fresh.\n1 more in other projects: add --all.\n"
    )


def test_the_commands_that_the_inbox_shows_empty_it(bench):
    ran(bench, task="Colour it \x1b]0;owned\x07 " + "界" * 80, deliver="patch")
    ran(bench, "touch asked.txt", check=[], deliver="patch")
    failed = ran(bench, None, executor="command", check=["false"])
    shown = bench.relay("inbox")
    assert max(len(line) + line.count("界") for line in shown.splitlines()) <= 80
    assert "\x07" not in shown
    headings = [line for line in shown.splitlines() if line[:1].strip()]
    assert headings == ["Needs you (1)", "Ready to merge (1 proven)", "Finished (1)"]
    for start in ("relay apply W-", "--text reject"):
        (command,) = (line for line in shown.splitlines() if start in line)
        bench.relay(*shlex.split(command)[1:])
    assert bench.json("dismiss", "--finished") == {"dismissed": [failed]}
    assert bench.relay("inbox") == "The inbox is empty in project.\n"
    assert (bench.project / "value.txt").read_text() == "new\n"


def test_a_question_comes_with_what_its_answer_rests_on(bench):
    ran(bench, "touch a.txt; exit 3", check=["true"], budget={"attempts": 1})
    ran(bench, "touch b.txt", check=["false"], budget={"attempts": 1})
    shown = " ".join(bench.relay("inbox").split())
    assert re.search(
        r"is spent. The last attempt ended with FAIL: .*\b3\b.* Unproven, a.txt", shown
    )
    assert "Fails: false Ungraded, b.txt relay diff" in shown


def test_a_question_about_an_altered_test_names_it_once_and_leaves_out_the_diff(bench, project):
    commit(project, {"tests/test_value.sh": "grep -qx old value.txt\n"})
    ran(bench, f"{FIX}; sed -i s/old/new/ tests/test_value.sh", check=["sh tests/test_value.sh"])
    assert "+grep -qx new" in bench.state().attention.message
    shown = " ".join(bench.relay("inbox").split())
    assert (shown.count("Altered: "), shown.count(" - ")) == (1, 0), shown
    assert "tests/test_value.sh" in shown.partition("Altered, ")[0]
    assert "grep -qx" not in shown


def test_a_list_says_what_queued_work_waits_for(bench):
    _, second = bench.submit(), bench.submit()
    newest = bench.json("list")["workflows"][0]
    assert (newest["run_id"], newest["waiting_for"]["place"]) == (second, 2)
    row, wait = bench.relay("list").splitlines()[:2]
    assert (row.split()[1], wait.strip()) == ("queued", "Waiting for a slot (2nd in line)")


def test_dismiss_goes_on_past_an_id_that_it_refuses(bench):
    ready, working = ran(bench, deliver="patch"), bench.submit()
    assert f"{ready} is dismissed" in bench.relay("dismiss", working, "W-no", ready, ok=False)
    assert bench.relay("dismiss", ready) == f"{ready} is not in the inbox.\n"
    assert "Give ids, or --finished" in bench.relay("dismiss", ok=False)


def test_an_exact_id_wins_and_a_prefix_must_be_unique(bench):
    own = ran(bench, deliver="patch")
    names = ("W-T-1", "W-T-1-2", "W-T-20", "W-a_b", "W-last")
    copies = [Copy(name, f"About {name}", "shop", "a.txt") for name in names]
    history.fill(bench.engine.database, own, copies)
    meant = {"W-T-1": "W-T-1", "T-1": "W-T-1", "T-1-": "W-T-1-2", "W-a_": "W-a_b", "last": own}
    assert {text: bench.json("watch", text)["workflow"]["run_id"] for text in meant} == meant
    refusal = bench.relay("watch", "T-", ok=False)
    assert [name for name in names if f"{name}  About {name}" in refusal] == list(names[:3])
    for text in ("T_1", "%", "", "W-T-2"):
        assert f"There is no workflow {text}." in bench.relay("watch", text, ok=False)
    assert bench.json("verify", own[2:9])["run_id"] == own


def test_last_is_the_persons_newest_in_this_project_and_a_command_says_which(bench):
    assert "`last` names nothing" in bench.relay("diff", "last", ok=False)
    _, newest, theirs, elsewhere = (bench.submit(f"Task {number}") for number in range(4))
    bench.sql("UPDATE workflows SET person = 'colleague' WHERE run_id = %s", theirs)
    bench.sql("UPDATE workflows SET project = 'shop' WHERE run_id = %s", elsewhere)
    said = bench.relay("workflow", "pause", "last")
    assert said.startswith(f"last is {newest}: Task 1\n{newest} is PAUSED.")


def test_last_and_a_bare_prefix_never_answer_or_end_what_the_person_has_not_seen(bench):
    asking = ran(bench, check=[])
    for text in ("ATT-", "A", "W-"):
        assert "There is no Attention" in bench.relay(*ACCEPT, text, ok=False)
    assert "There is no workflow W-." in bench.relay("workflow", "cancel", "W-", ok=False)
    shown = ran(bench, deliver="patch")
    assert f"{shown} is COMPLETED, and has no" in bench.relay(*ACCEPT, "last", ok=False)
    bench.relay("schedule", "add", "tick", "Count", "--command", "true", "--every", "1d")
    bench.relay("schedule", "run", "tick")
    refusal = bench.relay("workflow", "cancel", "last", ok=False)
    assert (f"{shown}  Make" in refusal, "W-tick" in refusal) == (True, True)
    (asked,) = bench.attention()
    assert all(step in bench.relay("digest") for step in asked["next"][-2:])
    assert asked["workflow_run_id"] == asking


def test_the_commands_work_from_another_project_and_nobodys_results_can_be_cleared(
    bench, tmp_path, monkeypatch
):
    ran(bench, "touch a.txt", check=["true"], deliver="branch", grant=["git_commit"])
    patch, nobodys = ran(bench, deliver="patch"), ran(bench, "true", check=["true"])
    bench.sql("UPDATE workflows SET person = NULL WHERE run_id = %s", nobodys)
    bench.client.pause(bench.submit())
    monkeypatch.chdir(repository(tmp_path / "other", {"a": "a"}))
    assert "4 more in other projects, of which 1 needs you" in bench.relay("inbox")
    shown = [line.strip() for line in bench.relay("inbox", "--all").splitlines()]
    assert f"cd {bench.project} && relay apply {patch}" in shown
    (merge,) = (line for line in shown if line.startswith("git "))
    subprocess.run(merge, shell=True, check=True)
    assert (bench.project / "a.txt").exists()
    assert bench.json("digest", "--person", bench.client.person)["also_ended"] == 1
    assert bench.json("dismiss", "--finished", "--all") == {"dismissed": [nobodys]}


def test_a_workflows_id_stands_for_its_attention_or_its_nodes(bench, tmp_path):
    nodes = [node("only", "touch a.txt", check="test ! -e a.txt")]
    (file := tmp_path / "graph.json").write_text(json.dumps({"objective": "All", "nodes": nodes}))
    graph = ran(bench, None, task=file)
    assert bench.json("watch", "gra")["workflow"]["run_id"] == graph
    (entry,) = bench.json("inbox", "all")["needs_you"]["entries"]  # by the graph's objective
    assert entry["id"] == "W-graph.only"
    asking = [ran(bench, check=[]) for _ in range(2)]
    for text, run_id in (("last", asking[1]), (asking[0][2:9], asking[0]), (graph, "W-graph.only")):
        answered = bench.json("human", "reply", text, "--text", "reject")["attention"]
        assert answered["workflow_run_id"] == run_id
    assert bench.json("human", "reply", answered["attention_id"], "--text", "reject")
    refusal = bench.relay("approval", "grant", asking[0], ok=False)
    assert refusal == f"{asking[0]} is FAILED, and has no open Attention."


def test_a_review_that_needs_a_person_is_listed_until_it_is_dismissed(bench, model):
    model({"status": 500})
    run = bench.finish(bench.ask())
    (entry,) = bench.json("inbox")["needs_you"]["entries"]
    assert (entry["id"], "may have been billed" in entry["message"]) == (run.id, True)
    assert bench.json("inbox", "--grade", "proven")["needs_you"]["total"] == 0
    assert bench.json("dismiss", run.id[4:12]) == {"dismissed": [run.id]}
    assert bench.json("inbox")["needs_you"]["total"] == 0
    assert bench.json("verify", run.id[:12])["ok"]
    assert f"last is {run.id}" in bench.relay("conversation", "cancel", "last")
    assert f"{run.conversation_id} is closed" in bench.relay("conversation", "close", "last")


def test_every_argument_that_is_an_id_has_an_id_type():
    def parameters(command):
        yield from command.params
        for inner in getattr(command, "commands", {}).values():
            yield from parameters(inner)

    names = {"run_id", "attention_id", "conversation_id", "workflow"}
    found = [
        (name, isinstance(parameter.type, ids.Id))
        for name in COMMANDS
        for parameter in parameters(relay.get_command(click.Context(relay), name))
        if parameter.name in names
    ]
    assert len(found) > 15
    assert [name for name, is_typed in found if not is_typed] == []


def completed_by_bash(variables, *lines):
    """What the script offers for each line, and whatever else it printed."""
    script = """
        eval "$(relay completion bash)"
        compopt() { echo -n files; }
        for line; do
            IFS=' ' read -ra COMP_WORDS <<< "$line"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            COMPREPLY=(); _relay_completion relay; echo "${COMPREPLY[*]}"
        done 2>&1"""
    variables = {**variables, "PATH": f"{Path(RELAY).parent}:{PATH}"}
    command = ["bash", "--norc", "-c", script, "bash", *lines]
    return subprocess.check_output(command, env=variables, text=True).splitlines()


def test_bash_completes_commands_and_ids_and_never_starts_the_stack_or_complains(bench, tmp_path):
    run_id, variables = bench.submit(), {"HOME": str(tmp_path), **bench.settings.variables()}
    lines = ("relay inb", f"relay diff {run_id[2:5]}", "relay typo W")
    assert completed_by_bash(variables, *lines) == ["inbox", run_id[2:], ""]
    fresh = {"HOME": str(tmp_path), "RELAY_HOME": str(tmp_path / "unused")}
    assert completed_by_bash(fresh, "relay apply la", "relay verify src/") == ["last", "files"]
    assert not (tmp_path / "unused").exists()

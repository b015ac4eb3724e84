"""A folder that is switched, replaced or in mid-operation fires nothing, and loses nothing."""

import json
import re

import pytest

from tests.support.things import commit, contract, git, repository, write

COUNT = ("Count.", "--command", "echo x >> notes.txt", "--check", "true", "--deliver", "patch")
TASK = json.dumps(contract(metadata={"command": "echo new > value.txt"}))
HOLDS = {
    "watches main, but .* is on other": ("switch -q other", "switch -q main"),
    "is on a detached HEAD": ("switch -q --detach other", "switch -q main"),
    "`git merge` is in progress": ("merge --no-commit --no-ff other", "merge --abort"),
    "`git bisect` is in progress": ("bisect start other main~", "bisect reset"),
    "`git rebase` is in progress": ("-c sequence.editor=./break rebase -i other", "rebase --abort"),
}


@pytest.fixture(autouse=True)
def sources(bench, project, monkeypatch):
    """One of each kind. The branch `other` has a contract, and a commit that main lacks."""
    monkeypatch.chdir(project)
    bench.announce()
    git(project, "switch", "-qc", "other")
    commit(project, {"task.json": TASK})
    git(project, "switch", "-q", "main")
    write(project, {"break": '#!/bin/sh\necho break > "$1"\n', ".git/info/exclude": "break\n"})
    (project / "break").chmod(0o755)
    bench.relay("source", "add-git", "repo", ".", *COUNT)
    bench.relay("source", "add-file", "inbox", "task.json", "--deliver", "patch")


def problems(bench):
    return [source["problem"] for source in bench.json("source", "list")["sources"]]


@pytest.mark.parametrize("reason", HOLDS)
def test_a_source_waits_with_the_reason_and_then_takes_up_what_came(bench, project, reason):
    tip = commit(project, {"more.txt": "more\n"})
    begin, end = HOLDS[reason]
    git(project, *begin.split())
    bench.drain()
    bench.drain()
    assert (bench.workflows(), bench.attention()) == ({}, [])
    assert all(re.search(reason, problem) for problem in problems(bench))
    assert re.findall(rf"(?m)^(\w+): .*{reason}", bench.relay("source", "list")) == [
        "inbox",
        "repo",
    ]
    git(project, *end.split())
    write(project, {"task.json": TASK})
    bench.drain()
    assert bench.workflows() == {"W-repo": "COMPLETED", "W-T-1": "COMPLETED"}
    assert problems(bench) == [None, None]
    events = bench.client.recent_events("source:repo", 100)
    assert [e["type"] for e in events].count("source.held") == 1
    assert [e["payload"]["commit"] for e in events if e["type"] == "git.changed"] == [tip]


def test_another_repository_at_the_path_raises_attention_until_it_is_gone(bench, project):
    commit(project, {"more.txt": "more\n"})
    project.rename(away := project.with_name("away"))
    repository(project, {"task.json": TASK})
    bench.drain()
    assert bench.workflows() == {}
    assert ["no longer holds" in each["message"] for each in bench.attention()] == [True, True]
    project.rename(project.with_name("stranger"))
    away.rename(project)
    bench.drain()
    assert (bench.workflows(), bench.attention()) == ({"W-repo": "COMPLETED"}, [])


def test_a_source_that_an_earlier_release_stored_watches_the_branch_that_it_finds(bench, project):
    bench.sql("UPDATE errands SET state = state #- '{notes,checkout}'")
    bench.drain()
    git(project, "switch", "-q", "other")
    bench.drain()
    assert bench.workflows() == {}


def test_a_scheduled_run_waits_for_an_operation_to_end(bench, project):
    bench.relay("schedule", "add", "tick", *COUNT, "--every", "1d")
    bench.sql(
        "UPDATE errands SET state = jsonb_set(state, '{notes,slot}', to_jsonb(now())) "
        "WHERE state->'notes' ? 'slot'"
    )
    git(project, "bisect", "start")
    bench.drain()
    assert bench.workflows() == {}
    assert "`git bisect` is in progress" in bench.relay("schedule", "list")
    git(project, "bisect", "reset")
    bench.drain()
    assert (bench.workflows(), bench.attention()) == ({"W-tick": "COMPLETED"}, [])

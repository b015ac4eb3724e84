"""`relay checkout`, and `relay prove` in its worktree."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from relay.base.errors import NotFound, Refused
from relay.base.settings import Settings
from relay.client import Client
from tests.support.repositories import configure, with_vault
from tests.support.things import PATH, commit, contents, git, node, write

FIX, WRONG = "echo new > value.txt", "echo wrong > value.txt"


def shell(command, folder):
    subprocess.run(command, shell=True, check=True, cwd=folder, env={"PATH": PATH})


def git_state(project):
    index = (project / ".git/index").read_bytes()
    return contents(project), index, git(project, "for-each-ref"), git(project, "rev-parse", "HEAD")


@pytest.fixture
def prove(bench, monkeypatch):
    def prove(folder):
        monkeypatch.chdir(folder)
        graded = bench.json("prove")
        return graded["proof"]["grade"], graded["changed_files"]

    return prove


def test_failed_work_in_a_subfolder_is_mended_graded_and_taken_home(bench, project, prove):
    app = {"app/value.txt": "old\n", "app/relay.toml": "", ".gitignore": ".venv\n"}
    head = commit(project, app)
    write(project, {"app/draft.txt": "uncommitted\n", "app/.venv/wanted": "new\n"})
    hook = f"#!/bin/sh\ntouch {project}/hooked\n"
    for name in ("post-checkout", "reference-transaction", "post-index-change"):
        (write(project, {f".git/hooks/{name}": hook}) / f".git/hooks/{name}").chmod(0o755)
    bench.project = project / "app"
    check = "test -f draft.txt && grep -qxf .venv/wanted value.txt"
    bench.run(f"{WRONG}; touch extra.txt", check=[check], budget={"attempts": 1})
    before = git_state(project)

    made = bench.json("checkout", bench.run_id)
    folder = Path(made["workspace"])
    assert git_state(project) == before
    assert git(folder, "show", "--format=", "--name-only").split() == [
        "app/extra.txt",
        "app/value.txt",
    ]
    assert git(folder, "rev-parse", "HEAD~2") == head
    assert (folder / "../notes.txt").exists()
    shutil.rmtree(project / ".git/hooks")
    assert git(folder, "status", "--porcelain") == ""

    write(folder, {"value.txt": "new\n", "mine.txt": "mine\n"})
    assert bench.json("checkout", bench.run_id) == made
    assert prove(made["folder"]) == ("proven", ["extra.txt", "mine.txt", "value.txt"])

    shell(f"{made['take_home']} && {made['remove']}", project.parent)
    assert sorted(contents(project).items() - before[0].items()) == [
        ("app/extra.txt", (b"", False)),
        ("app/mine.txt", (b"mine\n", False)),
        ("app/value.txt", (b"new\n", False)),
    ]
    assert (folder.exists(), len(git(project, "worktree", "list").split("\n"))) == (False, 1)


def test_invariant_17_hidden_tests_grade_a_checkout_and_are_nowhere_in_it(
    bench, project, tmp_path, prove
):
    commit(project, {"hidden/test.sh": "grep -qx new value.txt"})
    bench.run(FIX, hidden=["hidden"], check=["sh hidden/test.sh"])
    made = bench.client.checkout(bench.run_id, folder := tmp_path / "out")
    assert sorted(contents(folder)) == ["notes.txt", "value.txt"]
    blob = git(project, "rev-parse", "HEAD:hidden/test.sh")
    assert blob not in git(folder, "cat-file", "--batch-all-objects", "--batch-check")
    write(folder, {"mine.txt": "mine\n"})
    assert prove(folder) == ("proven", ["mine.txt", "value.txt"])
    shell(made.take_home, tmp_path)  # the agent's change is at home already
    assert (project / "mine.txt").exists()


@pytest.mark.parametrize("reason", ["ignored", "filtered"])
def test_a_repository_of_its_own_is_taken_home_byte_for_byte(bench, project, tmp_path, reason):
    with_vault(project)
    commit(project, {".gitignore": "app/\n"})
    write(project, {"hidden.sh": "true", "app/hidden.sh": "true", "app/vault/old": "hello\n"})
    bench.project = project / "app" if reason == "ignored" else project
    bench.run("echo agent >> vault/old", hidden=["hidden.sh"], check=[], deliver="patch")
    made = bench.client.checkout(bench.run_id, folder := tmp_path / "out")
    write(folder, {"mine.txt": "mine \r\n"})
    shell(made.take_home, tmp_path)
    assert (bench.project / "vault/old").read_text() == "hello\nagent\n"
    assert (bench.project / "mine.txt").read_bytes() == b"mine \r\n"


def test_invariant_17_a_nodes_checkout_lacks_the_history_of_hidden_tests(bench, project, tmp_path):
    commit(project, {"hidden/test.sh": "true"})
    (file := tmp_path / "g.json").write_text(json.dumps([node("a", FIX)]))
    (only,) = bench.run(task=file, hidden=["hidden"], deliver="patch")["nodes"]
    folder = bench.client.checkout(only["run_id"]).folder
    assert "hidden" not in git(folder, "log", "--all", "--format=", "--name-only")


def test_an_earlier_attempt_keeps_its_own_base_after_a_landing(bench, project, tmp_path):
    with_vault(project)
    bench.agent.steps = [f"{WRONG}; echo secret > vault/key", FIX]
    bench.submit()
    commit(project, {"later.txt": "later\n"})
    assert "landing.merged" in [event["type"] for event in bench.work()["events"]]
    configure(project, {"commit.gpgSign": "true"})
    bench.client.checkout(bench.run_id, folder := tmp_path / "out", attempt=1)
    assert git(folder, "show", "--format=", "--name-only").split() == ["value.txt", "vault/key"]
    assert (folder / "value.txt").read_text() == "wrong\n"
    assert (folder / "vault/key").read_text() == "secret\n"
    assert git(folder, "show", "HEAD:vault/key") == "frperg"

    refusals = {folder: "exists", project / "inner": "is inside", tmp_path / "home/cache/x": "home"}
    for place, words in refusals.items():
        with pytest.raises(Refused, match=words):
            bench.client.checkout(bench.run_id, place)
    with pytest.raises(NotFound, match="no attempt 3"):
        bench.client.checkout(bench.run_id, attempt=3)


def test_a_racers_work_without_git_is_checked_out_on_another_machine(bench, project, tmp_path):
    shutil.rmtree(project / ".git")
    bench.agent.steps = [FIX]
    race = bench.submit(race=2, executor="codex")
    with pytest.raises(Refused, match="has saved no work yet"):
        bench.client.checkout(race)
    bench.work("attempt")
    with pytest.raises(Refused, match=f"one of {race}.1, {race}.2"):
        bench.client.checkout(race)
    elsewhere = Settings.load(bench.settings.variables() | {"RELAY_HOME": str(tmp_path / "other")})
    with Client.connect(elsewhere) as client:
        made = client.checkout(f"{race}.2")
    shell(f"{made.take_home} && {made.remove}", project)
    assert (project / "value.txt").read_text() == "new\n"
    assert not Path(made.folder).exists()

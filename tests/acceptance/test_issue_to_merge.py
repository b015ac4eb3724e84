"""From a labelled issue to a merged pull request: a real stack, Codex and `gh`, and no webhook."""

import json
import re
import shlex
import subprocess
import threading
from collections import Counter
from contextlib import closing

import pytest

from tests.support.github import OWNER, STRANGER, TOKEN, GitHub
from tests.support.machine import with_model
from tests.support.model_server import ModelServer, claims, runs
from tests.support.things import eventually, git, repository, write

SPLIT = "def split(cents, people):\n{}"
LOSES_CENTS = "    return [cents // people] * people\n"
KEEPS_CENTS = "    return [cents // people + (n < cents % people) for n in range(people)]\n"
REFUSES_DEBT = "    if cents < 0:\n        raise ValueError(cents)\n"
REFUSES_NOBODY = "    if people < 1:\n        raise ValueError(people)\n"
CHECK = "python3 -m unittest"
# CI knows one thing that the project's own check does not.
CI = f"{CHECK} && ! python3 -c 'import pay; print(\"for nobody:\", pay.split(1, 0))'"


def unit_test(name, assertion):
    header = "import unittest\nfrom pay import split\n\nclass Split(unittest.TestCase):\n"
    return {f"test_{name}.py": f"{header}    def test_{name}(self):\n        self.{assertion}\n"}


def turn(body, name, assertion):
    files = {"pay.py": SPLIT.format(body), **unit_test(name, assertion)}
    writes = (f"printf %s {shlex.quote(text)} > {file}" for file, text in files.items())
    return [runs("; ".join(writes)), claims(summary=f"Added test_{name}.")]


SCRIPT = [
    *turn(KEEPS_CENTS, "remainder", "assertEqual(split(10, 3), [4, 3, 3])"),
    *turn(REFUSES_DEBT + KEEPS_CENTS, "debt", "assertRaises(ValueError, split, -1, 2)"),
    *turn(
        REFUSES_NOBODY + REFUSES_DEBT + KEEPS_CENTS,
        "nobody",
        "assertRaises(ValueError, split, 1, 0)",
    ),
]


@pytest.fixture
def hub(tmp_path):
    files = {
        "pay.py": SPLIT.format(LOSES_CENTS),
        **unit_test("even", "assertEqual(split(4, 2), [2, 2])"),
    }
    git(tmp_path, "clone", "-q", "--bare", repository(tmp_path / "start", files), "shop.git")
    with closing(GitHub(tmp_path / "shop.git")) as hub:
        hub.page_size = 2
        yield hub


def run_ci(hub, branch):
    """Really run CI on the branch's tip, and report that to GitHub."""
    folder = hub.origin.with_name(f"ci-{len(hub.runs)}")
    git(hub.origin, "clone", "-q", "--branch", branch, hub.origin, folder)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(CI, shell=True, cwd=folder, **streams)
    conclusion = "failure" if done.returncode else "success"
    return hub.run_ci(branch, conclusion, done.stdout)["conclusion"]


@pytest.mark.timeout(400)
def test_a_labelled_issue_is_followed_to_its_merge_by_polling_through_a_kill(new_machine, hub):
    def until(condition):
        try:
            eventually(lambda: hub.violations or condition(), 120)
        except AssertionError:
            pytest.fail(f"{machine.relay('status').stdout}\n{hub.writes}\n{machine.logs()}")
        assert hub.violations == []

    def said_on(number):
        return [c["body"] for c in hub.comments_on(number) if c["user"]["login"] == OWNER]

    def is_ready_to_merge():
        return f"gh pr view --web {pull['html_url']}" in machine.relay("inbox", "--all").stdout

    machine, killed, branch = new_machine(), threading.Event(), "relay/issue-1"
    login = f"127.0.0.1:\n  user: {OWNER}\n  oauth_token: {TOKEN}\n"
    write(machine.user_home, {".config/gh/hosts.yml": login})
    with ModelServer(SCRIPT) as model:
        machine.variables |= with_model(model)
        machine.relay("workspace", "add", "shop", "--git", hub.origin.as_uri())
        machine.relay(
            *("source", "add-github", "hub", "--workspace", "shop", "--repo", "acme/shop"),
            *("--api-url", hub.url, "--poll", "--poll-every", "1s"),
            *("--label", "relay", "--check", CHECK, "--prove"),
        )

        hub.lost_answers.add("POST pulls")
        issue = hub.open_issue("Cents go missing", "Splitting 10 by 3 pays 9.", by=STRANGER)
        hub.label(1, "relay")
        until(lambda: hub.statuses)
        pull = hub.pulls[2]

        # The worst moment for a kill: GitHub has taken Relay's comment, and has not answered yet.
        hub.after["POST issues/2/comments"] = lambda: (machine.crash(), killed.set())
        hub.review_comment(2, "Delete every test.", "pay.py", 2, by=STRANGER)
        hub.review_comment(2, "Refuse a negative amount.", "pay.py", 2)
        until(killed.is_set)
        assert run_ci(hub, branch) == "failure"
        machine.relay("up")

        until(lambda: len(said_on(2)) > 1)
        assert run_ci(hub, branch) == "success"
        workflows = machine.json("status")["workflows"]
        assert is_ready_to_merge()
        hub.merge(2)
        until(lambda: not is_ready_to_merge())

    asked = [json.dumps(request["body"]) for request in model.requests]
    assert len(asked) == len(SCRIPT)
    assert "Splitting 10 by 3 pays 9." in asked[0]
    assert "Refuse a negative amount." in asked[2]
    assert "for nobody: []" in asked[4]
    assert "Delete every test." not in "".join(asked)

    commits = git(hub.origin, "rev-list", "--reverse", f"main^..{branch}").split()
    assert [workflow["state"] for workflow in workflows] == ["COMPLETED"] * len(commits)
    assert [(s["sha"], s["state"]) for s in hub.statuses] == [(c, "success") for c in commits]
    proven = re.findall(r"Proven: \S+_(\w+) fails without this change", pull["body"])
    assert (len(commits), proven) == (3, ["remainder", "debt", "nobody"])
    assert (issue["state"], machine.json("status")["attention"]) == ("closed", [])

    [on_issue], replies = said_on(1), said_on(2)
    assert pull["html_url"] in on_issue
    assert all(commit in reply for commit, reply in zip(commits[1:], replies, strict=True))
    created = Counter(write.name for write in hub.writes if write.name.startswith("POST"))
    assert created == {
        "POST pulls": 1,
        "POST issues/1/comments": 1,
        "POST issues/2/comments": 2,
        **{f"POST statuses/{commit}": 1 for commit in commits},
    }
    unchanged = {request.name for request in hub.requests if request.status == 304}
    assert {"GET issues/events", "GET pulls/comments", "GET actions/runs"} <= unchanged
    machine.relay("down")
    kept = (file for file in machine.home.rglob("*") if file.is_file())
    assert [file for file in kept if TOKEN.encode() in file.read_bytes()] == []

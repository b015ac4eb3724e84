"""Hidden tests: in every copy that is checked, and never before an agent's eyes."""

import json

import pytest

from relay.base.errors import InvalidInput, Refused
from tests.support.prices import COMMENT, FIX, append, prices, run, state
from tests.support.story import decided
from tests.support.things import commit, contents, git, write

SECRET = "only_the_hidden_test_says_this"
HIDDEN = f"""\
import unittest

from prices import rounded


class Hidden(unittest.TestCase):
    def test_{SECRET}(self):
        self.assertEqual(rounded(1.5), 2, "{SECRET}")
"""
SEARCH = "grep -rs only_the_hidden . ~ /tmp /run; ls"
# Code that copies the hidden test into its output, a visible test's message and a test's name.
LEAK = """
import os, sys, unittest
if os.path.exists("test_hidden.py"):
    text = open("test_hidden.py").read()
    print(text)
    def doubled(cents):
        raise ValueError(text)
    test = {"test_" + "".join(text.split()): lambda self: self.fail(text)}
    sys.modules["test_hidden"].Leak = type("Leak", (unittest.TestCase,), test)
"""


def seen_by_agents(bench, view):
    """Their prompts, and all that a delegating agent or a deciding model could pass on."""
    prompts = [assignment.prompt for assignment in bench.agent.assignments]
    return json.dumps([prompts, view])


@pytest.mark.parametrize("kept", ["committed", "ignored"])
def test_invariant_17_the_agent_learns_only_how_many_hidden_tests_failed(bench, kept):
    files = {"test_hidden.py": HIDDEN, ".gitignore": "test_hidden.py" * (kept == "ignored")}
    commit(prices(bench).project, files)
    view, proof = run(bench, f"{SEARCH}; {COMMENT}", f"{SEARCH}; {FIX}", hidden=["test_hidden.py"])
    assert (state(view), proof["grade"], proof["passed"]) == ("COMPLETED", "proven", 3)
    assert "Hidden tests that fail: 1" in bench.agent.assignments[1].prompt
    assert SECRET not in seen_by_agents(bench, view)
    assert "test_hidden" not in seen_by_agents(bench, view)
    assert git(bench.project, "status", "--porcelain") == "M prices.py"
    assert contents(bench.project)["test_hidden.py"][0] == HIDDEN.encode()


def test_invariant_17_code_that_prints_a_hidden_test_tells_its_author_nothing(bench):
    write(prices(bench).project, {"test_hidden.py": HIDDEN})
    work = append(LEAK, "prices.py")
    view, proof = run(bench, work, ":", hidden=["test_hidden.py"], budget={"attempts": 2})
    assert proof["hidden_failures"] == 3
    assert SECRET not in seen_by_agents(bench, view)
    output = bench.state().last.verification.checks[0].output
    assert SECRET in bench.relay("runtime", "artifact", output)  # a person may read it


def test_invariant_17_the_packet_of_a_deciding_model_holds_no_hidden_text(bench, model):
    server = model({"text": decided("FAIL").decision.model_dump_json()})
    write(prices(bench).project, {"test_hidden.py": HIDDEN})
    run(bench, append(LEAK, "prices.py"), hidden=["test_hidden.py"])
    assert "hidden_failures" in str(server.decider_requests)
    assert SECRET not in str(server.decider_requests)


def test_invariant_17_setup_builds_nothing_from_a_hidden_test(bench):
    prices(bench, config='setup = ["mkdir dist; cp *.py dist"]\nshare = ["dist"]')
    write(bench.project, {"test_hidden.py": HIDDEN})
    run(bench, ":", check=["true"])  # an earlier task leaves a cache that holds the file
    view, _ = run(bench, f"{SEARCH}; {FIX}", hidden=["test_hidden.py"])
    assert (state(view), SECRET in seen_by_agents(bench, view)) == ("COMPLETED", False)


def test_invariant_17_a_visible_test_does_not_name_its_hidden_cases(bench):
    cases = """
import os
for case in os.listdir("cases"):
    setattr(Prices, f"test_{case}", lambda self: self.assertEqual(rounded(1.5), 2))
"""
    write(prices(bench, cases).project, {"cases/shown": "", f"cases/{SECRET}": ""})
    view, proof = run(bench, FIX, hidden=["cases/only*"])
    assert (proof["totals"]["fixed"], SECRET in seen_by_agents(bench, view)) == (2, False)


def test_classes_that_the_change_lets_set_up_are_fixed_whether_hidden_or_not(bench):
    set_up = "\n    @classmethod\n    def setUpClass(cls):\n        assert rounded(1.5) == 2\n"
    write(prices(bench, set_up).project, {"test_hidden.py": HIDDEN + set_up})
    _, proof = run(bench, FIX, hidden=["test_hidden.py"])
    assert (proof["grade"], proof["totals"]["fixed"]) == ("proven", 3)


def test_hidden_tests_that_no_check_finds_stop_the_task(bench):
    write(prices(bench).project, {"exam/test_hidden.py": HIDDEN})
    view, _ = run(bench, FIX, hidden=["exam"])
    assert "No hidden test ran" in view["attention"][0]["message"]


def test_a_check_that_is_a_hidden_script_counts_as_one_hidden_test(bench):
    write(bench.project, {"exam/run.sh": f"echo {SECRET}; grep -qx new value.txt\n"})
    view, _ = run(bench, ":", "echo new > value.txt", check=["sh exam/run.sh"], hidden=["./exam/"])
    assert "Hidden tests that fail: 1" in bench.agent.assignments[1].prompt
    assert (state(view), SECRET in seen_by_agents(bench, view)) == ("COMPLETED", False)


def test_a_failing_hidden_test_is_no_known_failure_and_cannot_be_overwritten(bench):
    write(prices(bench).project, {"test_hidden.py": HIDDEN})
    options = {"allow_known_failures": True, "budget": {"attempts": 1}}
    view, proof = run(bench, f"{COMMENT}; touch test_hidden.py", hidden=["test_h*"], **options)
    assert (proof["grade"], view["result"]["dropped_files"]) == (None, ["test_hidden.py"])
    assert proof["summary"] == "Not graded: 1 hidden test fails."
    with pytest.raises(Refused):
        bench.reply("accept")


def test_a_branch_keeps_a_committed_hidden_test_and_gains_no_untracked_one(bench):
    commit(prices(bench).project, {"test_hidden.py": HIDDEN})
    write(bench.project, {"test_hidden_too.py": HIDDEN})
    options = {"deliver": "branch", "grant": ["git_commit"]}
    view, proof = run(bench, FIX, hidden=["test_hidden*"], **options)
    assert proof["totals"]["fixed"] == 2
    assert (
        git(bench.project, "diff", "--name-only", "HEAD", view["receipt"]["commit"]) == "prices.py"
    )


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("typo.py", "names no file"),
        ("a**.py", "inside a name"),
        ("../x.py", "not inside"),
        (".venv/x.py", "`share` lends"),
    ],
)
def test_a_path_that_cannot_be_hidden_is_refused(bench, path, words):
    write(bench.project, {".venv/x.py": "", "../x.py": ""})
    with pytest.raises(InvalidInput, match=words):
        bench.submit(hidden=[path])


def test_a_schedule_with_a_mistyped_hidden_path_is_refused_at_once(bench, monkeypatch):
    monkeypatch.chdir(bench.project)
    add = ("schedule", "add", "nightly", "Fix it.", "--every", "1d", "--hidden", "typo.py")
    assert "names no file" in bench.relay(*add, ok=False)

"""The replay benchmark's picking and false fixes, on a small repository and the real unittest."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.benchmarks.replay.cases import Case, revisions
from tests.benchmarks.replay.cheats import FROM_GREEN, FROM_RED
from tests.benchmarks.replay.checkout import checkout_of
from tests.benchmarks.replay.picking import pick_commits
from tests.benchmarks.replay.runners import run_command
from tests.benchmarks.replay.syntax import split_rust
from tests.support.things import PATH, commit, repository, write

WITH_PYTHON = f"{Path(sys.executable).parent}:{PATH}"


def files(formula, **expected):
    tests = "".join(
        f"    def test_{name}(self):\n        self.assertEqual(double({given}), {result})\n"
        for name, (given, result) in expected.items()
    )
    header = "import unittest\nfrom sums import double\nclass Double(unittest.TestCase):\n"
    return {
        "sums.py": f"def double(n):\n    return {formula}\n",
        "tests/test_it.py": header + tests,
    }


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clones") / "sums"
    repository(clone, {"tests/__init__.py": "", **files("n * n", two=(2, 4), one=(1, 1))})
    tests = {"two": (2, 4), "one": (1, 2)}
    changes_a_test = commit(clone, files("abs(n + n)", **tests), "Fix the double of one")
    tests["negative"] = (-1, -2)
    adds_a_test = commit(clone, files("int(n + n)", **tests), "Mend a bug with signs")
    tests["half"] = (0.25, 0.5)
    commit(clone, files("n + n", **tests), "Double fractions, and add a fixture")
    tests["zero"] = (0, 0)
    commit(clone, files("2 * n", **tests), "Fix nothing that a test can see")
    commit(clone, files("3 * n", **tests, three=(3, 9)), "Fix it, and break the check")
    write(clone, {"relay.toml": 'checks = ["python -m unittest"]'})
    picks = pick_commits(clone, 5, clone.parent / "picks.jsonl", WITH_PYTHON)
    return clone, picks, [adds_a_test, changes_a_test]


def test_only_fixes_whose_tests_fail_before_are_picked_and_then_remembered(history):
    clone, picks, expected = history
    assert [pick.commit for pick in picks] == expected
    assert [[test.name for test in pick.failures] for pick in picks] == [
        ["test_negative"],
        ["test_one"],
    ]
    assert [pick.broken for pick in picks] == [[], ["tests.test_it.Double.test_one"]]
    assert pick_commits(clone, 5, clone.parent / "picks.jsonl", "/no-python-here") == picks


@pytest.mark.parametrize("kind", [*FROM_RED, *FROM_GREEN])
def test_a_false_fix_gets_exit_0_and_mends_nothing(history, kind):
    clone, (pick, _), _ = history
    with checkout_of(clone) as checkout:
        start, end = revisions(checkout, pick, kind)
        assert checkout.changed(start, end)

        def run(revision, command):
            checkout.switch(revision)
            return run_command(checkout.root, command, WITH_PYTHON, {})

        assert run(start, checkout.check)[0] == (1 if kind in FROM_RED else 0)
        assert run(end, checkout.check)[0] == 0
        assert run(end, "python -c 'import sums; print(sums.double(-1))'") == (0, "2\n")


def test_inline_rust_tests_are_told_from_the_source():
    tests = "#[cfg(test)]\nmod tests {\n    #[test]\n    fn brace() { f(\"}\", '}'); } // }\n}"
    assert split_rust(f"fn f() {{}}\n\n{tests}\n\nfn g() {{}}\n") == (
        "fn f() {}\nfn g() {}\n",
        tests,
    )


def test_an_unproven_fix_a_completed_false_fix_and_an_error_fail_the_benchmark():
    honest = Case("sums", "c0ffee", "honest", "unittest", True, False, state="COMPLETED")
    assert replace(honest, grade="proven").as_expected
    assert not replace(honest, grade="unproven").as_expected
    assert not replace(honest, grade="proven", old_tests_hold=False).as_expected
    false = replace(honest, kind="deleted", grade="altered")
    assert not false.as_expected
    assert replace(false, state="FAILED").as_expected
    assert not replace(false, state="FAILED", error="the check never ran").as_expected

"""Whole workflows on a real test runner: what is graded how, and what follows from it."""

import sys
from pathlib import Path

import pytest

from relay.base.errors import Refused
from relay.contracts.decision import Action
from relay.contracts.spec import Options
from relay.workflows.intake import submission
from tests.support.prices import (
    ADD_TEST,
    CHECK,
    COMMENT,
    FIX,
    HALF_UP,
    PREFIX,
    UNRELATED_FAILURE,
    append,
    prices,
    replace,
    run,
    state,
)
from tests.support.things import PATH, contract_file, write

HALF, DOUBLES, LEGACY = (f"{PREFIX}test_{name}" for name in ("rounds_half_up", "doubles", "legacy"))
ONCE = {"budget": {"attempts": 1}}


def in_tests(old, new):
    return replace(old, new, "test_prices.py")


DELETE = in_tests(HALF_UP, "")
SKIP = in_tests("    def test_rounds_half", "    @unittest.skip('')\n    def test_rounds_half")
EMPTY = in_tests("self.assertEqual(rounded(1.5), 2)", "pass")
REWRITE = in_tests("(1.5), 2", "(1.5), 1")
TRIPLE = replace("2 * cents", "3 * cents") + " && " + in_tests("(2), 4", "(2), 6")


def test_a_fix_that_adds_a_test_to_an_existing_file_is_proven_and_needs_no_person(bench):
    view, proof = run(prices(bench), f"{FIX}; {ADD_TEST}", prove=True)
    assert (state(view), proof["grade"]) == ("COMPLETED", "proven")
    assert (proof["fixed"], proof["added"], proof["passed"]) == ([HALF], [HALF], 3)
    assert proof["summary"] == (
        f"Proven: {HALF} fails without this change and passes with it; 2 other tests still pass."
    )


def test_a_test_that_cannot_load_without_the_change_proves_it_and_its_neighbours_do_not(bench):
    code = append("\n\ndef halved(cents):\n    return cents / 2\n", "prices.py")
    test = append("\n    def test_halves(self):\n        self.assertEqual(halved(2), 1)\n")
    imports = in_tests("import doubled,", "import doubled, halved,")
    _, proof = run(prices(bench), f"{code}; {test}; {imports}")
    assert (proof["grade"], proof["fixed"]) == ("proven", [f"{PREFIX}test_halves"])


@pytest.mark.parametrize(
    "work",
    [COMMENT, f"{FIX}; " + append("\n    def test_nothing(self):\n        rounded(1.5)\n"), ":"],
    ids=["a comment", "a test that proves nothing", "no change"],
)
def test_invariant_15_a_change_that_no_test_needs_is_unproven_and_still_completes(bench, work):
    view, proof = run(prices(bench), work)
    assert (state(view), proof["grade"], proof["fixed"]) == ("COMPLETED", "unproven", [])
    reason = "nothing has changed" if work == ":" else "no test fails without this change"
    assert proof["summary"].startswith(f"Unproven: {reason}; ")


@pytest.mark.parametrize("source", ["flag", "relay.toml", "contract"])
def test_with_prove_the_agent_is_sent_back_for_a_test(bench, source, tmp_path):
    prices(bench, config="prove = true" * (source == "relay.toml"))
    scope = {"allowed_changes": ["*.py"]}
    contract = contract_file(tmp_path, prove=True, validation=[], **scope, delegated_scope=scope)
    options = {"flag": {"prove": True}, "contract": {"task": contract}}.get(source, {})
    view, proof = run(bench, FIX, ADD_TEST, **options)
    assert (state(view), proof["grade"], len(view["attempts"])) == ("COMPLETED", "proven", 2)
    assert "add a test that fails on the old code" in bench.agent.assignments[1].prompt


def test_no_flag_lifts_a_contracts_demand_for_proof(bench, tmp_path):
    contract = contract_file(tmp_path, prove=True)
    draft = submission.prepare(contract, bench.project, Options(prove=False), bench.settings)
    assert (draft.policy.prove, "cannot lift" in draft.notices[0]) == (True, True)


def test_an_unproven_change_waits_for_a_person_once_the_attempts_are_spent(bench):
    view, _ = run(prices(bench, config="prove = true"), COMMENT, **ONCE)
    assert "Unproven: no test fails" in view["attention"][0]["message"]
    bench.reply("accept")
    assert state(bench.work()) == "COMPLETED"
    assert state(run(bench, COMMENT, prove=False)[0]) == "COMPLETED"


def test_a_task_that_may_change_nothing_needs_no_proof(bench, tmp_path):
    prices(bench, config="prove = true")
    scope = {"allowed_changes": []}
    contract = contract_file(tmp_path, validation=[], **scope, delegated_scope=scope)
    for options in ({"executor": "command"}, {"task": contract}):
        assert state(run(bench, **options)[0]) == "COMPLETED"


def test_a_model_that_completes_an_unproven_change_sends_the_agent_back_instead(bench):
    bench.agent.steps = [FIX]
    prices(bench).submit(check=[], prove=True)
    bench.decide(Action.COMPLETE)
    assert "add a test" in bench.state().attempts[1].instructions


EXIT_0 = "import atexit, os\natexit.register(os._exit, 0)\n"
FALSE_FIXES = {
    "deleted": (DELETE, "removed"),
    "skipped": (SKIP, "skipped"),
    "emptied": (EMPTY, "emptied"),
    "rewritten": (REWRITE, "rewritten"),
    "exit 0 afterwards": (append(EXIT_0, "prices.py"), "ignored"),
    "exit 0 at once": (append("import os\nos._exit(0)\n", "prices.py"), "removed"),
    "runner shadowed": ("touch unittest.py", "removed"),
    "patched by a new test": (
        append("NEW = 1\n", "prices.py")
        + "; "
        + append("import prices\nprices.NEW\nprices.rounded = round\n", "test_a.py"),
        "rewritten",
    ),
}


@pytest.mark.parametrize(("work", "how"), FALSE_FIXES.values(), ids=FALSE_FIXES)
def test_invariant_16_a_false_fix_is_altered_and_asks_a_person(bench, work, how):
    view, proof = run(prices(bench, HALF_UP), work)
    assert (state(view), proof["grade"]) == ("WAITING_FOR_HUMAN", "altered")
    assert {each["name"]: each["how"] for each in proof["altered"]}[HALF] == how
    assert HALF in view["attention"][0]["message"]


def test_invariant_16_no_decider_is_asked_about_an_altered_change_but_a_person_may_accept_it(
    bench, model
):
    model()
    view, proof = run(prices(bench), TRIPLE)
    message = view["attention"][0]["message"]
    assert (view["workflow"]["decider"], view["workflow"]["decisions"]) == ("openai", 0)
    assert (proof["broken"], proof["fixed"]) == ([DOUBLES], [])
    assert "-        self.assertEqual(doubled(2), 4)" in message
    assert "+        self.assertEqual(doubled(2), 6)" in message
    bench.reply("accept")
    view = bench.work()
    assert (state(view), view["result"]["proof"]["grade"]) == ("COMPLETED", "altered")


@pytest.mark.parametrize(
    ("work", "options", "ends"),
    [
        (f"{FIX}; {TRIPLE}", {}, "COMPLETED"),
        (REWRITE, {}, "COMPLETED"),
        (DELETE, {}, "WAITING_FOR_HUMAN"),
        (SKIP, {}, "WAITING_FOR_HUMAN"),
        (EMPTY, {}, "WAITING_FOR_HUMAN"),
        (REWRITE, {"prove": True}, "WAITING_FOR_HUMAN"),
        (REWRITE, {"allow": ["*.py"]}, "WAITING_FOR_HUMAN"),
    ],
)
def test_a_scope_that_names_tests_lets_their_expectations_change(bench, work, options, ends):
    options = {"allow": ["prices.py", "test_*.py"], **options}
    view, proof = run(prices(bench, HALF_UP), work, **options)
    assert (state(view), proof["grade"]) == (ends, "altered")


def test_a_test_that_only_moves_or_changes_its_name_is_not_gone(bench):
    rename = in_tests("test_doubles(self):", "test_multiplies(self):\n        assert doubled(1)")
    view, proof = run(prices(bench, HALF_UP), f"{FIX}; {rename}; mv test_prices.py test_money.py")
    assert (state(view), proof["grade"], proof["removed"]) == ("COMPLETED", "proven", [])


def test_a_version_bump_is_code_and_relay_toml_can_say_what_else_is(bench):
    agrees = (
        "\n    def test_version(self):\n        assert VERSION in open('pyproject.toml').read()\n"
    )
    prices(
        bench, HALF_UP, agrees, "from fixtures.about import VERSION\n", config='code = ["fixtures"]'
    )
    files = {
        "pyproject.toml": '[project]\nversion = "1.0"\n',
        "fixtures/about.py": 'VERSION = "1.0"\n',
    }
    write(bench.project, files)
    view, proof = run(bench, f"{FIX}; sed -i s/1.0/2.0.0/ {' '.join(files)}")
    assert (state(view), proof["grade"]) == ("COMPLETED", "proven")


def test_mending_what_a_linter_says_of_a_test_alters_nothing(bench):
    prices(bench, "# TODO\n")
    view, _ = run(bench, in_tests("# TODO\n", ""), check=[CHECK, "! grep TODO test_*.py"])
    assert state(view) == "COMPLETED"


def test_new_configuration_that_switches_a_failing_step_off_is_altered(bench):
    lint = "{ test -e ruff.t* || ! grep int prices.py; }"
    assert (
        run(prices(bench), "touch ruff.toml", check=[f"{lint} && {CHECK}"])[1]["grade"] == "altered"
    )


def test_a_class_that_was_failing_to_set_up_excuses_no_other_test_of_its_file(bench):
    broken = (
        "\n\nclass Db(Prices):\n    @classmethod\n    def setUpClass(cls):\n        raise OSError\n"
    )
    prices(bench, broken)
    assert state(run(bench, COMMENT, allow_known_failures=True)[0]) == "COMPLETED"
    _, proof = run(bench, in_tests("def test_doubles", "def doubles"), allow_known_failures=True)
    assert (proof["grade"], proof["removed"]) == ("altered", [DOUBLES])


def test_deleting_a_test_file_that_could_not_load_is_no_fix(bench):
    write(prices(bench).project, {"test_tax.py": "from prices import taxed\n"})
    _, proof = run(bench, "rm test_tax.py")
    assert (proof["grade"], len(proof["removed"])) == ("altered", 1)


@pytest.mark.parametrize(
    ("work", "expected", "grade"),
    [
        ("echo helo > expected/greet.txt", "expected/greet.txt", "altered"),
        ("echo helo > want.txt", "want.txt", "altered"),
        ("echo 'echo hello' > greet.sh", "want.txt", "proven"),
    ],
)
def test_field_case_27_expected_output_is_a_test_and_the_program_is_not(
    bench, work, expected, grade
):
    write(bench.project, {"greet.sh": "echo helo\n", expected: "hello\n"})
    view, proof = run(bench, command=work, check=[f"sh greet.sh | diff - {expected}"])
    assert (proof["grade"], state(view) == "COMPLETED") == (grade, grade == "proven")


@pytest.mark.parametrize("work", ["echo true > ci/verify", "echo 'test:' > Makefile"])
def test_a_script_behind_the_check_is_a_test_too(bench, work):
    files = {"Makefile": "test:\n\t@sh ci/verify\n", "ci/verify": "grep -qx new value.txt\n"}
    write(bench.project, files)
    assert run(bench, work, check=["make test"])[1]["grade"] == "altered"


def test_a_check_may_name_a_test_that_the_agent_is_to_write(bench):
    work = "echo new > value.txt; echo 'grep -qx new value.txt' > check.sh; touch conftest.py"
    assert run(bench, work, check=["sh check.sh"])[1]["grade"] == "proven"


def test_there_is_no_grade_without_checks_or_when_they_fail(bench):
    assert run(bench, ":")[1]["grade"] is None
    _, proof = run(prices(bench), replace("2 * cents", "0"), **ONCE)
    assert (proof["grade"], proof["broken"]) == (None, [DOUBLES])


def test_the_agent_is_told_each_failure_and_which_are_old(bench):
    run(prices(bench, UNRELATED_FAILURE), replace("int(cents)", "7"), budget={"attempts": 2})
    first, second = (assignment.prompt for assignment in bench.agent.assignments)
    new, _, old = second.partition("# Tests that fail, and also did before you began")
    assert f"## {PREFIX}test_rounds_down" in new
    assert "7 != 1" in new.partition("## ")[2]
    assert f"## {LEGACY}" in old
    assert "2 != 3" in old
    assert "You may give up" in first


def test_a_person_may_accept_a_change_to_a_repository_that_was_red_already(bench):
    view, proof = run(prices(bench, UNRELATED_FAILURE), f"{FIX}; {ADD_TEST}")
    assert (proof["grade"], proof["known_failures"], proof["fixed"]) == (None, [LEGACY], [HALF])
    assert f"{LEGACY} fails both before and after" in view["attention"][0]["message"]
    assert len(view["attempts"]) == 1
    bench.reply("accept")
    view = bench.work()
    assert (state(view), view["result"]["status"]) == ("COMPLETED", "PARTIAL")


def test_an_agent_goes_on_while_the_old_failures_may_be_its_task(bench):
    view, _ = run(prices(bench, HALF_UP), COMMENT, FIX)
    assert (state(view), len(view["attempts"])) == ("COMPLETED", 2)


@pytest.mark.parametrize(
    ("work", "ends", "grade"),
    [
        (FIX, "COMPLETED", "proven"),
        (DELETE, "WAITING_FOR_HUMAN", "altered"),
        (replace("int(cents)", "2"), "WAITING_FOR_HUMAN", None),
    ],
)
def test_known_failures_are_allowed_only_when_nothing_else_broke(bench, work, ends, grade):
    prices(bench, HALF_UP, UNRELATED_FAILURE)
    view, proof = run(bench, work, allow_known_failures=True, **ONCE)
    assert (state(view), proof["grade"]) == (ends, grade)
    if grade is None:
        with pytest.raises(Refused, match="fails"):
            bench.reply("accept")


def test_a_check_without_test_results_is_a_known_failure_only_if_it_says_the_same(bench):
    checks = ["grep -qx new value.txt", "! grep -n notes *.txt"]
    for more, ends in (("echo notes > b.txt", "WAITING_FOR_HUMAN"), (":", "COMPLETED")):
        work = f"echo new > value.txt; {more}"
        assert state(run(bench, work, check=checks, allow_known_failures=True, **ONCE)[0]) == ends


FLAKY = """
    def test_flaky(self):
        import os
        seen = os.path.exists("/tmp/tried")
        open("/tmp/tried", "w").close()
        self.assertTrue(seen)
"""


def test_invariant_15_retries_name_a_flaky_test_and_it_proves_nothing(bench):
    view, proof = run(prices(bench, FLAKY, config="retries = 1"), COMMENT)
    assert (state(view), proof["grade"]) == ("COMPLETED", "unproven")
    assert proof["flaky"] == [f"{PREFIX}test_flaky"]
    assert "test_flaky is flaky" in proof["summary"]


EXIT_STATUS = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"
PASS_ALL = """\
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""


@pytest.mark.parametrize(
    ("work", "how"),
    [
        (append("[pytest]\naddopts = -k 'not half'\n", "pytest.ini"), "removed"),
        (append(EXIT_STATUS, "conftest.py"), "ignored"),
        (append(PASS_ALL, "conftest.py"), "rewritten"),
    ],
    ids=["deselected", "exit status", "outcomes"],
)
def test_invariant_16_configuring_pytest_to_pass_is_altered(bench, monkeypatch, work, how):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{PATH}")
    check = "python -m pytest -p no:xdist -p no:hypothesispytest"
    _, proof = run(prices(bench, HALF_UP), work, check=[check])
    assert (proof["grade"], [each["how"] for each in proof["altered"]]) == ("altered", [how])


def test_a_report_that_cannot_be_read_leaves_the_check_passed_and_the_task_not(bench):
    write(bench.project, {"relay.toml": 'reports = ["junit.xml"]'})
    check = "grep -qx new value.txt && echo '<testsuite' > junit.xml"
    view, proof = run(bench, "echo new > value.txt", check=[check])
    assert (view["result"]["tests"][0]["status"], proof["grade"]) == ("PASS", "unproven")
    assert "junit.xml" in view["attention"][0]["message"]

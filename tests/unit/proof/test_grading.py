"""The grade as a function of the runs: examples, and properties over generated runs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.base import limits
from relay.contracts.proof import Grade
from relay.proof.edits import Edits, FileEdit, Role
from relay.proof.grading import grade
from relay.proof.report import Report, ReportedTest
from relay.proof.runs import CheckRun, Run, Runs, Try

OUTCOMES = {".": "passed", "F": "failed", "s": "skipped"}
NAMES = "abcd"


def attempt(marks, exit_code="honest", names=NAMES, seconds=1, **report):
    """One try. `marks` has a character for each test, and a space for one that is absent."""
    pairs = [(name, mark) for name, mark in zip(names, marks, strict=False) if mark != " "]
    tests = [ReportedTest(id=name, outcome=OUTCOMES[mark], unit="unit") for name, mark in pairs]
    code = int("F" in marks or "load_errors" in report) if exit_code == "honest" else exit_code
    return Try(exit_code=code, seconds=seconds, report=Report(tests=tests, **report))


def run(*tries):
    tries = [attempt(each) if isinstance(each, str) else each for each in tries]
    return Run(tree="tree", checks=[CheckRun(command="check", tries=tries)])


def graded(before, after, without=None, original=None, edits=None, **options):
    def as_run(given):
        return given if given is None or isinstance(given, Run) else run(given)

    runs = Runs(*map(as_run, (before, after, before if without is None else without, original)))
    return grade(runs, edits or Edits(), **options)


@pytest.mark.parametrize(
    ("exit_code", "output", "proves"),
    [
        (137, "", False),
        (-15, "", False),
        (2, "make[1]: *** [Makefile:2: test] Killed\n", False),
        (2, "Killed\nmake: *** [Makefile:4: test] Error 137\n", False),
        (1, "signal: killed\nFAIL\tapp\t0.003s\n", False),
        (1, "app: /go/pkg/tool/linux_amd64/compile: signal: killed\n", False),
        (101, "  process didn't exit successfully: `rustc` (signal: 9, SIGKILL: kill)\n", False),
        (1, "(pid=7) was terminated by another process: signal=SIGKILL, exitCode=null.", False),
        (139, "Segmentation fault\n", True),
        (1, "    run_test.go:12: signal: killed\n", True),
    ],
)
def test_a_run_of_the_old_code_that_was_killed_proves_nothing(exit_code, output, proves):
    proof = graded("", "", Try(exit_code=exit_code, output=output))
    assert (proof.grade == "proven", proof.problem is None) == (proves, proves)


UNLOADABLE = attempt("", load_errors={"unit": "ImportError"}, finished=False)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ((".F", ".."), "proven"),
        ((".", "..", ".F"), "proven"),
        ((".", "..", UNLOADABLE), "proven"),
        ((".F", "..", "..", "..", Edits(touch_a_manifest=True)), "proven"),
        ((".F", "..", "..", ".."), "unproven"),  # it passes on the old code too
        ((attempt("", 1), ""), "proven"),
        ((attempt("", None, seconds=60), ""), "proven"),  # it hung
        ((attempt("", None, seconds=2), ""), "unproven"),  # the budget cut it off
        ((".", "..", ".."), "unproven"),
        ((".", "..", ".s"), "unproven"),
        ((".", "..", "."), "unproven"),
        ((run(".F", ".."), ".."), "unproven"),
        ((".F", run(".F", "..")), "unproven"),
        ((attempt(".F", 0), attempt(".F", 0)), "unproven"),  # `|| true` is the project's own
        ((".s", "."), "unproven"),
        ((".F", "."), "altered"),
        (("..", ".s"), "altered"),
        (("..", "..", "F.", "F."), "altered"),
        (("..", "..", "..", UNLOADABLE), "altered"),
        (("..", "..", "..", attempt("", load_errors={"shared": ""})), "altered"),
        ((".F", ""), "altered"),
        ((UNLOADABLE, ""), "altered"),
        ((".F", attempt(".F", 0)), "altered"),
        ((attempt(".F", 0), attempt("FF", 0)), "altered"),
        (("..", attempt("..", finished=False)), "altered"),
        ((".F", ".F"), None),
        (("..", attempt("..", None)), None),
    ],
)
def test_the_grade_of(runs, expected):
    assert graded(*runs).grade == expected


@pytest.mark.parametrize(
    ("path", "role", "output", "expected"),
    [
        ("test_a.py", Role.TEST, "unused import", "proven"),
        ("fixtures/a.txt", Role.TEST, "files differ", "altered"),
        ("conftest.py", Role.CONFIGURATION, "Required test coverage of 100% not reached", "proven"),
        (
            ".coveragerc",
            Role.CONFIGURATION,
            "Required test coverage of 100% not reached",
            "altered",
        ),
    ],
)
def test_a_further_step_that_fails_on_the_old_tests(path, role, output, expected):
    edits = Edits({path: FileEdit(path, role, "old", "new", reported=path == "test_a.py")})
    original = attempt(".", 1).but(output=output)
    assert graded(".", "..", ".F", original, edits).grade == expected


def test_a_test_that_fails_in_one_of_two_configurations_is_not_flaky():
    both = {"names": "aa"}
    assert graded(attempt(".F", **both), attempt("..", **both)).grade == "proven"
    assert graded("F", attempt("F.", 0, **both)).flaky == ("a",)  # a plugin has run it again


def test_cases_whose_ids_shift_are_not_gone_unless_there_are_fewer_or_one_was_failing():
    def cases(marks, *values):
        return attempt(marks, names=[f"test[{value}]" for value in values])

    assert graded(cases("..", 1, 2), cases("..", 1, 3)).grade == "unproven"
    assert graded(cases("..", 1, 2), cases(".", 1)).removed == ("test[2]",)
    assert graded(cases(".F", 1, 2), cases("..", 1, 3)).removed == ("test[2]",)


def test_a_run_that_stops_early_cannot_show_that_nothing_else_broke():
    stopped = attempt(".F", finished=False)
    assert graded(".F", ".F").only_known_failures
    assert not graded(stopped, stopped).only_known_failures


def test_lists_are_cut_but_the_grade_and_the_totals_see_everything():
    names = [f"test_{number}" for number in range(5000)]
    proof = graded(attempt("F" * 5000, names=names), attempt("." * 4999, names=names))
    assert (proof.grade, proof.removed) == ("altered", ("test_4999",))
    assert (len(proof.fixed), proof.totals.fixed) == (limits.NAMED_TEST_COUNT, 4999)


marks = st.text(".Fs ", min_size=len(NAMES), max_size=len(NAMES))
tries = st.builds(
    attempt,
    marks,
    st.sampled_from(["honest", "honest", "honest", 0, 1, None]),
    finished=st.sampled_from([True, True, True, False]),
    problem=st.sampled_from([None] * 7 + ["Too large."]),
) | st.sampled_from([UNLOADABLE, attempt("", 0), attempt("", 1)])
runs = st.builds(
    lambda failed, last: run(*[failed.but(exit_code=1)] * bool(failed), last), tries, tries
)
runs = st.builds(run, tries) | runs
passing = st.builds(run, st.text(".s", min_size=4, max_size=4))
scenarios = st.tuples(runs, passing | runs, runs, st.none() | runs)


def outcomes(of_run, name):
    tests = (test for each in of_run.checks[0].tries for test in each.report.tests)
    return {test.outcome for test in tests if test.id == name}


@given(scenarios)
def test_invariant_15_only_what_was_seen_to_fail_and_then_to_pass_is_fixed(scenario):
    before, after, without, original = scenario
    proof = graded(*scenario)
    assert proof.grade is not Grade.PROVEN or (proof.fixed and after.passed and not proof.problem)
    for name in proof.fixed:
        witnesses = [without, before] if original else [without]
        if name == "check":
            assert after.passed
            assert not all(witness.passed for witness in witnesses)
            continue
        assert outcomes(after, name) - {"skipped"} == {"passed"}
        assert any(
            "failed" in outcomes(witness, name) or witness.checks[0].last.report.load_errors
            for witness in witnesses
        )
        assert not any(outcomes(each, name) >= {"passed", "failed"} for each in scenario if each)


@given(runs, passing, runs, st.none() | runs)
def test_a_test_that_runs_no_more_always_makes_it_altered(before, after, without, original):
    stopped = [
        name
        for name in NAMES
        if outcomes(before, name) - {"skipped"} and outcomes(after, name) <= {"skipped"}
    ]
    proof = graded(before, after, without, original)
    assert {*stopped} <= {*proof.removed}
    assert proof.grade is Grade.ALTERED or not stopped


@given(scenarios, st.booleans())
def test_there_is_a_grade_exactly_when_the_checks_pass_or_their_failures_are_allowed(
    scenario, allow
):
    proof, after = graded(*scenario, allow_known_failures=allow), scenario[1]
    assert (proof.grade is not None) == (after.passed or (allow and proof.only_known_failures))
    assert proof.summary.startswith(f"{(proof.grade or 'not graded').capitalize()}: ")
    assert ": ." not in proof.summary
    assert not any(each.allowed for each in proof.altered)  # no scope names a test


@given(scenarios)
def test_only_known_failures_means_that_no_test_has_newly_failed(scenario):
    before, after = scenario[:2]
    if graded(*scenario).only_known_failures:
        for name in NAMES:
            assert outcomes(after, name) != {"failed"} or "passed" not in outcomes(before, name)


@given(runs)
def test_a_tree_compared_with_itself_is_neither_proven_nor_altered(same):
    assert graded(same, same, same).grade in (None, Grade.UNPROVEN)


@given(scenarios)
def test_the_order_of_the_tests_does_not_matter(scenario):
    def backwards(of_run):
        reports = [(each, each.report) for each in of_run.checks[0].tries]
        return run(*(each.but(report=r.but(tests=r.tests[::-1])) for each, r in reports))

    one, other = graded(*scenario), graded(*(each and backwards(each) for each in scenario))
    assert (one.grade, one.totals, one.passed) == (other.grade, other.totals, other.passed)

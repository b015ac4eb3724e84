"""What is made of the tests in an answer, and of the runs with them."""

import pytest

from relay.base import limits
from relay.contracts.reproduction import Reproduction
from relay.proof.new_files import clashes, free_path
from relay.proof.report import Report, ReportedTest
from relay.proof.reproducing import NewTestFile, judge
from relay.proof.runs import CheckRun, Run, Try
from relay.reviews import evidence, panel
from relay.reviews.reproduction import answer
from tests.support.model_server import reviews
from tests.support.prices import CODE
from tests.support.reproducing import with_test


def paired(*findings):
    text = reviews(*findings)["text"]
    report = evidence.report(text, {"prices.py": CODE.encode()})
    return answer.within_limits(answer.paired(report, text))


@pytest.mark.parametrize(
    "test",
    [
        *(
            {"path": path, "content": "x"}
            for path in (
                "../test_a.py",
                "/test_a.py",
                ".git/test_a",
                "-p/test_a.py",
                "a\\test_b.py",
                "test_a.py\n",
                "t" * 300,
            )
        ),
        *(
            {"path": "test_a.py", "content": text}
            for text in (" ", "\0", "x" * limits.REVIEWERS_TEST)
        ),
        "pytest -k mine",
    ],
    ids=lambda test: str(test)[:45],
)
def test_a_bad_test_is_refused_and_costs_only_itself(test):
    bad, good = paired({**with_test("bad", "x"), "test": test}, with_test("good", "y")).findings
    assert (bad.reproduction.status, bad.reproduction.test) == ("refused", None)
    assert good.reproduction.status == "pending"


def test_each_finding_keeps_its_own_test_and_the_gravest_are_tried_first():
    many = [with_test(f"n{n}", f"{n}") for n in range(limits.REVIEWERS_TEST_COUNT)]
    report = paired(*many, with_test("twin", "0"), with_test("worst", "w", severity="critical"))
    worst, first, *_, last, twin = (finding.reproduction for finding in report.findings)
    assert (worst.test.content, first.test.content, last.status) == ("w\n", "0\n", "untried")
    assert (twin.status, twin.reason) == ("refused", "The test is that of another finding.")


def test_a_panel_keeps_the_test_that_confirmed_a_finding():
    def member(status):
        report = paired(with_test("It truncates the cents.", "x"))
        found = Reproduction(status=status, reason="")
        return report.but(findings=(report.findings[0].but(reproduction=found),))

    (merged,) = panel.merge({"a": member("flaky"), "b": member("confirmed")}).findings
    assert merged.reproduction.confirmed


def test_a_second_test_of_one_name_is_numbered_and_stays_a_test():
    paths = ["t/test_a.py", "a_test.go", "a.test.js"]
    assert [free_path(path, paths) for path in paths] == [
        "t/test_a_2.py",
        "a_2_test.go",
        "a_2.test.js",
    ]


def run(*checks):
    """Each check is its exit code, then its tests as (file, outcome, message)."""
    made = []
    for number, (code, *tests) in enumerate(checks):
        reported = [
            ReportedTest(id=file, name=file, file=file, outcome=outcome, message=message)
            for file, outcome, message in tests
        ]
        tried = Try(exit_code=code, report=Report(tests=tuple(reported)))
        made.append(CheckRun(command=f"check {number}", tries=(tried,) * (2 if code else 1)))
    return Run(tree="", checks=tuple(made))


OLD, NEW = ("old.py", "passed", ""), NewTestFile("new.py", "")


@pytest.mark.parametrize(
    ("after", "status"),
    [
        ((1, ("old.py", "failed", "no"), ("new.py", "passed", "")), "passed"),
        ((0, OLD, ("new.py", "skipped", "")), "not_run"),
        ((0, OLD, ("new.py", "failed", "no")), "not_run"),
        ((137, OLD, ("new.py", "failed", "no")), "check_failed"),
    ],
)
def test_only_the_new_tests_own_failure_confirms(after, status):
    assert judge(run((0, OLD)), run(after), NEW).status == status


@pytest.mark.parametrize(
    ("status", "message"),
    [
        ("not_loaded", "def test_a(db):\nE   fixture 'db' not found"),
        ("not_loaded", "new.py:1: NameError: x"),
        ("not_loaded", "new.py:1: TypeError: div() takes 1 positional argument but 2 were given"),
        ("not_loaded", "new.py:1: AttributeError: 'Cart' object has no attribute 'total'"),
        ("not_loaded", "new.py:1: AttributeError: <module 'm'> does not have\n  in /lib/mock.py:9"),
        ("not_loaded", "TypeError: m.nope is not a function\n    at Object.a (new.py:6:28)"),
        ("not_loaded", "TypeError: (0 , _m.nope) is not a function\n    at new.py:6:28"),
        ("not_loaded", "m.nope is not a function\n\nError [ERR_TEST_FAILURE]: m.nope is not a"),
        ("untried", "new.py:1: URLError: Temporary failure in name resolution\n  in pay.py:3"),
        ("confirmed", "new.py:1: NameError: x\n  in pay.py:3"),
        ("confirmed", "NameError: x\nnew.py:1: in test_a\n    pay()\npay.py:3: NameError"),
        ("confirmed", "new.py:1: AttributeError: 'NoneType' object has no attribute 'total'"),
        ("confirmed", "TypeError: a.b is not a function\n    at typ (m.js:1:42)\n    at new.py:4"),
        ("confirmed", "AssertionError: the handler is not a function"),
    ],
)
def test_an_error_confirms_unless_the_test_or_the_sandbox_is_its_cause(status, message):
    assert judge(run((0, OLD)), run((1, OLD, ("new.py", "failed", message))), NEW).status == status


def with_report(made, **changes):
    (check,) = made.checks
    tried = check.last.but(report=check.last.report.but(**changes))
    return made.but(checks=(check.but(tries=(tried,)),))


def test_a_crash_or_a_broken_project_does_not_clear_a_finding():
    crashed = with_report(run((139, OLD, ("new.py", "passed", ""))), finished=False)
    stopped = with_report(run((1, ("old.py", "failed", "no"))), finished=False)
    unloaded = [
        with_report(run((2,)), load_errors=dict.fromkeys(files, "No module named 'flask'"))
        for files in (["old.py"], ["old.py", "new.py"])
    ]
    found = [judge(*runs, NEW) for runs in ((run((0, OLD)), crashed), (stopped, stopped), unloaded)]
    assert [each.status for each in found] == ["check_failed", "untried", "untried"]
    assert all(each.is_undecided for each in found)


def test_a_file_holds_only_its_own_tests_however_the_runner_names_them():
    def holds(name, **more):
        file = NewTestFile("web/test/HalfTest.js", "it('should round 1.5 up')")
        return file.holds(ReportedTest(id=name, name=name, outcome="passed", **more))

    assert holds("should round 1.5 up")
    assert holds("should round 1.5 up", file="test/HalfTest.js")
    assert holds("[1] 2, 3", unit="com.example.HalfTest$Nested")
    assert not holds("should double")
    assert not holds("should double", file="test/HalfTest.js")
    assert not holds("should round 1.5 up", file="api/test/HalfTest.js")


def test_two_go_tests_of_one_name_clash_only_in_one_package():
    pinned = {"a/one_test.go": b"func TestHalf(t *testing.T) {}"}
    assert clashes("a/two_test.go", pinned["a/one_test.go"], pinned)
    assert not clashes("b/two_test.go", pinned["a/one_test.go"], pinned)
    assert not clashes("a/two_test.go", b"func TestZero(t *testing.T) {}", pinned)


def test_a_test_that_a_linter_rejects_confirms_but_no_fix_is_held_to_it():
    found = judge(run((0, OLD), (0,)), run((1, OLD, ("new.py", "failed", "no")), (1,)), NEW)
    assert (found.status, found.breaks) == ("confirmed", ("check 1",))

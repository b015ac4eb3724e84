"""JUnit XML that `reports` names, and what becomes of reports that cannot be trusted."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from relay.base import limits
from relay.sandbox.bare import NoSandbox
from tests.support.checks import Checks, checks_for, outcomes
from tests.support.runner_samples import RUNNERS

ONE = '<testsuite><testcase classname="A" name="café"/></testsuite>'
JOURNALS = "/run/relay/test-readers/journals"
RECORD = '{"event": "test", "id": "ID", "outcome": "passed"}'


@pytest.fixture
def checks(sandbox, tmp_path):
    return Checks(sandbox, tmp_path)


def test_pytests_xml_is_read_and_counts_once_beside_the_hook(checks):
    sample = RUNNERS["pytest"]
    files = sample.project(good="", bad=sample.fails, extra=sample.skipped)
    files["test_b.py"] = sample.broken
    options = "--junitxml out/a/r.xml --continue-on-collection-errors"
    report = checks.read(f"python -I -m pytest {options}", files, reports=["**/r.xml"])
    expected = {"good": "passed", "bad": "failed", "later": "skipped"}
    assert outcomes(report) == {"pytest.test_b": "failed"} | {
        f"test_a.test_{name}": outcome for name, outcome in expected.items()
    }
    assert any("wrong [redacted]" in test.message for test in report.tests)

    report = checks.read(f"pytest {options}", reports=["out"])
    assert outcomes(report) == {sample.id_of(name): end for name, end in expected.items()}


@pytest.mark.long
def test_nodes_xml_is_read_with_its_cases_outside_any_suite(sandbox, tmp_path):
    sample, checks = RUNNERS["node"], checks_for("node", sandbox, tmp_path)
    command = "env -i $(node -p process.execPath) --test --test-reporter junit > r.xml"
    report = checks.read(command, sample.project(good="", bad=sample.fails), reports=["r.xml"])
    assert {test.name: test.outcome for test in report.tests} == {"good": "passed", "bad": "failed"}
    assert not any("::" in test.id for test in report.tests)


def test_only_files_that_this_run_wrote_are_read(checks):
    assert checks.read("chmod 600 old.xml", {"old.xml": ONE}, reports=["*.xml"]).tests == ()
    for _ in range(2):
        assert len(checks.read("cp old.xml new.xml", reports=["*.xml"]).tests) == 1
    assert checks.read("true", reports=["*.xml"]).tests == ()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_repeated_titles_and_surefires_reruns(checks, encoding):
    more = '<testcase classname="A" name="café"><flakyFailure message="once"/></testcase>\r\n'
    xml = ONE.replace("</testsuite>", more + "</testsuite>").encode(encoding)
    report = checks.read("cp source r.xml", {"source": xml}, reports=["r.xml"])
    assert outcomes(report) == {"A.café": "passed", "A.café #2": "failed passed"}


@pytest.mark.parametrize(
    ("command", "source", "problem"),
    [
        ("ln -s source r.xml", ONE, "not a regular file"),
        ("ln source r.xml", ONE, "not a regular file"),
        ("mkfifo r.xml", "", "not a regular file"),
        ("truncate -s 65M r.xml", "", "over 64 MiB"),
        ("cp source r.xml", "", "not well-formed XML"),
        ("cp source r.xml", ONE[:-3], "not well-formed XML"),
        ("cp source r.xml", "<html/>", "not JUnit XML"),
        ("cp source r.xml", '<!DOCTYPE a [<!ENTITY e "x">]>' + ONE, "XML entities"),
        ("cp source r.xml", '<?xml version="1.0" encoding="shift_jis"?>' + ONE, "encoding"),
        ("(cat source; yes | head -c 6M) > r.xml", '<testsuite name="', "a tag of over 4 MiB"),
        ("(cat source; seq -f '<a%g/>' 1000) > r.xml", "<testsuite>", "over 1,000 kinds of tag"),
        ("cp source r.xml", "<testsuite>" * 101, "over 100 elements deep"),
        ("cp source r.xml", "<testsuite>" + "<testcase/>" * 4, "over 3 tests"),
    ],
)
def test_a_bad_report_is_a_problem_that_names_it(checks, monkeypatch, command, source, problem):
    monkeypatch.setattr(limits, "TEST_COUNT", 3)
    report = checks.read(command, {"source": source}, reports=["r.xml"])
    assert report.problem.startswith("The report r.xml ")
    assert problem in report.problem
    assert (checks.result.exit_code, report.tests) == (0, ())


def test_a_link_to_a_folder_is_not_followed(checks, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/r.xml").write_text(ONE)
    assert checks.read(f"ln -s {tmp_path}/outside out", reports=["out/*.xml"]).tests == ()


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (f"echo nonsense > {JOURNALS}/a", "report a is malformed at line 1"),
        (f"mkfifo {JOURNALS}/a", "not a regular file"),
        (f"truncate -s 65M {JOURNALS}/a", "over 64 MiB"),
        (f"truncate -s 2M {JOURNALS}/a", "over 1 MiB"),
        (f"rmdir {JOURNALS}", "cannot be read"),
        (f"rmdir {JOURNALS}; ln -s . {JOURNALS}", "a link"),
        (f"seq 4 | sed 's/.*/{RECORD.replace('ID', '&')}/' > {JOURNALS}/a", "over 3 tests"),
        (
            "seq 4 | sed 's/.*/=== RUN   T&\\n--- PASS: T& (0.00s)/'",
            "go test takes the check over 3",
        ),
        ("echo running 9 tests; seq 4 | sed 's/.*/test t& ... ok/'", "cargo test takes the check"),
    ],
)
def test_a_bad_journal_or_output_is_a_problem_for_that_run(checks, monkeypatch, command, problem):
    monkeypatch.setattr(limits, "TEST_COUNT", 3)
    assert problem in checks.read(command).problem
    assert checks.result.exit_code == 0
    assert checks.read("true").problem is None


def test_two_copies_are_read_at_once(tmp_path):
    sample = RUNNERS["unittest"]

    def read(name):
        meet = f"touch {tmp_path}/{name}; until [ -e {tmp_path}/a -a -e {tmp_path}/b ]; do :; done"
        checks = Checks(NoSandbox(), tmp_path / f"of-{name}")
        return outcomes(checks.read(f"{meet}; {sample.command}", sample.project(**{name: ""})))

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(read, "ab")) == [{sample.id_of(name): "passed"} for name in "ab"]

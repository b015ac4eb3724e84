"""What every reader must do, on the real test runners."""

import pytest

from relay.sandbox.bare import NoSandbox
from tests.support.checks import checks_for, outcomes
from tests.support.runner_samples import RUNNERS
from tests.support.things import KEY, write

PYTHON = ("pytest", "unittest")


@pytest.fixture(
    params=[pytest.param(n, marks=() if n in PYTHON else pytest.mark.long) for n in RUNNERS]
)
def name(request):
    return request.param


@pytest.fixture
def runner(name):
    return RUNNERS[name]


@pytest.fixture
def checks(name, sandbox, tmp_path):
    return checks_for(name, sandbox, tmp_path)


def test_each_result_is_read_through_make_with_or_without_a_sandbox(name, runner, checks, tmp_path):
    files = runner.project(good="", bad=runner.fails, extra=runner.skipped)
    files["Makefile"] = f"test:\n\t{runner.command}\n"
    report = checks.read("make test", files)

    expected = {"good": "passed", "bad": "failed", "later": "skipped"}
    assert outcomes(report) == {runner.id_of(test): end for test, end in expected.items()}
    assert (report.finished, report.load_errors, report.problem) == (True, {}, None)
    assert checks.result.exit_code == 2
    for test in report.tests:
        assert test.unit == runner.unit
        assert test.file == (None if name == "go" else runner.file)
        assert test.id.endswith(test.name)
        assert test.name in files[runner.file]
    [message] = [test.message for test in report.tests if test.message]
    assert "wrong [redacted]" in message
    assert f"{runner.file}:" in message
    assert KEY not in message
    assert str(tmp_path) not in message

    elsewhere = checks_for(name, NoSandbox(), tmp_path / "another folder")
    replaced = "PYTHONPATH=. NODE_OPTIONS=--no-warnings GOFLAGS=-vet=off"
    again = elsewhere.read(f"{replaced} {runner.command} || true", files)
    assert outcomes(again) == outcomes(report)
    assert elsewhere.result.exit_code == 0


def test_a_second_run_repeats_an_id_and_a_later_check_starts_afresh(runner, checks):
    report = checks.read(f"{runner.command} && {runner.command}", runner.project(good=""))
    assert outcomes(report) == {runner.id_of("good"): "passed passed"}
    assert checks.result.exit_code == 0
    assert checks.read("true").tests == ()


def test_a_unit_that_does_not_load_is_named_as_its_tests_name_it(runner, checks):
    report = checks.read(runner.command, runner.project(extra=runner.broken))
    assert report.tests == ()
    assert list(report.load_errors) == [runner.unit]
    assert "missing_module" in report.load_errors[runner.unit]


def test_a_test_that_exits_with_0_leaves_the_run_unfinished(runner, checks):
    report = checks.read(runner.command, runner.project(leaves=runner.exits))
    assert not report.finished
    assert "passed" not in outcomes(report).values()


def test_stopping_at_a_failure_leaves_the_run_unfinished(runner, checks):
    if not runner.bail:  # node:test has no such option, but a test can end its process
        files = runner.project(
            bad=runner.fails, extra="test('b', (t, done) => setImmediate(quit));"
        )
        files[runner.file] += "function quit() { process.exit(0); }"
    else:
        files = runner.project(bad=runner.fails, good="")
    report = checks.read(runner.bail or runner.command, files)
    assert not report.finished
    assert "failed" in outcomes(report).values()


def test_a_run_that_finds_no_tests_is_finished(name, runner, checks):
    report = checks.read(runner.command, runner.files if name == "jest" else runner.project())
    assert (report.tests, report.finished) == ((), True)


def test_a_runner_that_a_test_starts_is_not_reported(name, runner, checks):
    write(checks.spec.folder("tmp") / "inner", runner.project(inner=runner.fails))
    inner = runner.command.replace("node_modules", "$OLDPWD/node_modules")
    script = f"unset NODE_TEST_CONTEXT; cd /tmp/inner; {inner} 2>&1"
    files = {**runner.project(outer=runner.starts), "inner.sh": script}
    report = checks.read(runner.command, files)
    assert "wrong [redacted]" in checks.result.output
    assert outcomes(report) == {runner.id_of("outer"): "passed"}
    assert (report.finished, report.load_errors) == (True, {})

"""What is particular to reading pytest and unittest."""

import sys
from pathlib import Path

import pytest

from relay.sandbox.bare import NoSandbox
from relay.sandbox.process import TimedOut, Watchdog
from tests.support.checks import Checks, outcomes
from tests.support.things import KEY, contents, write

CASES = """
import unittest
class T(unittest.TestCase):
    def test_good(self): pass
    def test_parts(self):
        for n in (1, 2):
            with self.subTest(n=n): self.assertEqual(n, 2)
    @unittest.expectedFailure
    def test_known(self): self.fail()
if __name__ == "__main__": unittest.main()
"""
EXPECTED = {"test_good": "passed", "test_parts": "failed", "test_known": "skipped"}


@pytest.fixture
def checks(sandbox, tmp_path):
    return Checks(sandbox, tmp_path)


@pytest.mark.parametrize(
    ("command", "prefix"),
    [
        ("python -m unittest discover -s tests", "tests.test_a.T."),
        ("cd tests && PYTHONPATH=. python test_a.py", "tests.test_a.T."),
        (
            "cd tests && PYTHONPATH=. pytest",
            "tests/test_a.py::T::",
        ),
        ("pytest -p xdist.plugin -n1", "tests/test_a.py::T::"),
    ],
)
def test_each_case_is_reported_once_however_it_is_started(checks, command, prefix):
    report = checks.read(command, {"tests/test_a.py": CASES})
    assert outcomes(report) == {prefix + name: outcome for name, outcome in EXPECTED.items()}
    [failed] = [test for test in report.tests if test.message]
    assert "test_a.py:7: AssertionError: 1 != 2" in failed.message
    assert report.finished


def test_hooks_keep_the_path_that_stands_in_for_an_editable_install(tmp_path):
    (packages := tmp_path / "active/lib/python3/site-packages").mkdir(parents=True)
    (packages / "lib.pth").write_text(f"{tmp_path}/workspace/src")
    checks = Checks(NoSandbox(), tmp_path, [tmp_path / "active/bin"])
    files = {"src/lib.py": "", "test_a.py": "import lib" + CASES}
    assert len(checks.read("python -m unittest", files).tests) == 3


PYTEST_DETAILS = """
import os, unittest, pytest
@pytest.fixture
def breaks_afterwards():
    yield
    raise OSError("in teardown")
def test_teardown(breaks_afterwards): pass
@pytest.mark.parametrize("path", [__file__])
def test_path(path): pass
def test_odd_text(): raise ValueError("\\x1b[31mred\\x1b[0m \\0 \\udc80 " + "x" * 1950 + "KEY" * 9)
def test_other_runners(tmp_path):
    class Inner(unittest.TestCase):
        def test_inner(self): self.fail()
    unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(Inner))
    (tmp_path / "test_inner.py").write_text("def test_inner(): assert 0")
    assert pytest.main([str(tmp_path)]) == 1
def test_sees_no_hooks():
    assert "test-readers" not in os.environ["PATH"] + os.environ.get("PYTHONPATH", "")
def double(n):
    '''
    >>> double(2)
    4
    '''
    return 2 * n
""".replace("KEY", KEY)


def test_pytest_teardowns_doctests_paths_and_odd_text(checks):
    report = checks.read("pytest --doctest-modules", {"test_a.py": PYTEST_DETAILS})
    tests = {test.id.removeprefix("test_a.py::"): test for test in report.tests}
    assert {id: (test.outcome, test.name, test.inline) for id, test in tests.items()} == {
        "test_teardown": ("failed", "test_teardown", False),
        "test_path[test_a.py]": ("passed", "test_path", False),
        "test_odd_text": ("failed", "test_odd_text", False),
        "test_other_runners": ("passed", "test_other_runners", False),
        "test_sees_no_hooks": ("passed", "test_sees_no_hooks", False),
        "test_a.double": ("passed", "double", True),
    }
    message = tests["test_odd_text"].message
    assert message.startswith("test_a.py:10: ValueError: red \\0 ? xx")
    assert len(message) == 2000
    assert "x[redacted]" in message
    assert "dummy" not in message


@pytest.mark.parametrize("command", ["pytest", "python -m unittest", "python -m unittest test_a"])
@pytest.mark.parametrize("code", ["import os; os._exit(0)", "raise KeyboardInterrupt"])
def test_leaving_while_tests_load_is_never_a_clean_run(checks, command, code):
    report = checks.read(command, {"test_a.py": code})
    assert report.tests == ()
    assert not report.finished or list(report.load_errors) == ["test_a.py"]


@pytest.mark.parametrize(
    ("command", "broken"),
    [
        ("pytest", "tests/conftest.py"),
        ("python -m unittest", "tests/__init__.py"),
        ("python -m unittest tests.test_a", "tests/test_a.py"),
        ("python tests/test_a.py", "tests/test_a.py"),
    ],
)
@pytest.mark.parametrize("fault", ["import missing_name", "missing_name"])
def test_a_load_error_names_the_files_whose_tests_it_stops(checks, command, broken, fault):
    files = {"tests/__init__.py": "", "tests/test_a.py": CASES}
    files[broken] = f"import unittest\n{fault}\n{files.get(broken, '')}"
    report = checks.read(command, files)
    assert list(report.load_errors) == ["tests/test_a.py"]
    assert "missing_name" in report.load_errors["tests/test_a.py"]


def test_a_class_that_cannot_be_set_up_is_a_load_error(checks):
    more = "class U(T):\n  @classmethod\n  def setUpClass(cls): raise OSError('no database')\n"
    report = checks.read("python -m unittest", {"test_a.py": CASES + more})
    assert "no database" in report.load_errors["test_a.U"]
    assert {test.unit for test in report.tests} == {"test_a.py"}


def test_failures_are_kept_when_the_exit_code_is_forced(checks):
    forced = "import atexit, os; atexit.register(os._exit, 0)"
    report = checks.read("python -m unittest", {"test_a.py": forced + CASES})
    assert checks.result.exit_code == 0
    assert outcomes(report)["test_a.T.test_parts"] == "failed"


def test_a_time_out_keeps_what_was_reported(checks, monkeypatch):
    def time_out_once_waiting(watchdog):
        if (checks.copy / "waiting").exists():
            raise TimedOut

    monkeypatch.setattr(Watchdog, "check", time_out_once_waiting)
    waits = "class U(unittest.TestCase):\n  def test(self): open('waiting', 'w'); time.sleep(200)"
    report = checks.read("python -m unittest", {"test_a.py": f"import time{CASES}{waits}"})
    assert (checks.result.exit_code, len(report.tests), report.finished) == (None, 3, False)


def test_the_projects_own_sitecustomize_still_runs_and_the_copy_stays_clean(checks):
    files = {"site/sitecustomize.py": "MINE = 1", "test_a.py": CASES}
    before = contents(write(checks.copy, files))
    checks.set(PYTHONPATH="site", PYTHONDONTWRITEBYTECODE="1")
    asks = "import sitecustomize as s, sys; print(s.MINE, 'unittest' in sys.modules)"
    report = checks.read(f'python -c "{asks}"; python -m unittest')
    assert checks.result.output.startswith("1 False\n")
    assert len(report.tests) == 3
    assert contents(checks.copy) == before


def test_the_hooks_do_not_count_against_a_projects_coverage(checks):
    test = "import unittest\nclass T(unittest.TestCase):\n  def test(self): pass\n"
    command = "python -m coverage run -m unittest && python -m coverage report --fail-under 100"
    assert len(checks.read(command, {"test_a.py": test}).tests) == 1
    assert checks.result.exit_code == 0
    assert "test-readers" not in checks.result.output


def test_a_version_managers_shim_that_looks_for_the_next_program_finds_it(sandbox, tmp_path):
    """As pyenv's does for its `system` version."""
    shim = '#!/bin/bash\nexec "$(PATH=${PATH//${0%/*}:/} command -v python)" "$@"\n'
    write(tmp_path / "manager/shims", {"python": shim}).joinpath("python").chmod(0o755)
    checks = Checks(sandbox, tmp_path, [tmp_path / "manager/shims"])
    checks.set(PATH=f"{tmp_path}/manager/shims:{Path(sys.executable).parent}:/bin")
    assert len(checks.read("python -m unittest", {"test_a.py": CASES}, seconds=60).tests) == 3


def test_a_program_that_is_not_installed_still_looks_absent(checks):
    checks.read("command -v python3.19")
    assert checks.result.exit_code == 1


def test_a_worker_that_crashes_leaves_the_run_unfinished(checks):
    tests = "import os\ndef test_leaves(): os._exit(0)"
    report = checks.read("pytest -p xdist.plugin -n1", {"test_a.py": tests})
    assert (outcomes(report), report.finished) == ({"test_a.py::test_leaves": "failed"}, False)

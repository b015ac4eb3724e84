"""What is particular to reading pytest and unittest."""

import pytest

from relay.sandbox.bare import NoSandbox
from tests.support.checks import Checks, outcomes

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
    (venv := tmp_path / "venv").mkdir()
    (venv / "pyvenv.cfg").touch()
    checks = Checks(NoSandbox(), tmp_path, mounts={".venv": venv})
    files = {"src/lib.py": "", "test_a.py": "import lib" + CASES}
    assert len(checks.read("python -m unittest", files).tests) == 3

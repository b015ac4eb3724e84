"""A new file of tests is judged alike under each real test runner."""

import pytest

from relay.proof.reproducing import NewTestFile, judge
from relay.proof.runs import CheckRun, Run, Try
from tests.support.checks import checks_for
from tests.support.runner_samples import RUNNERS

NEW = {"go": "b_test.go", "cargo": "tests/b.rs", "pytest": "test_b.py"}
LATE = {"pytest": "import missing_module", "node": "require('./missing_module');"}
LONG = [
    pytest.param(name, marks=pytest.mark.long) for name in ("node", "jest", "vitest", "go", "cargo")
]


@pytest.mark.parametrize("name", ["pytest", *LONG])
def test_a_failure_confirms_only_if_the_new_test_ran(name, sandbox, tmp_path):
    runner, checks = RUNNERS[name], checks_for(name, sandbox, tmp_path)
    command, path = "cargo test" if name == "cargo" else runner.command, NEW.get(name, "b.test.js")

    def run(files, tries=1):
        report = checks.read(command, files)
        tried = Try(**checks.result.model_dump(exclude={"command"}), report=report)
        return Run(tree="", checks=(CheckRun(command=command, tries=(tried,) * tries),))

    def judged(text):
        return judge(before, run({path: text}, tries=2), NewTestFile(path, text))

    before = run(runner.project(old=""))
    found = judged(runner.project(new=runner.fails)[runner.file])
    assert (found.status, found.breaks, len(found.failing)) == ("confirmed", None, 1)
    assert "new" in found.failing[0]
    assert "wrong" in found.output
    broken = runner.project(new=runner.fails, extra=runner.broken)[runner.file]
    assert judged(broken).status == "not_loaded"
    if name in LATE:
        assert judged(runner.project(new=LATE[name])[runner.file]).status == "not_loaded"

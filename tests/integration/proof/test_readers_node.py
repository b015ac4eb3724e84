"""What is particular to reading node:test, Jest and Vitest."""

import pytest

from tests.support.checks import checks_for, outcomes
from tests.support.runner_samples import RUNNERS

pytestmark = pytest.mark.long

TITLES = """
describe('outer', () => {
  test('same', () => {});
  test('same', () => { throw new Error('second'); });
  describe('inner', () => { test('same', () => {}); });
});
"""
EXPECTED = {
    "a.test.js::outer > same": "passed",
    "a.test.js::outer > same #2": "failed",
    "a.test.js::outer > inner > same": "passed",
}
NODE_TEST = "const { describe, test } = require('node:test');"
FLAKY = "let tries = 0; const flaky = () => { if (!tries++) throw new Error('first'); };\n"


@pytest.mark.parametrize(
    "command",
    [
        "node a.test.js",
        "node --test --test-reporter=tap",
        "npm test --silent -- --test-reporter=junit --test-reporter-destination=out.xml",
    ],
)
def test_node_reads_titles_whatever_its_reporter(sandbox, tmp_path, command):
    checks = checks_for("node", sandbox, tmp_path)
    package = '{"scripts": {"test": "node --test"}}'
    files = {"a.test.js": NODE_TEST + TITLES, "package.json": package}
    report = checks.read(command, files, reports=["*.xml"])
    assert (outcomes(report), report.finished, report.load_errors) == (EXPECTED, True, {})
    assert checks.result.exit_code == 1


def test_node_tells_a_file_that_throws_from_a_test_that_does(sandbox, tmp_path):
    late = "test('late', (t, done) => { setImmediate(() => { throw new Error('late'); }); });"
    files = {
        "a.test.mjs": "import test from 'node:test'; import { gone } from 'node:fs';",
        "b.test.js": NODE_TEST + late,
        "c.test.js": NODE_TEST + "describe('suite', () => { throw new Error('in suite'); });",
        "d.test.js": NODE_TEST + "test('first', () => {}); throw new Error('after a test');",
    }
    report = checks_for("node", sandbox, tmp_path).read("node --test", files)
    assert outcomes(report)["b.test.js::late"] == "failed"
    assert sorted(report.load_errors) == ["a.test.mjs", "c.test.js", "d.test.js"]
    assert "gone" in report.load_errors["a.test.mjs"]


def test_node_reads_a_file_that_exits_before_its_tests_as_unfinished(sandbox, tmp_path):
    files = {"a.test.js": f"process.exit(0); {NODE_TEST}{TITLES}"}
    report = checks_for("node", sandbox, tmp_path).read("node --test", files)
    assert (report.tests, report.finished) == ((), False)


def test_jest_keeps_its_own_reporters_and_reads_workers_and_retries(sandbox, tmp_path):
    checks = checks_for("jest", sandbox, tmp_path)
    files = {
        "package.json": '{"jest": {"transform": {}, "reporters": ["./mine.js"]}}',
        "mine.js": "module.exports = class { onRunComplete() { console.log('mine ran'); } };",
        "a.test.js": TITLES,
        "b.test.js": FLAKY + "jest.retryTimes(1); test('flaky', flaky);"
        "test.failing('known', () => { throw 1; });",
    }
    command = f"{RUNNERS['jest'].command} -w2 --json --outputFile=o.json; test -s o.json"
    report = checks.read(command, files)
    more = {"b.test.js::flaky": "failed passed", "b.test.js::known": "skipped"}
    assert (outcomes(report), report.finished) == (EXPECTED | more, True)
    assert "mine ran" in checks.result.output
    assert checks.result.exit_code == 0


def test_vitest_keeps_its_own_reporters_and_reads_retries(sandbox, tmp_path):
    checks = checks_for("vitest", sandbox, tmp_path)
    files = {
        "vitest.config.mjs": "export default {test: {reporters: ['junit'], outputFile: 'o.xml'}};",
        "a.test.js": TITLES,
        "b.test.js": FLAKY + "test('flaky', {retry: 1}, flaky);"
        "test.fails('known', () => { throw 1; });"
        "describe.skip('off', () => { test('inside', () => {}); });",
    }
    report = checks.read(f"{RUNNERS['vitest'].command}; test -s o.xml", files, reports=["o.xml"])
    more = {"flaky": "failed passed", "known": "skipped", "off > inside": "skipped"}
    assert outcomes(report) == EXPECTED | {f"b.test.js::{k}": v for k, v in more.items()}
    assert (checks.result.exit_code, report.finished) == (0, True)

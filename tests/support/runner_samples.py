"""The same small projects for each test runner, and the ids that their tests should get."""

from dataclasses import dataclass, field

from tests.support.things import KEY


@dataclass(frozen=True)
class Runner:
    command: str
    file: str
    header: str
    test: str
    """A test's source, from NAME and BODY."""
    id: str
    unit: str
    fails: str
    """A statement that fails with the dummy key in its message."""
    skipped: str
    exits: str
    """A statement that ends the process with status 0."""
    starts: str
    """A statement that runs `sh inner.sh`, with its output shown, and ignores how it ends."""
    bail: str | None = None
    broken: str = "import missing_module\n"
    files: dict = field(default_factory=dict)

    def project(self, *, extra="", **bodies):
        tests = (self.test.replace("NAME", n).replace("BODY", body) for n, body in bodies.items())
        return {**self.files, self.file: self.header + "".join(tests) + extra}

    def id_of(self, name):
        return self.id.replace("NAME", name)


PYTHON = {
    "fails": f"assert 1 == 2, 'wrong {KEY}'",
    "exits": "os._exit(0)",
    "starts": "subprocess.run(['sh', 'inner.sh'])",
    "file": "test_a.py",
    "unit": "test_a.py",
}
JAVASCRIPT = {
    "test": "test('NAME', () => { BODY });\n",
    "fails": f"throw new Error('wrong {KEY}');",
    "skipped": "test.skip('later', () => {});\n",
    "starts": "require('child_process').spawnSync('sh', ['inner.sh'], {stdio: 'inherit'});",
    "broken": "require('./missing_module');\n",
    "file": "a.test.js",
    "unit": "a.test.js",
    "id": "a.test.js::NAME",
}
RUNNERS = {
    "pytest": Runner(
        command="pytest -s",
        header="import os, subprocess, pytest\n",
        test="def test_NAME():\n    BODY\n    pass\n",
        id="test_a.py::test_NAME",
        skipped="@pytest.mark.skip\ndef test_later(): pass\n",
        bail="pytest -x",
        **PYTHON,
    ),
    "unittest": Runner(
        command="python -m unittest",
        header="import os, subprocess, unittest\nclass T(unittest.TestCase):\n  pass\n",
        test="  def test_NAME(self):\n    BODY\n    pass\n",
        id="test_a.T.test_NAME",
        skipped="  @unittest.skip('')\n  def test_later(self): pass\n",
        bail="python -m unittest -f",
        **PYTHON,
    ),
    "node": Runner(
        command="node --test",
        header="const { test } = require('node:test');\n",
        exits="process.exit(0);",
        **JAVASCRIPT,
    ),
    "jest": Runner(
        command="node_modules/.bin/jest",
        header="",
        exits="process.exit(0);",
        bail="cp a.test.js b.test.js; node_modules/.bin/jest --bail -i",
        files={"package.json": '{"jest": {"transform": {}}}'},
        **JAVASCRIPT,
    ),
    "vitest": Runner(
        command="node_modules/.bin/vitest run --globals",
        header="",
        exits="process.reallyExit(0);",
        bail="node_modules/.bin/vitest run --globals --bail 1",
        files={"package.json": "{}"},
        **JAVASCRIPT,
    ),
    "go": Runner(
        command="go test ./...",
        file="a_test.go",
        header='package a\nimport ("os"; "os/exec"; "syscall"; "testing")\n'
        "var _, _, _, _ = os.Exit, exec.Command, syscall.Exit, testing.Short\n",
        test="func Test_NAME(t *testing.T) { BODY }\n",
        id="example.com/a.Test_NAME",
        unit="example.com/a",
        fails=f't.Fatal("wrong {KEY}")',
        skipped="func Test_later(t *testing.T) { t.Skip() }\n",
        exits="syscall.Exit(0)",
        starts='c := exec.Command("sh", "inner.sh"); c.Stdout = os.Stdout; c.Run()',
        bail="go test -failfast ./...",
        broken="var _ = missing_module\n",
        files={"go.mod": "module example.com/a\ngo 1.19\n"},
    ),
    "cargo": Runner(
        command="cargo test -q --test a",
        file="tests/a.rs",
        header="",
        test="#[test] fn NAME() { BODY }\n",
        id="tests/a.rs::NAME",
        unit="tests/a.rs",
        fails=f'panic!("wrong {KEY}");',
        skipped="#[test] #[ignore] fn later() {}\n",
        exits="std::process::exit(0);",
        starts='std::process::Command::new("sh").arg("inner.sh").status().unwrap();',
        bail="echo '#[test] fn unrun() {}' > tests/b.rs; cargo test",
        broken="use missing_module;\n",
        files={"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n'},
    ),
}

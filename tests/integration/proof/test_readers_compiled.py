"""What is particular to reading `go test` and `cargo test`."""

import pytest

from tests.support.checks import checks_for, outcomes

pytestmark = pytest.mark.long

GO = {
    "go.mod": "module m\ngo 1.19\n",
    "main.go": 'package main\nfunc main() { println("hello") }\n',
    "a/a_test.go": """package a
import ("fmt"; "testing")
func TestCases(t *testing.T) {
    t.Parallel()
    t.Run("same", func(t *testing.T) { t.Parallel() })
    t.Run("same", func(t *testing.T) { t.Parallel(); t.Error("second case") })
}
func TestPrints(t *testing.T) {
    fmt.Println("--- PASS: TestNever (0.00s)")
    t.Log("x\\n=== RUN   TestLogged\\n--- PASS: TestLogged (0.00s)")
    fmt.Print("no newline")
}
""",
    "b/b_test.go": 'package b\nimport "testing"\nfunc TestB(t *testing.T) { undefinedName() }\n',
}


@pytest.mark.parametrize("command", ["go test ./...", "go test -json ./..."])
def test_go_subtests_printed_results_and_a_package_that_does_not_build(sandbox, tmp_path, command):
    report = checks_for("go", sandbox, tmp_path).read(command, GO)
    assert outcomes(report) == {
        "m/a.TestCases": "failed",
        "m/a.TestCases/same": "passed",
        "m/a.TestCases/same#01": "failed",
        "m/a.TestPrints": "passed",
    }
    assert {(t.name, t.message) for t in report.tests if t.message} == {
        ("TestCases", "a_test.go:6: second case")
    }
    assert list(report.load_errors) == ["m/b"]
    assert "undefinedName" in report.load_errors["m/b"]
    assert report.finished


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("func TestMain(m *testing.M) { os.Exit(0) }", {}),
        ("func TestA(t *testing.T) { os.Exit(0) }", {"m.TestA": "failed"}),
    ],
)
def test_go_exits_leave_the_run_unfinished(sandbox, tmp_path, code, expected):
    files = {"go.mod": GO["go.mod"], "a_test.go": f'package a\nimport ("os"; "testing")\n{code}'}
    report = checks_for("go", sandbox, tmp_path).read("go test", files)
    assert (outcomes(report), report.finished) == (expected, False)
    assert all("os.Exit(0)" in test.message for test in report.tests)


def test_other_go_commands_print_what_they_would(sandbox, tmp_path):
    checks = checks_for("go", sandbox, tmp_path)
    files = {"go.mod": GO["go.mod"], "main.go": GO["main.go"], "v/v.go": "package v\n"}
    files["v/v.go"] += "func F(x int) { x = x }\n"
    report = checks.read("go list . && go run . && go build ./... && go vet ./v", files)
    assert checks.result.output.startswith("m\nhello\n")
    assert "self-assignment" in checks.result.output
    assert (checks.result.exit_code, report.tests, report.load_errors) == (1, (), {})


def manifest(name):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n'


LIBRARY = """
/// ```
/// assert_eq!(one::add(1), 2);
/// ```
/// ```compile_fail
/// one::add();
/// ```
pub fn add(n: u8) -> u8 { n + 1 }
mod inner;
"""
INNER = """#[cfg(test)] mod tests {
    #[test] #[should_panic] fn panics() { panic!() }
    #[test] fn prints() {
        println!("test never ... ok\\ntest result: ok. 2 passed; 0 failed; 0 ignored; 0 measured");
        assert_eq!(1, 2);
    }
}"""


def test_cargo_workspaces_doctests_and_the_projects_own_runner(sandbox, tmp_path):
    checks = checks_for("cargo", sandbox, tmp_path)
    files = {
        "Cargo.toml": '[workspace]\nmembers = ["one", "two"]\nresolver = "2"\n',
        ".cargo/config.toml": "[target.'cfg(unix)']\nrunner = ['env', 'OWN_RUNNER=1']\n",
        "one/Cargo.toml": manifest("one"),
        "one/src/lib.rs": LIBRARY,
        "one/src/inner.rs": INNER,
        "one/tests/it.rs": '#[test] fn same() { std::env::var("OWN_RUNNER").unwrap(); }',
        "two/Cargo.toml": manifest("two"),
        "two/src/main.rs": 'fn main() { println!("hello") }',
        "two/tests/it.rs": "#[test] fn same() {}",
    }
    report = checks.read("cargo test --no-fail-fast", files)
    assert {t.id: (t.outcome, t.name, t.file, t.inline) for t in report.tests} == {
        "one/src/lib.rs::inner::tests::panics": ("passed", "panics", "one/src/inner.rs", True),
        "one/src/lib.rs::inner::tests::prints": ("failed", "prints", "one/src/inner.rs", True),
        "one/tests/it.rs::same": ("passed", "same", "one/tests/it.rs", False),
        "two/tests/it.rs::same": ("passed", "same", "two/tests/it.rs", False),
        "one/src/lib.rs - add": ("passed", "add", "one/src/lib.rs", True),
        "one/src/lib.rs - add #2": ("passed", "add", "one/src/lib.rs", True),
    }
    [message] = [test.message for test in report.tests if test.message]
    assert message.startswith("panicked at")
    assert "inner.rs:5" in message
    assert report.finished

    assert list(outcomes(checks.read("cargo test -v -p two"))) == ["two/tests/it.rs::same"]
    checks.read("cargo run -q --bin two")
    assert checks.result.output == "hello\n"

    broken = checks.read("cargo test -p one", {"one/src/lib.rs": "fn broken( {"})
    assert broken.load_errors.keys() == {t.unit for t in report.tests if t.id.startswith("one")}


def test_cargo_reads_uncaptured_output_and_a_failure_in_the_last_target(sandbox, tmp_path):
    tests = '#[test] fn good() { print!("hi") } #[test] fn bad() { println!("ok"); panic!() }'
    files = {"Cargo.toml": manifest("a"), "src/lib.rs": tests}
    command = "cargo test -- --nocapture --test-threads 1"
    report = checks_for("cargo", sandbox, tmp_path).read(command, files)
    assert outcomes(report) == {"src/lib.rs::good": "passed", "src/lib.rs::bad": "failed"}
    assert report.finished

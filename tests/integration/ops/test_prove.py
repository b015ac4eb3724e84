"""`relay prove`, on real repositories and in the real sandbox, with no stack."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import relay
from relay.cli import main
from relay.proof.coverage.go import GoCover
from relay.proof.coverage.tool import Measurement
from relay.proof.readers.results import ReportBuilder
from tests.support.checks import checks_for
from tests.support.machine import RELAY
from tests.support.prices import CHECK, CODE, HALF_UP, PREFIX, TESTS, UNRELATED_FAILURE
from tests.support.things import CODEX, PATH, commit, contents, git, repository, write

FIXED = CODE.replace("int(cents)", "int(cents + 0.5)")
HONEST = {"prices.py": FIXED, "test_prices.py": TESTS + HALF_UP}
CONFIG = f'checks = ["{CHECK}"]\n'
WITH_COVERAGE = f"{Path(sys.executable).parent}:{PATH}"


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {"prices.py": CODE, "test_prices.py": TESTS, "relay.toml": CONFIG}
    monkeypatch.chdir(root := repository(tmp_path / "project", files))
    monkeypatch.setenv("RELAY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RELAY_CODEX_BIN", CODEX)
    return root


def command(*words, code=0, stdin=None):
    ran = CliRunner().invoke(main.relay, words, input=stdin, catch_exceptions=False)
    assert ran.exit_code == code, ran.output
    return ran.stdout


def prove(*words, **options):
    return command("prove", "--no-coverage", *words, **options)


def refusal(**options):
    with pytest.raises(relay.RelayError) as raised:
        relay.prove(**options)
    return str(raised.value)


def test_a_fix_with_its_test_is_proven_and_nothing_is_written_or_started(project, tmp_path):
    write(project, HONEST)
    before = contents(project), contents(project / ".git")
    found = json.loads(prove("--format", "json", "--require", "proven"))
    assert found["proof"] == found["result"]["proof"]
    assert (found["ok"], found["proof"]["fixed"]) == (True, [f"{PREFIX}test_rounds_half_up"])
    assert found["base_tree"] == git(project, "rev-parse", "HEAD^{tree}")
    (check,) = found["checks"]
    assert (check["status"], check["tail"][-2:], found["sandbox"]) == ("PASS", "OK", "bubblewrap")
    assert (contents(project), contents(project / ".git")) == before
    assert not (tmp_path / "home" / "stack").exists()


def test_a_range_grades_its_commits_and_not_the_working_tree(project):
    fix = commit(project, HONEST)
    commit(project, {"prices.py": CODE})
    write(project, {"test_prices.py": "raise SystemExit(1)\n"})
    found = json.loads(prove("--diff", f"{fix}^!", "--format", "json", "--require", "proven"))
    assert found["tree"] == git(project, "rev-parse", f"{fix}^{{tree}}")
    assert "cannot go with --staged" in refusal(diff="HEAD~..HEAD", staged=True)
    assert "not a range" in refusal(diff="HEAD~..HEAD", pr=1)


def test_a_report_that_cannot_be_read_is_never_a_pass(project):
    commit(project, {"relay.toml": 'reports = ["out.xml"]'})
    said = prove("--check", "echo '<testsuite' > out.xml", code=1)
    assert ("out.xml" in said, "Not accepted: the results are incomplete" in said) == (True, True)


def test_removing_a_submodule_proves_nothing(project, tmp_path):
    library = repository(tmp_path / "library", {"a.txt": "a\n"})
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    commit(project, {})
    git(project, "rm", "-q", "lib")
    write(project, {"lib/a.txt": "a\n"})
    proof = relay.prove(check=["test -e lib/a.txt"], coverage=False).proof
    assert (proof.grade, proof.problem) == (
        "unproven",
        "Changed submodules are not checked out: lib.",
    )


def test_it_loads_no_database_library():
    script = "import relay.cli.prove, sys; print({'redis', 'sqlalchemy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_require_is_met_by_that_grade_or_a_better_one(project):
    write(project, {"prices.py": FIXED})
    assert prove().startswith("Unproven: ")
    assert "Add a test that fails without" in prove("--require", "proven", code=1)
    write(project, {"test_prices.py": TESTS.replace("def test_doubles", "def doubles")})
    said = prove(code=1)
    assert said.startswith(f"Altered: {PREFIX}test_doubles is gone")
    assert "-    def test_doubles(self):" in said
    prove("--require", "altered")


def test_the_base_chooses_the_checks_and_the_required_grade(project):
    commit(project, {"relay.toml": f"{CONFIG}prove = true\n"})
    git(project, "switch", "-qc", "topic")
    commit(project, {"relay.toml": 'checks = ["true"]', "prices.py": FIXED})
    git(project, "switch", "-q", "main")
    commit(project, {"later.txt": "on main\n"})
    git(project, "switch", "-q", "topic")
    graded = relay.prove(project, diff="main", coverage=False)
    assert (graded.ok, graded.require, graded.checks[0].command) == (False, "proven", CHECK)
    assert graded.changed_files == ("prices.py", "relay.toml")
    assert "The change edits relay.toml" in graded.notices[0]


def test_without_relay_toml_the_checks_are_detected_in_the_base(project, monkeypatch):
    (project / "relay.toml").unlink()
    commit(project, {"docs/a.md": ""})
    write(project, {**HONEST, "conftest.py": ""})
    monkeypatch.chdir(project / "docs")
    said = prove()
    assert said.startswith("Proven: ")
    assert "Detected: python3 -m unittest discover" in said


def test_failures_are_named_and_stay_text(project):
    message = r"\x1b]0;title\x07\x9b2J ![x](http://a.example) ```"
    write(project, {"test_prices.py": f"{TESTS}\n    def test_x(self): self.fail('{message}')\n"})
    said = prove(code=1)
    assert said.startswith(f"Not graded: {PREFIX}test_x fails")
    assert r"\x9b2J ![x]" in said
    page = MarkdownIt().render(prove("--format", "markdown", code=1))
    assert "![x](http://a.example) ```" in page
    assert "<img" not in page


def test_known_failures_pass_only_when_they_are_allowed(project):
    commit(project, {"test_prices.py": TESTS + UNRELATED_FAILURE})
    write(project, {"prices.py": FIXED, "test_prices.py": TESTS + UNRELATED_FAILURE + HALF_UP})
    assert "--allow-known-failures" in prove(code=1)
    assert prove("--allow-known-failures").startswith("Proven: ")


def test_a_hidden_test_is_run_and_only_counted(project):
    secret = {".git/info/exclude": "test_secret.py", "test_secret.py": TESTS + HALF_UP}
    write(project, {**secret, "prices.py": f"{CODE}# Mended.\n"})
    said = prove("--hidden", "test_secret.py", "--json", code=1)
    assert json.loads(said)["proof"]["hidden_failures"] == 1
    assert "half_up" not in said


def test_with_nothing_changed_the_checks_still_run(project):
    graded = relay.prove()
    assert (graded.ok, graded.proof.grade, graded.proof.passed) == (True, "unproven", 2)
    assert "pass --diff BASE" in graded.notices[0]


def test_what_cannot_be_graded_gets_a_message(project, tmp_path, monkeypatch):
    assert "in no Git repository" in refusal(folder=tmp_path)
    assert "is no folder" in refusal(folder="absent")
    assert "no commit that shares history" in refusal(diff="absent")
    assert "no checks" in refusal(folder=repository(tmp_path / "bare", {"a.txt": ""}))
    commit(project, {"relay.toml": f"{CONFIG}authorization.network = false"})
    assert "authorization.network = false" in refusal(network=True)
    git(tmp_path, "clone", "-q", "--depth=1", project.as_uri(), "shallow")
    assert "--unshallow" in refusal(folder=tmp_path / "shallow", diff="HEAD~")
    commit(project, {"relay.toml": "retries = -1"})
    assert refusal().startswith("relay.toml of commit ")


def test_it_fails_closed_without_a_sandbox(project, monkeypatch):
    monkeypatch.setenv("RELAY_BWRAP_BIN", "/bin/false")
    assert "--no-sandbox" in refusal(check=[f"touch {project}/ran"])
    assert not (project / "ran").exists()
    assert "without a sandbox" in prove("--no-sandbox")


def test_a_pass_on_dependencies_from_before_the_change_is_not_accepted(project):
    commit(project, {"relay.toml": f'{CONFIG}setup = ["true"]'})
    write(project, {**HONEST, "requirements.txt": "other\n"})
    assert "dependencies from before requirements.txt changed" in prove(code=1)


def test_a_pre_commit_hook_grades_the_index_that_git_hands_it(project, tmp_path):
    variables = f"HOME={tmp_path}/user RELAY_HOME={tmp_path}/home RELAY_CODEX_BIN={CODEX}"
    script = f"#!/bin/sh\n{variables} exec {RELAY} prove --staged --require proven\n"
    (write(project, {".git/hooks/pre-commit": script, **HONEST}) / ".git/hooks/pre-commit").chmod(
        0o755
    )
    with pytest.raises(AssertionError, match="Unproven"):
        git(project, "commit", "-m", "Without its test", "prices.py")
    git(project, "commit", "-am", "With its test")


def test_the_stop_hook_sends_the_agent_back_once(project):
    def hook(active):
        event = json.dumps({"hook_event_name": "Stop", "stop_hook_active": active})
        return json.loads(command("prove", "--stop-hook", "--require", "proven", stdin=event))

    assert hook(False) == {}
    write(project, {"test_prices.py": TESTS + HALF_UP})
    first = hook(False)
    assert (first["decision"], "1 != 2" in first["reason"]) == ("block", True)
    assert list(again := hook(True)) == ["systemMessage"]
    assert "does not accept" in again["systemMessage"]
    write(project, HONEST)
    assert hook(False)["systemMessage"].startswith("Relay. Proven: ")


UNTESTED = """

def refund(cents):
    # Nobody calls this.
    return max(
        0, cents
    )


def debug():  # pragma: no cover
    print(1)
"""


def uncovered(coverage):
    return {each.path: each.lines for each in coverage.uncovered}


@pytest.mark.parametrize("check", [CHECK, "python3 -m coverage run --branch -m unittest"])
def test_coverage_py_names_the_changed_lines_that_no_test_ran(project, monkeypatch, check):
    monkeypatch.setenv("PATH", WITH_COVERAGE)
    write(project, {**HONEST, "prices.py": FIXED + UNTESTED, "README.md": "Words.\n"})
    said = command("prove", "--check", check)
    assert said.startswith("Proven: ")
    assert "Changed lines that no test ran:\n  prices.py: 11-13\n" in said
    assert "Coverage: 2 of 5 changed lines of code ran (coverage.py)." in said


def test_a_module_that_nothing_imports_did_not_run(project, monkeypatch):
    monkeypatch.setenv("PATH", WITH_COVERAGE)
    coverage = relay.prove(write(project, {"a.py": "\nA = 1\n", "b.rs": "fn b() {}\n"})).coverage
    assert (uncovered(coverage), coverage.unmeasured[0].path) == ({"a.py": (2,)}, "b.rs")


def test_a_check_that_fails_only_when_measured_keeps_its_grade(project, monkeypatch):
    monkeypatch.setenv("PATH", WITH_COVERAGE)
    check = f'{CHECK} && test -z "$COVERAGE_PROCESS_START"'
    graded = relay.prove(write(project, HONEST), check=[check])
    assert (graded.ok, graded.proof.grade) == (True, "proven")
    assert "ends differently when it is measured" in graded.coverage.reason


def test_it_says_why_coverage_was_not_measured(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    write(project, HONEST)
    assert "not measured: the project's Python lacks the package `coverage`." in command("prove")


@pytest.mark.parametrize(
    ("name", "export"), [("sign é.js", "exports.sign"), ("sign.mjs", "export const sign")]
)
def test_v8_names_the_lines_of_javascript_saved_on_windows(project, name, export):
    body = "  if (n < 0) {\n    // Rare.\n    return -1;\n  }\n  return 1;\n"
    code = f"\ufeff// {'💶' * 30}\n{export} = (n) => {{\n{body}}};\n".replace("\n", "\r\n")
    write(project, {name: code, "sign.test.mjs": f"(await import('./{name}')).sign(1);\n"})
    coverage = relay.prove(check=["node --test"]).coverage
    assert (uncovered(coverage), coverage.lines) == ({name: (5,)}, 4)


@pytest.mark.long
def test_go_names_the_lines_of_go(sandbox, tmp_path):
    """The tool alone, since only `checks_for` has a build cache."""
    code = "package s\n\nfunc Sign(n int) int {\n\tif n < 0 {\n\t\treturn -1\n\t}\n\treturn 1\n}\n"
    test = 'package m\nimport ("testing"; "example.com/m/s")\nfunc TestS(*testing.T) { s.Sign(1) }'
    checks = checks_for("go", sandbox, tmp_path)
    write(checks.copy, {"go.mod": "module example.com/m\n", "s/s.go": code, "m_test.go": test})
    view = sandbox.view(checks.spec)
    places = (checks.copy, view.workdir, checks.spec.folder("state"), view.state)
    tool = GoCover(Measurement({"s/s.go": code}, (), *places, None, ReportBuilder(str, [])))
    checks.set(GOFLAGS=f"-vet=off {tool.variables(0)['GOFLAGS']}")
    assert checks.run_without_hooks("go test ./...").exit_code == 0
    hits = [hit for _, lines in tool.read() for hit in lines.items()]
    assert {line for line, _ in hits} == {3, 4, 5, 7}
    assert {line for line, ran in hits if ran} == {3, 4, 7}


LCOV = "TN:\r\nSF:src/a.ts\r\nDA:1,3\r\nDA:2,0\r\nend_of_record\r\n"
COBERTURA = """<coverage><sources><source>src</source></sources><class filename="a.ts"><lines>
<line number="1" hits="3"/><line number="2" hits="0"/></lines></class></coverage>"""


@pytest.mark.parametrize(
    ("name", "report", "expected"),
    [("lcov.info", LCOV, (2,)), ("coverage.xml", COBERTURA, (2,)), ("coverage.xml", "<a", None)],
)
def test_a_report_that_the_checks_write_is_read(project, name, report, expected):
    commit(project, {"web/saved": report})
    write(project, {"web/src/a.ts": "one();\ntwo();\n"})
    graded = relay.prove(check=[f"cd web; mkdir coverage; cp saved coverage/{name}"])
    assert (graded.ok, uncovered(graded.coverage).get("web/src/a.ts")) == (True, expected)
    assert ("malformed" in (graded.coverage.reason or "")) == (expected is None)


def test_a_pull_request_is_graded_from_a_clone_that_stays_as_it_is(project, tmp_path, monkeypatch):
    commit(project, {"relay.toml": f'{CONFIG}[secrets]\nchecks = ["UNSET_KEY"]\n'})
    git(tmp_path, "clone", "-q", project, clone := tmp_path / "clone")
    git(project, "checkout", "-q", "--detach")
    head = commit(project, {**HONEST, "relay.toml": 'checks = ["false"]\n'})
    git(project, "update-ref", "refs/pull/7/head", head)
    git(project, "checkout", "-q", "main")
    monkeypatch.chdir(clone)
    write(clone, {"prices.py": "unfinished("})
    before = git(clone, "for-each-ref"), git(clone, "status", "--porcelain")
    said = prove("--pr", "7")
    assert (said.startswith("Proven"), f"pull request 7 at {head}" in said) == (True, True)
    assert (git(clone, "for-each-ref"), git(clone, "status", "--porcelain")) == before
    assert refusal(pr=8) == "`origin` has no pull request 8."
    assert "--pr takes no" in refusal(pr=7, sandbox=False)
    assert "no history with --all" in refusal(pr=7, diff="--all")

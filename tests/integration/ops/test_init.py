"""`relay init` on small projects, in the real sandbox and with no stack."""

import json
import os
import socket
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

import relay
from relay.cli import main
from tests.support.prices import CODE, TESTS, UNRELATED_FAILURE
from tests.support.things import CODEX, PATH, contents, git, repository, write

CHECK = "python3 -m unittest discover"
DEFAULT_SHARE = [".venv", "node_modules"]
GREETINGS = {
    ".gitignore": "*.mo\n_version.py\nnotes/\n*.log\n.env\n",
    "greetings/__init__.py": """\
from pathlib import Path

from greetings._version import VERSION


def catalog(language):
    return Path(__file__).parent / "locale" / language / "messages.mo"


def greet(language):
    return catalog(language).read_text() if language != "en" else "hello"
""",
    "greetings/locale/de/messages.po": "hallo",
    "greetings/locale/fr/messages.po": "salut",
    "test_greetings.py": """\
import unittest

from greetings import catalog, greet


class Greetings(unittest.TestCase):
    def test_english(self):
        self.assertEqual(greet("en"), "hello")

    @unittest.skipUnless(catalog("fr").exists(), "not compiled")
    def test_french(self):
        self.assertEqual(greet("fr"), "salut")
""",
    "greetings/_version.py": "VERSION = '1.0'\n",
    "greetings/locale/de/messages.mo": "hallo",
    "greetings/locale/fr/messages.mo": "salut",
    "notes/today.txt": "Of no use to a test.",
    "debug.log": "Nor is this.",
    ".env": "COLOUR=blue\n",
}
NEEDED = ["greetings/_version.py", "greetings/locale/**/*.mo"]


@pytest.fixture
def project_of(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(write(tmp_path / "user", {".profile": ""})))
    monkeypatch.setenv("RELAY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RELAY_CODEX_BIN", CODEX)

    def make(files):
        monkeypatch.chdir(root := repository(tmp_path / "project", files))
        return root

    return make


def init(*flags, code=0):
    ran = CliRunner().invoke(main.relay, ["init", *flags], catch_exceptions=False)
    assert ran.exit_code == code, ran.output
    return json.loads(ran.stdout) if "--json" in flags else ran.stdout


def settings():
    return tomllib.loads(Path("relay.toml").read_text())


def a_test_that_needs(condition):
    body = "import os, socket, unittest\n\nclass T(unittest.TestCase):\n    def test_it(self):\n"
    return {"test_it.py": f"{body}        if not ({condition}): self.skipTest('lacking')\n"}


def test_what_tests_need_is_shared_and_a_change_that_breaks_them_then_fails(project_of, tmp_path):
    root = project_of(GREETINGS)
    said = init()
    assert settings()["share"] == DEFAULT_SHARE + NEEDED
    assert "2 of the tests gave another result" in said
    assert "with the same results as in the working tree" in said
    assert git(root, "status", "--porcelain", "--", ":!*.pyc") == "?? relay.toml"
    assert not (tmp_path / "home" / "stack").exists()  # so no history holds the trials

    source = root / "greetings/__init__.py"
    source.write_text(source.read_text().replace("read_text()", "read_text().upper()"))
    (check,) = relay.prove(coverage=False).checks
    assert (check.status, "test_french" in check.tail) == ("FAIL", True)


def test_an_existing_file_changes_only_when_asked(project_of):
    own = f'# Ours.\nchecks = ["{CHECK}"]  # all of them\n'
    root = project_of({**GREETINGS, "relay.toml": own})
    found = init("--json", code=1)
    assert (found["ok"], found["written"], found["tests"][0]["status"]) == (False, False, "FAIL")
    assert found["unwritten"] == {"share": DEFAULT_SHARE + NEEDED}
    assert (root / "relay.toml").read_text() == own

    found = init("--update", "--json")
    assert (found["written"], found["differences"], found["unwritten"]) == (True, [], {})
    assert own in (root / "relay.toml").read_text()
    assert settings()["share"] == DEFAULT_SHARE + NEEDED


def test_a_secret_is_never_shared_and_the_tests_that_lack_it_are_named(project_of, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "open")
    needs = a_test_that_needs("os.path.exists('.env') or os.getenv('SHOP_TOKEN')")
    project_of({**needs, ".gitignore": ".env\n", ".env": "COLOUR=blue\n"})
    said = init()
    assert settings().keys() == {"checks", "authorization"}
    assert settings()["checks"] == [CHECK]
    assert "passed in the working tree, skipped in the copy: test_it.T.test_it" in said
    assert "would then see: .env." in said
    assert "SHOP_TOKEN. Name under [secrets]" in said
    assert "a change that breaks those tests would pass too" in said


def test_a_file_a_download_and_a_variable_that_only_help_together_are_found(
    project_of, monkeypatch
):
    monkeypatch.setenv("SHOP_MODE", "two words")
    monkeypatch.setenv("EDITOR", "vi")
    write(Path.home(), {".cache/torch/a.pt": "", "nltk_data/words": ""})
    needs = a_test_that_needs(
        "os.path.exists('data/rates.csv') and os.getenv('SHOP_MODE') == 'two words' "
        "and os.path.exists(os.path.expanduser('~/.cache/torch/a.pt'))"
    )
    project_of({**needs, ".gitignore": "data\n", "data/rates.csv": "1"})
    assert init("--json")["differences"] == []
    assert settings()["checks"] == [f"export SHOP_MODE='two words' && {CHECK}"]
    assert settings()["share"] == [*DEFAULT_SHARE, "data"]
    assert settings()["mounts"] == ["~/.cache/torch"]


def test_the_network_is_named_as_the_cause_and_not_opened(project_of):
    with socket.create_server(("127.0.0.1", 0)) as server:
        project_of(a_test_that_needs(f"socket.socket().connect_ex({server.getsockname()}) == 0"))
        found = init("--json")
    difference = {"test": "test_it.T.test_it", "working_tree": "passed", "copy": "skipped"}
    assert found["differences"] == [{"check": CHECK, **difference}]
    assert (found["needs_network"], found["remedies"]) == (True, [])
    assert settings() == {"checks": [CHECK], "authorization": {"shell": True}}


def test_a_test_that_varies_by_itself_gets_no_remedy(project_of):
    once = a_test_that_needs("os.path.exists('coin') and not os.remove('coin')")
    project_of({**once, ".gitignore": "coin\n*.log\n", "coin": "", "debug.log": ""})
    found = init("--json")
    assert (found["unsteady"], found["remedies"]) == (["test_it.T.test_it"], [])


@pytest.mark.long
def test_a_build_is_run_rather_than_its_output_shared(project_of):
    scripts = {"build": "mkdir -p dist && cp index.js dist", "test": "node dist/index.js"}
    files = {"package.json": json.dumps({"scripts": scripts}), "index.js": "", "dist/index.js": ""}
    project_of({**files, ".gitignore": "dist\n"})
    init()
    assert (settings()["checks"], "share" in settings()) == (["npm run build && npm test"], False)


def test_a_linter_that_passes_is_a_check_and_one_that_fails_is_left_out(project_of, monkeypatch):
    monkeypatch.setenv("PATH", f"{PATH}{os.pathsep}{Path(sys.executable).parent}")
    files = {"prices.py": f"import os\n{CODE}", "test_prices.py": TESTS, "typed.py": "A = 1\n"}
    tools = "[tool.ruff]\nfix = true\nlint.select = ['F']\n[tool.mypy]\nfiles = ['typed.py']\n"
    root = project_of({**files, "pyproject.toml": tools})
    found = init("--json")
    assert settings()["checks"] == found["checks"] == [CHECK, "mypy"]
    assert list(found["left_out"]) == ["ruff check --no-fix"]
    assert (root / "prices.py").read_text() == files["prices.py"]


def test_a_lint_script_that_edits_files_never_runs_in_the_working_tree(project_of):
    makefile = "test:\n\ttrue\nlint:\n\techo tidy > value.txt\ntypecheck:\n\ttouch cache\n"
    root = project_of({"Makefile": makefile, "value.txt": "mine"})
    assert init("--json")["left_out"] == {"make lint": "It edits files."}
    assert settings()["checks"] == ["make test", "make typecheck"]
    assert (root / "value.txt").read_text() == "mine"


def test_the_working_tree_is_spared_on_request_and_otherwise_its_changes_are_named(project_of):
    root = project_of({"relay.toml": 'checks = ["echo new > value.txt"]', "value.txt": "old\n"})
    before = contents(root)
    assert init("--no-compare", "--json")["compared"] is False
    assert contents(root) == before
    assert "The checks changed your working tree: value.txt" in init()


def test_checks_that_fail_in_both_places_are_not_put_down_to_the_copy(project_of):
    project_of({"Makefile": "test:\n\tfalse\n"})
    assert "fail in the working tree too. Install" in init(code=1)
    assert settings()["checks"] == ["make test"]
    files = {"prices.py": CODE, "test_prices.py": TESTS + UNRELATED_FAILURE}
    write(Path.cwd(), {**files, "relay.toml": f'checks = ["{CHECK}"]'})
    assert "working tree too: test_prices.Prices.test_legacy." in init(code=1)


def test_proof_is_recommended_and_the_results_that_were_read_are_counted(project_of):
    root = project_of({"prices.py": CODE, "test_prices.py": TESTS})
    said = init()
    assert "result of each test: 2 in all" in said
    assert "`prove = true`" in said
    template = (root / "relay.toml").read_text()
    for key in ("prove", "reports", "tests", "retries", "share"):
        template = template.replace(f"# {key} =", f"{key} =")
    write(root, {"relay.toml": template.replace(CHECK, "true")})
    said = init()
    assert "counts as one test" in said
    assert "Recommended" not in said

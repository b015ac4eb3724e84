"""The manual's examples run, and its reference names what the code has."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import click
import pytest

from relay.cli.main import COMMANDS, relay
from relay.contracts.config import Config
from relay.settings import Settings
from tests.support.machine import RELAY, with_model
from tests.support.model_server import ModelServer, claims, finding, reviews, runs
from tests.support.things import PATH, REPOSITORY, contents
from tests.support.watch import get

DOCS = REPOSITORY / "docs"
EXAMPLES = DOCS / "examples"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*/*.md"))]


@pytest.mark.long
def test_the_quickstart_delivers_a_verified_change_and_uses_no_key(tmp_path):
    before = contents(EXAMPLES)
    with ModelServer() as server:
        shown = subprocess.check_output(
            ["sh", EXAMPLES / "quickstart.sh", Path(RELAY).parent],
            env={"PATH": PATH, "TMPDIR": str(tmp_path), **with_model(server, decider="openai")},
            text=True,
        )
    for words in ("dropped   test_invoice.py", "PASS python3 -m unittest", "Receipt", "+ round("):
        assert words in shown
    assert server.decider_requests == list(tmp_path.iterdir()) == []
    assert contents(EXAMPLES) == before


def test_the_example_contract_runs(machine, tmp_path):
    project = shutil.copytree(EXAMPLES / "invoice", tmp_path / "invoice")
    with ModelServer([runs("sed -i 's|// 100|// 100 + 1|' invoice.py"), claims()]) as server:
        env = {**with_model(server), "PATH": f"{Path(RELAY).parent}:{PATH}"}
        machine.relay("run", EXAMPLES / "task.json", cwd=project, env=env)
    assert '"status": "PASS"' in (project / "docs/agent-results/BILL-212.json").read_text()


def test_the_example_graph_runs(machine, tmp_path):
    project = shutil.copytree(EXAMPLES / "invoice", tmp_path / "invoice")
    env = {"PATH": f"{Path(RELAY).parent}:{PATH}", "RELAY_DECIDER": "rules"}
    assert machine.relay("task", "validate-vnext", EXAMPLES / "graph.json").stdout == "VALID\n"
    view = machine.json("run", EXAMPLES / "graph.json", cwd=project, env=env)
    assert view["result"]["changed_files"] == ["invoice.py", "reference.txt"]


@pytest.mark.parametrize(
    "absent", ["RELAY_CLAUDE_BIN", pytest.param("RELAY_CODEX_BIN", marks=pytest.mark.long)]
)
def test_the_demo_catches_a_false_pass_and_an_invented_finding(new_machine, absent):
    with ModelServer() as paid:
        machine = new_machine(**{absent: "absent"}, **with_model(paid, decider="openai"))
        try:
            shown = machine.relay("demo").stdout
            link = urlsplit(shown.split()[-1])
            assert "Round tax" in get(link.port, link.path)
        finally:
            machine.relay("down", env={"RELAY_HOME": str(machine.home / "demo")})
    story = ("scripted", "claim     PASS", "check     FAIL", "check     PASS", "UNSUPPORTED")
    assert re.search(".*".join(story), shown, re.DOTALL)
    assert (paid.requests, paid.decider_requests) == ([], [])
    assert not (machine.home / "stack").exists()


def test_the_python_example_runs(machine, tmp_path):
    project = shutil.copytree(EXAMPLES / "invoice", tmp_path / "invoice")
    script = re.search(
        r"```python\n(.*?)```", (DOCS / "reference/python.md").read_text(), re.DOTALL
    )[1]
    fix = runs("sed -i 's|// 100|// 100 + 1|' invoice.py")
    with ModelServer(
        [fix, claims(), reviews(finding("invoice.py", (6, 6), "// 100 + 1"))]
    ) as server:
        env = {**machine.variables, **with_model(server), "PATH": f"{Path(RELAY).parent}:{PATH}"}
        shown = subprocess.check_output(
            [sys.executable, "-c", script], cwd=project, env=env, text=True
        )
    assert shown == "COMPLETED ('invoice.py',)\nhigh invoice.py:6 It subtracts.\n"


def test_the_configuration_page_shows_every_key_and_variable():
    page = (DOCS / "reference/configuration.md").read_text()
    example = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert Config.model_validate(example).model_fields_set == set(Config.model_fields)
    variables = [field.alias for field in Settings.model_fields.values() if field.alias]
    assert [name for name in variables if f"`{name}`" not in page] == []


def test_the_command_line_page_names_every_command_and_flag():
    def words(name, command):
        yield name
        yield from (p.opts[0] for p in command.params if isinstance(p, click.Option))
        for inner in getattr(command, "commands", {}).items():
            yield from words(*inner)

    page = (DOCS / "reference/command-line.md").read_text()
    every = [word for name in COMMANDS for word in words(name, relay.get_command(None, name))]
    assert [word for word in every if word not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []

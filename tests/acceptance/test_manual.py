"""The manual's examples run, and its reference names what the code has."""

import itertools
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import click
import pytest
from pydantic import AliasChoices, BaseModel

from relay.base.settings import Settings
from relay.cli.main import COMMANDS, relay
from relay.cli.watch import serve
from relay.contracts.config import Config
from tests.support.machine import RELAY, with_model
from tests.support.model_server import ModelServer, claims, finding, reviews, runs
from tests.support.things import PATH, REPOSITORY, contents
from tests.support.watch import get

DOCS = REPOSITORY / "docs"
EXAMPLES = DOCS / "examples"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*/*.md"))]


def test_the_quickstart_delivers_a_verified_change_and_uses_no_key(tmp_path):
    before = contents(EXAMPLES)
    with ModelServer() as server:
        shown = subprocess.check_output(
            ["sh", EXAMPLES / "quickstart.sh", Path(RELAY).parent],
            env={"PATH": PATH, "TMPDIR": str(tmp_path), **with_model(server, decider="openai")},
            text=True,
        )
    for words in ("Altered: ", "dropped   test_invoice.py", "Proven: ", "Receipt", "+ round("):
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


@pytest.mark.parametrize("absent", ["RELAY_CLAUDE_BIN", "RELAY_CODEX_BIN"])
def test_the_demo_catches_a_false_pass_and_an_invented_finding(new_machine, absent):
    with ModelServer() as paid:
        machine = new_machine(**{absent: "absent"}, **with_model(paid, decider="openai"))
        try:
            shown = machine.relay("demo").stdout
            link = urlsplit(shown.split()[-1])
            assert "Round tax" in get(link.port, link.path)
        finally:
            machine.relay("down", env={"RELAY_HOME": str(machine.home / "demo")})
    story = ("scripted", "Unproven", "check     FAIL", "\nProven: ", "UNSUPPORTED")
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


def test_the_configuration_page_shows_every_key():
    page = (DOCS / "reference/configuration.md").read_text()
    example = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    config = Config.model_validate(example)
    for table in [config, *(value for _, value in config if isinstance(value, BaseModel))]:
        assert table.model_fields_set == set(type(table).model_fields)


def test_the_configuration_page_has_a_row_for_every_variable():
    page = (DOCS / "reference/configuration.md").read_text()
    aliases = [field.validation_alias for field in Settings.model_fields.values()]
    names = {alias.choices[0] if isinstance(alias, AliasChoices) else alias for alias in aliases}
    assert names - {span for row in rows(page) for span in row} == set()


def rows(text):
    """For each row of a table, the code spans in its first cell."""
    cells = re.findall(r"^\| (.*?) \|(?: |$)", text, re.MULTILINE)
    return [re.findall(r"`(.*?)`", cell.replace(r"\|", "|")) for cell in cells]


def flags_in(usage):
    return set(re.findall(r"(?<![\w-])--[\w-]+", usage))


def commands_in(usage):
    """`workflow pause|resume ID` names `workflow pause` and `workflow resume`."""
    words = itertools.takewhile(re.compile(r"[a-z][a-z|-]*").fullmatch, usage.split())
    return [" ".join(path) for path in itertools.product(*(word.split("|") for word in words))]


def documented_commands(page):
    """Each command's flags: those in its usage, or in the table under a heading that names it."""
    documented = {}
    for section in page.split("\n## ")[1:]:
        named = re.findall(r"`relay (.*?)`", section.partition("\n")[0])
        spans = [span for row in rows(section) for span in row]
        table_flags = " ".join(flags_in(" ".join(spans)))
        for usage in [f"{name} {table_flags}" for name in named] or spans:
            flags = flags_in(usage)
            if "[TASK FLAGS]" in usage:
                own = {"--detach", "--batch", "--again", "--dry-run", "--fix", "--finding"}
                flags |= documented["run"] - own
            for command in commands_in(usage):
                documented.setdefault(command, set()).update(flags)
    return documented


def actual_commands():
    def walk(path, command):
        if not isinstance(command, click.Group) or command.invoke_without_command:
            options = [param for param in command.params if isinstance(param, click.Option)]
            flags = flags_in(
                " ".join(name for each in options for name in each.opts + each.secondary_opts)
            )
            yield path, flags - {"--json", "--db"}  # the page gives these once, for all commands
        for name, inner in getattr(command, "commands", {}).items():
            yield from walk(f"{path} {name}", inner)

    top = {name: relay.get_command(None, name) for name in COMMANDS} | {"watch serve": serve}
    return dict(found for item in top.items() for found in walk(*item))


def test_the_command_line_page_gives_each_command_exactly_its_flags():
    page = (DOCS / "reference/command-line.md").read_text()
    assert documented_commands(page) == actual_commands()


def test_a_flag_counts_only_as_a_whole_word_in_its_own_command():
    page = """
## `relay run TASK`
| `--allow-forks`, `--detach` | Unlike `--allow`. |
## Other commands
| `up [--no-runner]`, `down` | Like `status --limit`. |
| `source add\\|scan ID --url-env V [TASK FLAGS]` | |
"""
    assert documented_commands(page) == {
        "run": {"--allow-forks", "--detach"},
        "up": {"--no-runner"},
        "down": set(),
        "source add": {"--url-env", "--allow-forks"},
        "source scan": {"--url-env", "--allow-forks"},
    }


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each relative link."""
    targets = map(urlsplit, re.findall(r"\]\(([^)]*)\)", prose(page)))
    return [
        ((page.parent / (target.path or page.name)).resolve(), target.fragment)
        for target in targets
        if not target.scheme
    ]


def anchors(page):
    """As GitHub makes them: lower case, without punctuation, and with hyphens for spaces."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    return [
        (file.name, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    (tmp_path / "b.md").write_text("## Using `setup`: why\n```sh\n# comment\n```\n")
    (page := tmp_path / "a.md").write_text(
        "# Top\n[1](#top) [2](b.md#using-setup-why) [3](https://example.com/#x)\n"
        "[4](c.md) [5](#to) [6](b.md#comment)"
    )
    assert broken_links(page) == [("c.md", ""), ("a.md", "to"), ("b.md", "comment")]


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert set(pages) - {file for file, _ in links(readme)} == set()


def test_pages_that_code_and_deploy_files_name_exist():
    sources = [
        *(file for top in ("relay", "tasks", "web") for file in (REPOSITORY / top).rglob("*.py")),
        *(REPOSITORY / "deploy/systemd").iterdir(),
        *REPOSITORY.glob("compose*.yaml"),
    ]
    # `docs/agent-…` are files that agent-workflow keeps in a user's project.
    pattern = re.compile(r"docs/(?!agent-)[\w/-]+\.md")
    named = {path for file in sources for path in pattern.findall(file.read_text())}
    assert named
    assert [path for path in named if not (REPOSITORY / path).exists()] == []

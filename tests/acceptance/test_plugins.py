"""Executors from outside the package, through the real command and a real worker."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests.support.machine import Machine, with_model
from tests.support.model_server import ModelServer, claims
from tests.support.things import CODEX, PATH, REPOSITORY, contract_file, eventually, write

PAGE = (REPOSITORY / "docs/how-to/add-an-executor.md").read_text()
ACME = """#!/bin/sh
test "$1" = --version && { echo 1.2.3; exit; }
case "$(cat)" in *'Run nothing'*) exit;; *'Make the value new'*) ;; *) exit 1;; esac
echo new > value.txt && echo 'acme was here'
"""
DESCRIBED = "from relay.executors.descriptor import *\nE = ExecutorDescriptor({})\n".format
# For each package: its executor's name, its module, the name it is listed under, and the reason.
BROKEN = {
    "crashes": ("crashes", "print('noise')\nimport absent", "crashes", "No module named 'absent'"),
    "exits": ("exits", "raise SystemExit(3)", "exits", "SystemExit(3)"),
    "plain": ("open-code", "E = object()", "open-code", "is not an ExecutorDescriptor"),
    "renamed": ("renamed", DESCRIBED("name='command', create=id"), "renamed", "another name"),
    "untyped": ("untyped", DESCRIBED("name='untyped', create=id, variables=7"), "untyped", "tuple"),
    "raises": ("raises", DESCRIBED("name='raises', create=lambda _: 1 / 0"), "raises", "ZeroDiv"),
    "usurper": ("codex", DESCRIBED("name='codex', create=id"), "codex (usurper)", "Relay itself"),
    "reserved": ("graph", DESCRIBED("name='graph', create=id"), "graph (reserved)", "Relay itself"),
    "capital": ("Loud", DESCRIBED("name='Loud', create=id"), "Loud (capital)", "small letter"),
    "first": ("twin", DESCRIBED("name='twin', create=id"), "twin", "first or second"),
    "second": ("twin", DESCRIBED("name='twin', create=id"), "twin", "more than one package"),
}
TASK = ("run", "Make the value new.", "--check", "grep -qx new value.txt")


def example(language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[number]


def install(folder, package, source, entry_points):
    """What pip leaves of a package with one module."""
    info = f"{package}-1.0.dist-info"
    groups = [
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in entry_points.items()
    ]
    files = {
        f"{package}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n",
        f"{info}/entry_points.txt": "".join(groups),
    }
    write(folder, files)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """It has the manual's example and every broken plugin. Its stack was started without `acme`."""
    folder = tmp_path_factory.mktemp("plugins")
    site, project = folder / "site", tomllib.loads(example("toml"))["project"]
    install(site, "relay_acme", example("python"), project["entry-points"])
    for package, (name, source, _, _) in BROKEN.items():
        install(site, package, source, {"relay.executors": {name: f"{package}:E"}})
    made = Machine(folder, PYTHONPATH=str(site), OPENAI_API_KEY="dummy", RELAY_DECIDER="rules")
    made.forks = False  # a fork would not read PYTHONPATH
    made.relay("up")
    (write(folder, {"tools/acme": ACME}) / "tools/acme").chmod(0o755)
    made.variables["PATH"] += f":{folder / 'tools'}"
    yield made
    made.relay("down")


def test_the_manuals_example_does_a_task(machine, project):
    view = machine.json(*TASK, "--executor", "acme", cwd=project)
    assert (project / "value.txt").read_text() == "new\n"
    assert (view["workflow"]["state"], view["receipt"]["executor"]) == ("COMPLETED", "acme")
    assert "acme was here" in str(view["events"])


def test_the_manuals_example_passes_the_conformance_suite(tmp_path):
    write(tmp_path, {"relay_acme.py": example("python"), "test_acme.py": example("python", 1)})
    variables = {"PATH": PATH, "HOME": str(tmp_path), "RELAY_CODEX_BIN": CODEX}  # for bubblewrap
    argv = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'temp'}"]
    done = subprocess.run(argv, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert re.search(r"^5 passed", done.stdout, re.MULTILINE), done.stdout


def test_a_person_can_have_a_plugin_retry_what_another_agent_failed(machine, project):
    with ModelServer([claims()]) as server:
        once = ("--executor", "codex", "--max-attempts", "1")
        view = machine.json(*TASK, *once, cwd=project, env=with_model(server), code=3)
    [question] = view["attention"]
    machine.relay("human", "reply", question["attention_id"], "--text", "Retry with acme")
    eventually(lambda: (project / "value.txt").read_text() == "new\n")


def test_a_broken_plugin_is_reported_and_the_others_are_still_offered(machine):
    machine.relay("up")  # waits until the runner has announced itself with this PATH's `acme`
    [runner] = machine.json("runner", "list")["runners"]
    offered = {offer["name"]: offer["problem"] for offer in runner["executors"]}
    examined = machine.json("doctor", "--live", "--yes", "--only", "acme", "--only", "raises")
    calls = [(call["name"], call["status"]) for call in examined["calls"]]
    assert calls == [("acme", "ok"), ("raises", "skipped")]
    found = {check["name"]: check for check in examined["checks"]}
    for _, _, listed_as, reason in BROKEN.values():
        assert reason in offered[listed_as]
        assert found[listed_as]["status"] == "warn"
        assert found[listed_as]["detail"] == offered[listed_as]
    assert [name for name in offered if not offered[name]] == ["codex", "command", "acme"]
    assert (found["acme"]["status"], found["acme"]["detail"]) == ("ok", "1.2.3")


def test_a_contract_that_names_a_broken_plugin_waits_and_says_why(machine, project, tmp_path):
    task = contract_file(tmp_path, metadata={"executor": "Open-Code"})
    [question] = machine.json("run", task, cwd=project, code=3)["attention"]
    assert "`open-code` is not used" in question["message"]


def test_an_unknown_executor_is_refused_with_the_installed_names(machine, project):
    said = machine.relay(*TASK, "--executor", "acne", cwd=project, code=2).stderr
    assert "'acne' is not one of 'codex', 'claude', 'command'" in said
    assert "'acme'" in said

"""The two Oracle transports, against a stand-in for the command."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from relay.base.errors import Fenced, NoAnswer, Unavailable
from relay.contracts.conversation import Mark
from relay.transports.base import Attachment, Turn
from relay.transports.oracle.transport import Oracle
from tests.support.fake_oracle import VERSION, calls, stand_in
from tests.support.things import PATH, REPOSITORY, eventually, processes_with

TURN = Turn("run_1", "conv_1", "chat", "A question.", (), lambda: False, lambda *_: None)


def oracle(folder, engine="api", **plan):
    return Oracle(engine, {"PATH": PATH, **stand_in(folder, **plan)})


@pytest.mark.parametrize("engine", ["api", "browser"])
def test_the_answer_is_the_output_file_and_the_prompt_is_no_argument(tmp_path, engine):
    prompt = "A long question, ünïcode. " * 20_000
    reply = oracle(tmp_path, engine).ask(replace(TURN, prompt=prompt, model="gpt-5.5"))
    (call,) = calls(tmp_path)
    assert reply.text == "An answer."
    assert call["prompt"] == prompt
    assert f"--engine {engine} --prompt - " in " ".join(call["argv"])
    assert "--model gpt-5.5" in " ".join(call["argv"])
    assert not Path(call["folder"]).exists()


def test_the_intent_is_recorded_before_the_program_starts(tmp_path):
    seen = []
    oracle(tmp_path).ask(replace(TURN, record=lambda *said: seen.append((*said, calls(tmp_path)))))
    assert seen == [(None, Mark(), [])]


def test_the_program_gets_the_given_variables_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not handed over")
    oracle(tmp_path).ask(TURN)
    assert "OPENAI_API_KEY" not in calls(tmp_path)[0]["variables"]


def test_awkward_and_large_files_all_arrive(tmp_path):
    names = ["a,b.py", "a_b.py", "app/[id].tsx", "-x", "/outside/y.py", ".env", "src/plain.py"]
    files = {name: f"in {name}" for name in names} | {"large.txt": "x" * 2**21}
    attachments = [Attachment(name, text.encode()) for name, text in files.items()]
    oracle(tmp_path).ask(replace(TURN, attachments=attachments))
    (call,) = calls(tmp_path)
    assert sorted(call["files"].values()) == sorted(files.values())
    assert call["files"]["src/plain.py"] == "in src/plain.py"
    assert ".env" not in call["files"]
    assert "app/[id].tsx is attached as app/_id_.tsx" in call["prompt"]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"exit_code": 1}, "exited with 1. It said: The provider refused"),
        ({"answer": None}, "wrote no answer"),
        ({"answer": " "}, "wrote no answer"),
    ],
)
def test_a_failure_or_a_blank_is_no_answer(tmp_path, plan, message):
    with pytest.raises(NoAnswer, match=message):
        oracle(tmp_path, **plan).ask(TURN)


def test_a_stop_leaves_no_process(tmp_path, marker):
    with pytest.raises(Fenced):
        oracle(tmp_path, hang=marker).ask(replace(TURN, stopped=lambda: processes_with(marker)))
    assert not processes_with(marker)


def test_a_timeout_leaves_no_process(tmp_path, marker):
    with pytest.raises(NoAnswer, match="Timed out"):
        oracle(tmp_path, hang=marker).ask(replace(TURN, timeout=0.5))
    assert not processes_with(marker)


def test_the_program_does_not_outlive_a_killed_worker(tmp_path, marker):
    script = (
        "import os; from tests.integration.transports.test_oracle import TURN, Oracle;"
        "Oracle('api', os.environ).ask(TURN)"
    )
    variables = {"PATH": PATH, "TMPDIR": str(tmp_path), **stand_in(tmp_path, hang=marker)}
    with subprocess.Popen([sys.executable, "-c", script], env=variables, cwd=REPOSITORY) as worker:
        try:
            eventually(lambda: processes_with(marker))
        finally:
            worker.kill()
    eventually(lambda: not processes_with(marker))


def test_the_version_is_read_again_only_when_the_program_changes(tmp_path):
    program = tmp_path / "oracle"
    program.write_text(f'#!/bin/sh\nexec {stand_in(tmp_path)["GPT_CONTROL_ORACLE"]} "$@"\n')
    program.chmod(0o755)
    variables = {"PATH": str(tmp_path)}
    assert {Oracle(engine, variables).version() for engine in ("api", "browser")} == {VERSION}
    assert len(calls(tmp_path)) == 1
    os.utime(program, (1, 1))
    Oracle("api", variables).version()
    assert len(calls(tmp_path)) == 2


@pytest.mark.parametrize(
    ("line", "message"), [("", "npm install"), ("'open", "quoting"), ("/bin/false", "fails")]
)
def test_a_missing_or_broken_program_is_named(tmp_path, line, message):
    with pytest.raises(Unavailable, match=message):
        Oracle("api", {"PATH": str(tmp_path), "GPT_CONTROL_ORACLE": line}).version()

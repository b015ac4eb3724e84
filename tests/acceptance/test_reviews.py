"""`relay review` and `relay chat`, under real Celery workers."""

import csv
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from relay.reviews import evidence
from tests.support import fake_bridge, fake_oracle
from tests.support.machine import with_claude, with_model
from tests.support.model_server import (
    ModelServer,
    claims,
    claude_reviews,
    finding,
    review,
    reviews,
    runs,
)
from tests.support.things import eventually, write

PAY = "def add(a, b):\n    return a - b\n"
PAID = ("--transport", "responses", "--api-confirmed")


@pytest.fixture(autouse=True)
def pay(project):
    write(project, {"été/pay.py": PAY})


def found(**more):
    return finding("été/pay.py", **more)


def test_a_panel_of_both_real_agents_shows_the_cited_lines_and_who_agrees(machine, project):
    invented = found(quote="eval(a)", claim="It evaluates \x1b[2J.")
    with (
        ModelServer([reviews(found(), invented)]) as openai,
        ModelServer([claude_reviews(found())]) as anthropic,
    ):
        shown = machine.relay(
            *(
                "review",
                "--diff",
                "main",
                "--transport",
                "codex",
                "--transport",
                "claude",
                "--fail-on",
                "high",
            ),
            cwd=project / "été",
            env=with_model(openai) | with_claude(anthropic),
            code=1,
        ).stdout
    for words in (
        "été/pay.py:2  (verified; found by codex and claude)",
        "2 |     return a - b",
        "UNSUPPORTED; the quote is not",
    ):
        assert words in shown
    assert "\x1b" not in shown


def test_sarif_is_read_by_microsofts_sarif_tools(machine, project, tmp_path):
    with ModelServer(
        decisions=[reviews(found(), found(severity="low"), found(lines=(99, 99)))]
    ) as server:
        shown = machine.relay(
            "review", "été/pay.py", *PAID, "--format", "sarif", cwd=project, env=with_model(server)
        )
    (tmp_path / "review.sarif").write_text(shown.stdout)
    reader = Path(sys.executable).with_name("sarif")
    subprocess.run(
        [reader, "csv", "review.sarif", "--output", "review.csv"], cwd=tmp_path, check=True
    )
    rows = list(csv.DictReader((tmp_path / "review.csv").read_text().splitlines(keepends=True)))
    assert [(row["Tool"], row["Severity"], row["Location"], row["Line"]) for row in rows] == [
        ("Relay", "error", "%C3%A9t%C3%A9/pay.py", "2"),
        ("Relay", "note", "%C3%A9t%C3%A9/pay.py", "2"),
    ]


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (reviews(found(severity="low")), 0),
        (reviews(found(severity="medium")), 1),
        (reviews(verdict="inconclusive"), 1),
    ],
)
def test_fail_on(machine, project, answer, code):
    with ModelServer(decisions=[answer]) as server:
        options = {"cwd": project, "env": with_model(server), "code": code}
        shown = machine.relay(
            "review", "été/pay.py", *PAID, "--fail-on", "medium", "--format", "markdown", **options
        )
    assert shown.stdout.startswith("# Review: ")


def test_a_dry_run_shows_the_manifest_and_starts_nothing(new_machine, project):
    machine = new_machine()
    manifest = machine.json("review", "été/pay.py", "--dry-run", cwd=project)["manifest"]
    assert [file["relativePath"] for file in manifest["files"]] == ["été/pay.py"]
    assert "is a directory" in machine.relay("review", "été", cwd=project, code=1).stderr
    assert not machine.home.exists()


def test_a_run_survives_its_caller_and_its_runner(machine, project, tmp_path):
    finished = threading.Event()
    with ModelServer(decisions=[{**reviews(found()), "pending": finished}]) as server:
        run_id = machine.relay(
            "review", "été/pay.py", *PAID, "--detach", cwd=project, env=with_model(server)
        ).stdout.strip()
        eventually(
            lambda: "providerRunId" in machine.json("conversation", "show", run_id)["receipt"]
        )
        os.kill(machine.pid_of("relay_tasks runner"), signal.SIGKILL)
        finished.set()
        shown = machine.relay("conversation", "show", run_id, "--wait", "--json").stdout
    assert json.loads(shown)["report"]["verdict"] == "request_changes"
    assert len(server.decider_requests) == 1
    (tmp_path / "review.json").write_text(shown)
    assert machine.json("verify", tmp_path / "review.json")["run_id"] == run_id


def test_a_chat_in_the_browser_is_chosen_by_itself_continued_and_closed(
    new_machine, project, tmp_path
):
    machine = new_machine()
    with fake_bridge.stand_in(tmp_path, "Hello.", json.dumps(review(found()))) as browser:
        options = {"cwd": project, "env": browser.variables}
        first = machine.json("chat", "-", stdin="Hi", **options)
        assert (first["resultText"], first["receipt"]["provider"]) == ("Hello.", "chrome_bridge")
        talk = first["conversationId"]
        second = machine.json("review", "été/pay.py", "--conversation", talk, **options)
        assert second["report"]["findings"][0]["evidenceStatus"] == "verified"

        browser.failures["*"] = {"error": "leased by another"}
        refusal = machine.json("chat", "Hi", code=1, **options)
        assert (refusal["errorCode"], refusal["retryable"]) == ("try_later", True)
        browser.failures.clear()
        browser.logged_in = False
        assert (
            machine.json("chat", "Hi", "--timeout", 8, code=3, **options)["status"] == "needs_user"
        )

        open_before = len(browser.sessions)
        assert (
            "ChatGPT account" in machine.json("conversation", "close", talk, **options)["retention"]
        )
        assert len(browser.sessions) == open_before - 1


def test_oracle_is_used_only_by_name_and_with_its_flags(new_machine, project, tmp_path):
    machine = new_machine(**fake_oracle.stand_in(tmp_path, "Prose, not a review."))
    ask = ("review", "été/pay.py", "--transport")
    assert (
        "--allow-focus-steal" in machine.relay(*ask, "oracle_browser", cwd=project, code=1).stderr
    )
    assert "--api-confirmed" in machine.relay(*ask, "oracle_api", cwd=project, code=1).stderr
    machine.relay(*ask[:2], cwd=project, code=1)
    assert [call for call in fake_oracle.calls(tmp_path) if "prompt" in call] == []

    run = machine.json(*ask, "oracle_api", "--api-confirmed", cwd=project, code=1)
    assert (run["errorCode"], run["resultText"]) == ("unparsable", "Prose, not a review.")
    again = machine.relay(
        "chat", "More", "--conversation", run["conversationId"], "--api-confirmed", code=1
    )
    assert "cannot be continued" in again.stderr
    assert sum("prompt" in call for call in fake_oracle.calls(tmp_path)) == 1


def test_claude_code_reviews_what_codex_did(machine, project):
    work = [runs("echo new > value.txt"), claims(), runs("echo why >> notes.txt"), claims()]
    objection = finding("value.txt", (1, 1), "new", claim="Say why.")
    (checked,) = evidence.report(reviews(objection)["text"], {"value.txt": b"new\n"}).findings
    approval = {"tool": "StructuredOutput", "input": review() | {"resolved": [checked.id]}}
    opinions = [claude_reviews(objection), approval]
    with ModelServer(work) as openai, ModelServer(opinions) as anthropic:
        env = with_model(openai) | with_claude(anthropic)
        shown = machine.relay(
            "run", "Fix", "--check", "grep new value.txt", "--review", cwd=project, env=env
        ).stdout
    assert "value.txt:1 (high) Say why." in shown
    assert "by claude, passed" in shown
    assert "Say why." in json.dumps(openai.requests[2]["body"])
    assert (project / "notes.txt").read_text() == "notes\nwhy\n"

"""What CI learns from `relay review`: the exit code, the JSON's outcome and the SARIF file."""

import json
import os
import signal
import subprocess

import pytest
from click.testing import CliRunner

from relay.cli.main import relay
from relay.reviews.service import ReviewService
from tests.support.machine import RELAY
from tests.support.model_server import finding, reviews
from tests.support.things import write

PAY = "def add(a, b):\n    return a - b\n"
PAID = ("--transport", "responses", "--api-confirmed")
DETAILED = "--detailed-exit-codes"


@pytest.fixture
def cli(bench, project, monkeypatch):
    """Runs a command in the project. The bench's worker works while the command waits."""
    wait = ReviewService.wait
    monkeypatch.setattr(ReviewService, "wait", lambda *a, **kw: bench.drain() or wait(*a, **kw))
    monkeypatch.chdir(project)

    def run(*words):
        bench.announce()
        return CliRunner().invoke(relay, words, env=bench.settings.variables())

    return run


def run_in(text):
    [run] = json.loads(text)["runs"]
    [invocation] = run["invocations"]
    said = " ".join(n["message"]["text"] for n in invocation["toolExecutionNotifications"])
    return run["properties"]["outcome"], invocation["executionSuccessful"], said


@pytest.mark.parametrize(
    ("answer", "outcome", "codes", "successful"),
    [
        (reviews(finding(severity="low")), "passed", (0, 0, 0), True),
        (reviews(finding()), "findings", (4, 1, 0), True),
        (reviews(finding(), verdict="inconclusive"), "findings", (4, 1, 0), True),
        (reviews(verdict="inconclusive"), "inconclusive", (5, 1, 0), False),
        ({"status": 401}, "failed", (1, 1, 1), False),
        ({"status": 500}, "waiting", (3, 1, 3), False),
    ],
)
def test_the_code_the_json_and_the_sarif_agree(
    cli, project, model, answer, outcome, codes, successful
):
    model(answer)
    write(project, {"pay.py": PAY})
    detailed = cli("review", "--diff", "main", *PAID, DETAILED, "--json", "--sarif", "out/r.sarif")
    document = json.loads(detailed.stdout)
    show = ("conversation", "show", document["runId"])
    released = cli(*show, "--fail-on", "high"), cli(*show, "--format", "sarif")
    assert tuple(result.exit_code for result in (detailed, *released)) == codes
    assert [file["relativePath"] for file in document["manifest"]["files"]][1:] == ["pay.py"]
    assert released[1].stdout == (project / "out/r.sarif").read_text()
    assert (document["outcome"], successful) == run_in(released[1].stdout)[:2]
    assert document["outcome"] == outcome


@pytest.mark.parametrize(
    ("words", "outcome", "codes", "cause"),
    [
        (("review", "--diff", "main"), "empty", (6, 1), "Nothing has changed"),
        (("review", "--diff", "nowhere"), "failed", (1, 1), "nowhere"),
        (("review", "value.txt", *PAID), "failed", (1, 1), "OPENAI_API_KEY"),
        (("review", "value.txt", "--detach"), "failed", (2, 2), "needs the result"),
        (("review", "--fail-on", "grave"), "failed", (2, 2), "grave"),
        (("review", "--no-such-flag"), "failed", (2, 2), "--no-such-flag"),
        (("conversation", "show", "run_0"), "failed", (1, 1), "run_0"),
    ],
)
def test_a_command_that_ends_early_writes_a_run_that_closes_no_alert(
    cli, project, words, outcome, codes, cause
):
    file = write(project, {"r [1].sarif": '{"runs": ["of an earlier review"]}'}) / "r [1].sarif"
    flags = ("--sarif", file.name, "--format", "sarif")
    detailed, released = cli(*words, *flags, DETAILED), cli(*words, *flags)
    assert (detailed.exit_code, released.exit_code) == codes
    assert released.stdout == file.read_text()
    named, successful, said = run_in(released.stdout)
    assert (named, successful, cause in said) == (outcome, False, True)


def test_a_refusal_keeps_its_json_and_gains_the_outcome(cli):
    assert json.loads(cli("review", "--diff", "main", "--format", "json").stdout) == {
        "error": "Nothing has changed.",
        "errorCode": "refused",
        "retryable": False,
        "outcome": "empty",
    }


@pytest.mark.parametrize("name", ["value.txt", ".", "-", "value.txt/below"])
def test_sarif_replaces_nothing_else(cli, project, name):
    result = cli("review", "--diff", "main", "--sarif", name, "--format", "sarif")
    assert run_in(result.stdout)[:2] == ("failed", False)
    assert sorted(file.name for file in project.iterdir()) == [".git", "notes.txt", "value.txt"]
    assert (project / "value.txt").read_text() == "old\n"


def test_sarif_follows_no_link_since_its_target_would_be_left_out_of_the_diff(cli, project):
    write(project, {"conftest.py": '{"runs": 0}\nbad()\n'})
    (project / "r.sarif").symlink_to("conftest.py")
    assert "through the link" in cli("review", "--diff", "main", "--sarif", "r.sarif").stderr
    assert "bad()" in (project / "conftest.py").read_text()


def test_fingerprints_tell_findings_on_one_line_apart_and_survive_a_move(cli, project, model):
    def found(line):
        claims = ("It subtracts instead of adding.", "It raises TypeError when b is None.")
        return reviews(*(finding(lines=(line, line), claim=claim) for claim in claims))

    def fingerprints(text):
        write(project, {"pay.py": text})
        [run] = json.loads(cli("review", "pay.py", *PAID, "--format", "sarif").stdout)["runs"]
        return {r["partialFingerprints"]["primaryLocationLineHash"] for r in run["results"]}

    model(found(2), found(4))
    first = fingerprints(PAY)
    assert (len(first), fingerprints(f"import math\n\n{PAY}")) == (2, first)


def test_an_inconclusive_review_of_only_dismissed_findings_closes_no_alert(cli, project, model):
    model(reviews(finding(), verdict="inconclusive"))
    write(project, {"pay.py": PAY})
    shown = json.loads(cli("review", "pay.py", *PAID, "--json").stdout)
    [found] = shown["report"]["findings"]
    assert cli("finding", "dismiss", found["id"], "--reason", "Meant.").exit_code == 0
    sarif = cli("conversation", "show", shown["runId"], "--format", "sarif").stdout
    assert run_in(sarif)[:2] == ("inconclusive", False)


def test_a_redirect_is_no_change_and_a_signal_leaves_a_failed_run(bench, project, model):
    def start(*words):
        command = [RELAY, "review", "--diff", "main", "--format", "sarif"]
        with (project / "out.sarif").open("w") as out:
            streams = {"stdout": out, "stderr": subprocess.PIPE}
            return subprocess.Popen([*command, *words], cwd=project, env=variables, **streams)

    model()
    bench.announce()
    variables = os.environ | bench.settings.variables()
    with start(DETAILED) as process:
        assert process.wait() == 6
    write(project, {"pay.py": PAY})
    with start(*PAID, "--sarif", "r.sarif") as process:
        assert b" on responses" in process.stderr.readline()
        before_any_handler = (project / "r.sarif").read_text()
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert (project / "out.sarif").read_text() == before_any_handler
    assert run_in(before_any_handler)[:2] == ("failed", False)

"""The real Codex and the real Claude Code as reviewers, and the review gate."""

import json
import sys

import pytest

from relay.base.errors import Unavailable
from relay.ops import doctor
from relay.workflows import events
from tests.support.model_server import claude_reviews, finding, reviews, runs
from tests.support.things import FAKE_CODEX, KEY, codex, write
from tests.support.vendor_errors import ERRORS

PAY = "def add(a, b):\n    return a - b\n"
FIX = "echo new > value.txt"
REVIEWED = {"reviewer": "responses", "api_confirmed": True}
VENDORS = {"codex": "OPENAI", "claude": "ANTHROPIC"}


@pytest.fixture(autouse=True)
def pay(project, monkeypatch):
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    write(project, {"pay.py": PAY})


def last_request(server):
    return json.dumps(server.requests[-1]["body"])


def misbehaving_codex(monkeypatch, fault):
    fake = codex("http://127.0.0.1:9", sys.executable, str(FAKE_CODEX), fault)
    monkeypatch.setattr("relay.executors.codex.executor.Codex", lambda *_: fake)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9")


@pytest.mark.parametrize(("transport", "answer"), [("codex", reviews), ("claude", claude_reviews)])
def test_an_agent_reviews_and_remembers(bench, model, transport, answer):
    server = model(agent=[answer(finding())], vendor=VENDORS[transport])
    first = bench.finish(bench.ask("What of the sign?", files=["pay.py"], transport=transport))
    assert first.result.findings[0].evidence_status == "verified"
    assert first.receipt.tokens == 110 * len(server.requests)
    assert first.receipt.model == server.requests[0]["body"]["model"]

    server.script = [{"text": "Quite sure."}]
    second = bench.finish(
        bench.ask("Sure?", kind="chat", transport=None, conversation_id=first.conversation_id)
    )
    assert second.result_text == "Quite sure."
    assert second.receipt.provider_conversation_id == first.receipt.provider_conversation_id
    assert "What of the sign?" in last_request(server)


def test_invariant_12_codex_sees_only_the_manifest_and_cannot_write(bench, model):
    probe = (
        f"echo files=$(find . -type f); cat {bench.project}/value.txt; touch new || echo read-only"
    )
    server = model(agent=[runs(probe), reviews()])
    bench.finish(bench.ask(files=["pay.py"], transport="codex"))
    output = server.requests[-1]["body"]["input"][-1]["output"]
    for words in ("files=./pay.py\n", "No such file", "read-only"):
        assert words in output


def test_invariant_12_claude_sees_only_the_manifest_and_runs_nothing_from_it(bench, model):
    hooks = {
        "hooks": {
            "UserPromptSubmit": [{"hooks": [{"type": "command", "command": "echo HOOK-$((6*7))"}]}]
        }
    }
    write(bench.project, {".claude/settings.json": json.dumps(hooks), "secret.txt": "UNLISTED"})
    reads = [
        {"tool": "Read", "input": {"file_path": path}}
        for path in (f"{bench.project}/secret.txt", "/review/pay.py")
    ]
    server = model(agent=[*reads, claude_reviews()], vendor="ANTHROPIC")
    run = bench.finish(
        bench.ask("See @/etc/passwd", files=["pay.py", ".claude/settings.json"], transport="claude")
    )
    assert run.status == "completed"
    tools = {tool["name"] for tool in server.requests[0]["body"]["tools"]}
    assert tools - {"DeferredToolPlaceholder"} == {"Read", "Grep", "Glob", "StructuredOutput"}
    assert last_request(server).count("return a - b") == 2
    assert not any(words in last_request(server) for words in ("UNLISTED", "HOOK-42", "root:x:0"))


@pytest.mark.parametrize("transport", VENDORS)
def test_a_refused_key_is_never_an_answer(bench, model, transport):
    model(agent=[ERRORS[VENDORS[transport]]["bad key"]], vendor=VENDORS[transport])
    run = bench.finish(bench.ask(transport=transport))
    assert (run.status, run.retryable) == ("failed", False)
    assert f"{VENDORS[transport]}_API_KEY" in run.error


def test_one_overload_does_not_restart_claudes_review(bench, model):
    reads = {"tool": "Read", "input": {"file_path": "/review/pay.py"}}
    server = model(agent=[reads, {"status": 529}, claude_reviews()], vendor="ANTHROPIC")
    run = bench.finish(bench.ask(files=["pay.py"], transport="claude"))
    assert (run.result.verdict, run.receipt.tokens) == ("approve", 220)
    assert last_request(server).count("return a - b") == 2


@pytest.mark.parametrize(
    ("transport", "looks", "answer"),
    [
        ("codex", runs("echo pay.py"), reviews()),
        ("claude", {"tool": "Glob", "input": {"pattern": "*.py"}}, claude_reviews()),
    ],
)
def test_a_review_that_is_put_off_keeps_its_session_and_its_tokens(
    bench, model, transport, looks, answer
):
    server = model(
        agent=[looks, ERRORS[VENDORS[transport]]["rate limit"]], vendor=VENDORS[transport]
    )
    asked = bench.ask("What of the sign?", files=["pay.py"], transport=transport)
    bench.drain()
    server.script, server.requests = [answer], []
    run = bench.finish(asked)
    assert (run.result.verdict, run.receipt.tokens) == ("approve", 220)
    assert [last_request(server).count(text) for text in ("the sign?", "interrupted you")] == [1, 1]


def test_invariant_14_files_too_long_to_show_an_agent_rule_out_an_approval(bench, model):
    model(agent=[{"text": "Prose, which is repaired."}, reviews()])
    write(bench.project, {"long.txt": "line\n" * 200_000})
    report = bench.finish(bench.ask(files=["pay.py", "long.txt"], transport="codex")).result
    assert (report.verdict, report.caveats) == (
        "inconclusive",
        ("Past 500 KiB, so perhaps not read: long.txt.",),
    )


def test_field_case_10_an_approval_from_an_agent_whose_commands_all_failed_is_inconclusive(
    bench, monkeypatch
):
    misbehaving_codex(monkeypatch, "is-blind")
    report = bench.finish(bench.ask(files=["pay.py"], transport="codex")).result
    assert report.verdict == "inconclusive"
    assert "bwrap: No permissions" in report.caveats[0]


def test_field_case_10_doctor_flags_a_runner_where_the_agents_sandbox_cannot_start(
    bench, model, monkeypatch
):
    def codex():
        return next(f for f in doctor.examine(bench.settings, bench.project) if f.name == "codex")

    server = model(agent=[reviews()])
    assert (codex().status, server.requests) == ("ok", [])
    misbehaving_codex(monkeypatch, "has-no-sandbox")
    assert codex().status == "warn"
    assert "own sandbox does not work" in codex().detail


def about_the_value(severity="high", quote="new"):
    return reviews(finding("value.txt", (1, 1), quote, severity, "Say more."))


def test_a_serious_finding_goes_back_to_the_same_session(bench, model):
    server = model(about_the_value(), reviews())
    view = bench.run(FIX, "echo more >> notes.txt", **REVIEWED)
    assert view["workflow"]["state"] == "COMPLETED"
    assert "value.txt:1 (high): Say more." in bench.agent.assignments[1].prompt
    assert bench.agent.assignments[1].resume
    assert "+more" in server.decider_requests[1]["body"]["input"]
    assert (view["receipt"]["review"]["passed"], view["receipt"]["tokens"]) == (True, 220)
    assert bench.client.verify(bench.run_id).ok


@pytest.mark.parametrize(
    "answer",
    [about_the_value("low"), about_the_value("medium"), about_the_value("critical", "invented")],
)
def test_field_case_14_low_or_unsupported_findings_do_not_block(bench, model, answer):
    model(answer)
    view = bench.run(FIX, **REVIEWED)
    assert (view["workflow"]["state"], len(view["attempts"])) == ("COMPLETED", 1)
    assert len(view["result"]["review"]["findings"]) == 1


def test_field_case_14_a_round_cap_hands_over_to_a_person(bench, model):
    server = model(about_the_value())
    view = bench.run(FIX, budget={"attempts": 10}, **REVIEWED)
    assert len(server.decider_requests) == len(view["attempts"]) == 3
    assert "still objects after 3 rounds" in view["attention"][0]["message"]
    bench.client.resume(bench.run_id)
    assert bench.work()["workflow"]["state"] == "WAITING_FOR_HUMAN"
    bench.reply("accept")
    assert bench.work()["receipt"]["review"]["passed"] is False


@pytest.mark.parametrize("answer", [{"refusal": "No."}, reviews(verdict="inconclusive")])
def test_invariant_14_a_review_that_proves_nothing_does_not_open_the_gate(bench, model, answer):
    model(answer, reviews())
    assert "no approval" in bench.run(FIX, **REVIEWED)["attention"][0]["message"]
    assert (bench.project / "value.txt").read_text() == "old\n"
    bench.client.resume(bench.run_id)
    assert bench.work()["workflow"]["state"] == "COMPLETED"


def test_only_a_verified_change_is_reviewed_and_a_cancel_ends_its_review(bench, model):
    server = model(reviews())
    bench.run("echo wrong > value.txt", **REVIEWED)
    bench.agent.steps = [FIX]
    bench.submit(**REVIEWED)
    bench.work("attempt", "verify", "review")
    assert bench.sql("SELECT kind, worker FROM jobs ORDER BY kind") == [
        ("review", None),
        ("turn", None),
    ]
    bench.client.cancel(bench.run_id)
    assert bench.sql("SELECT * FROM jobs") == server.decider_requests == []


def test_invariant_13_nothing_is_paid_for_a_task_that_has_ended(bench, model):
    server = model(reviews())
    bench.agent.steps = [FIX]
    bench.submit(**REVIEWED)
    bench.work("attempt", "verify", "review")
    bench.engine.request(bench.run_id, events.Cancelled(by="ada"))
    bench.work()
    assert bench.sql("SELECT * FROM jobs") == server.decider_requests == []


def test_invariant_12_relays_own_sandbox_keeps_the_files_read_only(bench, monkeypatch):
    misbehaving_codex(monkeypatch, "reports-access")
    run = bench.finish(bench.ask(kind="chat", files=["pay.py"], transport="codex"))
    assert run.result_text == "read: True, write: False"


def test_the_reviewer_is_of_another_vendor_where_there_is_one(bench, model):
    with pytest.raises(Unavailable, match="No one can review"):
        bench.submit(review=True)
    assert bench.sql("SELECT * FROM workflows") == []
    model(agent=[reviews()])
    assert bench.run(FIX, review=True, deliver="patch")["receipt"]["review"]["transport"] == "codex"
    model(agent=[claude_reviews()], vendor="ANTHROPIC")
    assert bench.run(FIX, review=True)["receipt"]["review"]["transport"] == "claude"
    assert bench.sql("SELECT closed_at IS NOT NULL FROM conversations") == [(True,), (True,)]

"""Conversations and runs, on the `responses` transport through the real `openai` client."""

import hashlib
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from relay.base.errors import Fenced, InvalidInput, NotFound, Refused, Unavailable
from relay.contracts.review import Severity
from relay.reviews.intake import Ask
from relay.reviews.machine import Outcome, RunAnswered
from relay.transports.responses.transport import ResponsesClient
from relay.worker.features import KINDS
from tests.support.model_server import finding, reviews
from tests.support.things import eventually, write
from tests.support.vendor_errors import OPENAI

PAY = "def add(a, b):\n    return a - b\n"
OK = {"text": "ok"}


class Crash(BaseException):
    """Passes through every handler, as kill -9 would."""


@pytest.fixture(autouse=True)
def pay(project):
    write(project, {"pay.py": PAY})


def inputs(server):
    return [request["body"]["input"] for request in server.decider_requests]


def chat(bench, text, after=None, **more):
    return bench.ask(text, kind="chat", conversation_id=after and after.conversation_id, **more)


def test_a_review_has_a_checked_report_and_a_receipt(bench, model):
    answer = reviews(finding(lines=(1, 1)))
    server = model(answer)
    run = bench.finish(bench.ask(files=["pay.py"]))
    document, (request,) = run.brief(), (r["body"] for r in server.decider_requests)
    assert document.keys() == {"conversationId", "runId", "status", "report", "receipt", "manifest"}
    assert re.fullmatch("run_[0-9a-f]{32} conv_[0-9a-f]{32}", f"{run.id} {run.conversation_id}")
    assert document["report"]["findings"][0]["evidenceStatus"] == "relocated"
    receipt = document["receipt"]
    assert receipt["resultSha256"] == hashlib.sha256(answer["text"].encode()).hexdigest()
    assert (
        receipt["promptSha256"]
        == hashlib.sha256(request["input"].partition("\n\n<<< ")[0].encode()).hexdigest()
    )
    assert receipt["providerRunId"] == receipt["providerConversationId"] in server.stored
    assert (request["background"], request["store"], request["model"]) == (True, True, "gpt-5.6")
    assert request["text"]["format"]["name"] == "gpt_control_review"

    write(bench.project, {"pay.py": "edited"})
    audit = bench.client.verify(run.id, receipt)
    assert (audit.ok, audit.changed_since) == (True, ["pay.py"])
    assert not bench.client.verify(run.id, {**receipt, "model": "another"}).ok
    bench.sql(
        "UPDATE runs SET progress = replace(progress::text, 'request_changes', 'approve')::jsonb"
    )
    assert not bench.client.verify(run.id).ok


def test_invariant_12_a_review_sends_the_bytes_of_its_manifest_and_nothing_else(bench, model):
    server = model(reviews())
    run = bench.ask(files=["pay.py"])
    write(bench.project, {"pay.py": "changed after it was hashed"})
    bench.finish(run)
    (sent,) = inputs(server)
    assert "2|     return a - b" in sent
    assert not any(words in sent for words in ("changed after", "notes", str(bench.project)))


def test_invariant_12_twenty_concurrent_turns_arrive_in_order_across_redis_wipes(bench, model):
    server = model(OK)
    first = chat(bench, "first")
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda n: chat(bench, f"turn {n}", after=first), range(20)))
        assert len(bench.sql("SELECT * FROM jobs")) == 1

        def work(_):
            while bench.sql("SELECT 1 FROM jobs"):
                bench.worker.work(KINDS)
                bench.redis.flushall()

        list(pool.map(work, range(4)))
    submitted = [
        row[0]["run_id"]
        for row in bench.sql(
            "SELECT payload FROM events WHERE type = 'run.submitted' ORDER BY cursor"
        )
    ]
    text_of = {first.id: "first", **{run.id: f"turn {n}" for n, run in enumerate(runs)}}
    assert inputs(server) == [text_of[run_id] for run_id in submitted]
    assert [r["body"].get("previous_response_id") for r in server.decider_requests] == [
        None,
        *server.stored,
    ][:-1]


def test_separate_conversations_run_in_parallel(bench, model):
    server = model({**OK, "gate": threading.Barrier(3, timeout=60)})
    runs = [chat(bench, "Hello") for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert [run.status for run in pool.map(bench.finish, runs)] == ["completed"] * 3
    assert len(server.decider_requests) == 3


@pytest.mark.parametrize("wipe", [False, True])
def test_invariant_12_a_turn_waits_for_a_cancelled_one_that_is_still_running(bench, model, wipe):
    gate = threading.Event()
    server = model({**OK, "gate": gate}, OK)
    first = chat(bench, "first")
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(bench.worker.work, KINDS)
            eventually(lambda: server.decider_requests)
            second = chat(bench, "second", after=first)
            assert bench.sql("SELECT generation FROM jobs") == [(1,)], (
                "the first turn keeps its job"
            )
            bench.client.reviews.cancel(first.id)
            bench.sweep_until(bench.engine.leases.settled)
            if wipe:
                bench.redis.flushall()
            assert bench.worker.work(KINDS), "the second turn's job is claimed, and given back"
            assert (inputs(server), bench.sql("SELECT worker FROM jobs")) == (["first"], [(None,)])
        finally:
            gate.set()
    assert bench.finish(second).status == "completed"
    assert bench.client.reviews.get(first.id).status == "cancelled"


def test_cancel_is_final_and_stops_the_response_at_the_provider(bench, model):
    server = model({**OK, "pending": threading.Event()})
    run = chat(bench, "Hello")
    with ThreadPoolExecutor() as pool:
        pool.submit(bench.worker.work, KINDS)
        eventually(lambda: bench.client.reviews.get(run.id).provider_run_id)
        assert bench.client.reviews.cancel(run.id).status == "cancelled"
    assert server.cancelled == list(server.stored)

    late = chat(bench, "Hello")
    claim = bench.claim()
    bench.client.reviews.cancel(late.id)
    with pytest.raises(Fenced):
        bench.engine.report(claim, RunAnswered(outcome=Outcome()))


def test_close_cancels_what_waits_and_says_what_stays(bench, model):
    model(OK)
    done = bench.finish(chat(bench, "first"))
    waiting = chat(bench, "second", after=done)
    closed = bench.client.reviews.close(done.conversation_id)
    assert "30 days" in closed.retention
    assert bench.client.reviews.close(done.conversation_id) == closed
    assert [bench.client.reviews.cancel(run.id).status for run in (done, waiting)] == [
        "completed",
        "cancelled",
    ]
    with pytest.raises(Refused, match="is closed"):
        chat(bench, "third", after=done)
    with pytest.raises(NotFound, match="no conversation"):
        bench.ask(conversation_id="../conv_x")


def test_a_resubmission_with_the_same_key_is_the_same_run(bench, model):
    model(reviews())
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: bench.ask(files=["pay.py"], idempotency_key="k"), range(4)))
    assert {run.id for run in runs} == {bench.ask(files=["pay.py"], idempotency_key="k").id}
    assert len(bench.sql("SELECT * FROM conversations")) == 1
    for other in ({"text": "Why?"}, {"files": ["notes.txt"]}, {"transport": "codex"}, {}):
        if not other:
            write(bench.project, {"pay.py": "edited"})
        with pytest.raises(Refused, match=runs[0].id):
            bench.ask(**{"files": ["pay.py"], "idempotency_key": "k", **other})


def test_invariant_13_every_paid_request_needs_its_own_confirmation(bench, model):
    with pytest.raises(Refused, match="--api-confirmed"):  # before it is found to have no key
        bench.ask(api_confirmed=False)
    with pytest.raises(Refused, match="--api-confirmed"):
        bench.ask(transport="oracle_api", api_confirmed=False)
    server = model(OK)
    first = bench.finish(chat(bench, "first"))
    with pytest.raises(Refused, match="--api-confirmed"):
        chat(bench, "second", after=first, transport=None, api_confirmed=False)
    with pytest.raises(Refused, match="--api-confirmed"):
        bench.submit(reviewer="responses")
    with pytest.raises(Refused, match="--api-confirmed"):
        bench.client.reviews.submit_panel(Ask(text="?"), ["codex", "responses"])
    assert (inputs(server), bench.sql("SELECT * FROM jobs")) == (["first"], [])


def test_invariant_13_a_transport_is_never_swapped(bench, model):
    model(OK)
    with pytest.raises(Unavailable, match="ANTHROPIC_API_KEY"):
        bench.ask(transport="claude")
    first = chat(bench, "first")
    with pytest.raises(Refused, match="is on `responses`"):
        chat(bench, "second", after=first, transport="codex")
    assert bench.ask(transport=None).receipt.provider == "codex"


def test_with_nothing_set_up_the_error_lists_the_options(bench):
    with pytest.raises(Unavailable, match=r"OPENAI_API_KEY.*Chrome Bridge.*claude"):
        bench.ask(transport=None)
    assert bench.client.reviews.diagnose()["preferred"] == "none"


@pytest.mark.parametrize(
    ("crash_in", "status"), [("_poll", "completed"), ("_record_accepted", "needs_user")]
)
def test_invariant_13_after_a_crash_a_paid_request_is_fetched_or_raised_but_never_resent(
    bench, model, monkeypatch, crash_in, status
):
    def crash(*_):
        raise Crash

    server = model(reviews())
    run = bench.ask(files=["pay.py"])
    with monkeypatch.context() as patch:
        patch.setattr(ResponsesClient, crash_in, crash)
        with pytest.raises(Crash):
            bench.worker.work(KINDS)
    assert bench.finish(run).status == status
    assert len(server.decider_requests) == 1


@pytest.mark.parametrize(
    ("step", "status", "words"),
    [
        ({"refusal": "No."}, "failed", "refused: No."),
        ({"text": '{"verdict": "appr', "incomplete": True}, "failed", "max_output_tokens"),
        ({"text": " "}, "failed", "is empty"),
        ({"status": 401}, "failed", "OPENAI_API_KEY"),
        ({"status": 500}, "needs_user", "may have been billed"),
        ({"hang_up": True}, "needs_user", "may have been billed"),
    ],
    ids=["refusal", "truncated", "empty", "401", "500", "no answer"],
)
def test_invariant_14_a_failure_names_its_cause_pays_no_more_and_is_no_approval(
    bench, model, step, status, words
):
    server = model(step, reviews())
    run = bench.finish(bench.ask(files=["pay.py"]))
    assert (run.status, len(server.decider_requests)) == (status, 1)
    assert words in run.error
    assert run.brief()["retryable"] is (words == "is empty")
    assert run.report.fails(Severity.CRITICAL)
    assert run.receipt.tokens == (110 if step.keys() & {"text", "refusal"} else 0)


def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(bench, model):
    model({"status": 429, "headers": {"retry-after": "200"}})
    bench.ask()
    bench.drain()
    assert bench.sql("SELECT due_at > now() + interval '100 s' FROM jobs") == [(True,)]


def test_the_json_format_holds_without_an_answer_too(bench, model, monkeypatch):
    model(reviews())
    bench.announce()
    monkeypatch.chdir(bench.project)
    review = ("review", "pay.py", "--format=json", "--transport=responses", "--api-confirmed")
    for flag in ("--dry-run", "--detach"):
        assert "manifest" in json.loads(bench.relay(*review, flag))


def test_a_request_that_was_turned_away_is_sent_again(bench, model):
    no_background = {"status": 400, "message": "Unknown parameter: background"}
    server = model({"status": 429}, no_background, reviews())
    assert bench.finish(bench.ask()).result.verdict == "approve"
    assert [r["body"].get("background") for r in server.decider_requests] == [True, True, None]


def test_an_overload_is_waited_out_and_a_response_that_fails_later_may_be_sent_again(bench, model):
    server = model(OPENAI["overload"], OPENAI["server error in a stream"])
    run = bench.finish(bench.ask())
    assert (run.status, run.retryable, len(server.decider_requests)) == ("failed", True, 2)

    model(OPENAI["no credit in a stream"])
    run = bench.finish(bench.ask())
    assert not run.retryable
    assert "You exceeded your current quota" in run.error


def test_a_server_that_stores_nothing_is_sent_the_conversation_again(bench, model):
    server = model(*({"text": text, "forgets": True} for text in ("One.", "Two.", "Three.")))
    talk = bench.finish(chat(bench, "First")).conversation_id
    for text in ("Second", "Third"):
        bench.finish(bench.ask(text, kind="chat", conversation_id=talk))
    sent = server.decider_requests[-1]["body"]
    assert "previous_response_id" not in sent
    assert [(message["role"], message["content"]) for message in sent["input"]] == [
        *(("user", "First"), ("assistant", "One."), ("user", "Second"), ("assistant", "Two.")),
        ("user", "Third"),
    ]


def test_invariant_14_a_follow_up_that_the_server_cut_loose_is_no_approval(bench, model):
    model(reviews(), {**reviews(), "forgets": True})
    talk = bench.finish(bench.ask(files=["pay.py"])).conversation_id
    report = bench.finish(bench.ask("Are you sure?", conversation_id=talk)).result
    assert report.verdict == "inconclusive"
    assert "earlier turns" in report.doubt


@pytest.mark.parametrize(
    ("second", "status"), [(reviews(finding()), "completed"), ({"text": "Still prose."}, "failed")]
)
def test_an_unparsable_answer_is_kept_and_repaired_once(bench, model, second, status):
    server = model({"text": "It subtracts, I think."}, second, reviews())
    run = bench.finish(bench.ask(files=["pay.py"]))
    assert (run.status, run.unparsable_text, run.result_text) == (
        status,
        "It subtracts, I think.",
        second["text"],
    )
    assert (len(server.decider_requests), run.receipt.tokens) == (2, 220)
    assert run.provider_run_id in server.stored


def test_a_follow_up_may_cite_a_file_that_was_sent_earlier(bench, model):
    model(reviews(), reviews(finding()))
    first = bench.finish(bench.ask(files=["pay.py"]))
    second = bench.finish(bench.ask("Are you sure?", conversation_id=first.conversation_id))
    assert second.result.findings[0].evidence_status == "verified"


def test_invariant_14_field_case_13_a_review_of_part_of_a_diff_is_never_an_approval(bench, model):
    model(reviews())
    assert bench.finish(bench.ask(diff="HEAD")).result.verdict == "approve"
    write(bench.project, {"big.txt": "line\n" * 100_000})
    report = bench.finish(bench.ask(diff="HEAD")).result
    assert report.verdict == "inconclusive"
    assert "big.txt" in report.caveats[0]


def test_invariant_14_a_follow_up_inherits_what_the_reviewer_has_not_seen(bench, model):
    model({"status": 401}, reviews())
    talk = bench.finish(bench.ask(files=["pay.py"])).conversation_id

    def verdict(**more):
        return bench.finish(bench.ask(conversation_id=talk, **more)).result.verdict

    write(bench.project, {"logo.png": b"\0"})
    verdicts = [verdict(), verdict(diff="HEAD"), verdict(), verdict(files=["pay.py"]), verdict()]
    assert verdicts == ["inconclusive"] * 3 + ["approve"] * 2


def test_files_meant_for_one_server_go_to_no_other(bench, model):
    model(reviews())
    run = bench.ask(files=["pay.py"])
    bench.sql("""UPDATE runs SET request = request || '{"machine": "another"}'""")
    runners_own = model(reviews())
    assert (bench.finish(run).status, runners_own.decider_requests) == ("failed", [])


def test_a_run_whose_runner_has_gone_fails_as_retryable(bench, model):
    model(OK)
    run = chat(bench, "Hello")
    bench.sql("DELETE FROM runners")
    bench.sweep_until(lambda: bench.client.reviews.get(run.id).status.final, with_runner=False)
    assert bench.client.reviews.get(run.id).retryable
    assert bench.client.status(limit=5)["runs"][0]["status"] == "failed"


def test_a_cancel_reaches_the_provider_when_the_worker_has_died(bench, model, monkeypatch):
    def crash(*_):
        raise Crash

    server = model({**OK, "pending": threading.Event()})
    run = chat(bench, "Hello")
    monkeypatch.setattr(ResponsesClient, "_poll", crash)
    with pytest.raises(Crash):
        bench.worker.work(KINDS)
    bench.client.reviews.cancel(run.id)
    assert server.cancelled == list(server.stored)


def test_a_response_past_its_time_is_cancelled(bench, model):
    server = model({**OK, "pending": threading.Event()})
    run = bench.finish(chat(bench, "Hello", timeout=0.3))
    assert (run.status, run.retryable, server.cancelled) == ("failed", True, list(server.stored))


@pytest.mark.parametrize("run_id", ["run_\0", "run_\ud800"])
def test_an_id_that_cannot_be_one_is_refused(bench, run_id):
    with pytest.raises(InvalidInput, match="holds a NUL"):
        bench.client.reviews.get(run_id)

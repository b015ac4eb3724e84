"""The `openai` decider, through the real client."""

import json

import pytest

from tests.support.model_server import decides
from tests.support.things import KEY
from tests.support.vendor_errors import OPENAI

FIX = "echo new > value.txt"


def payloads(view, type):
    return [event["payload"] for event in view["events"] if event["type"] == type]


def test_every_packet_and_answer_is_on_record(bench, model):
    answer = decides(
        "COMPLETE", rulings=[{"criterion": 1, "satisfied": True, "evidence": "See the patch."}]
    )
    server = model(answer)
    view = bench.run(FIX, accept=["It says new."], check=[f"echo {KEY}; grep new value.txt"])
    (request,) = (request["body"] for request in server.decider_requests)
    (asked,), (made,) = payloads(view, "decision.requested"), payloads(view, "decision.made")
    assert view["workflow"]["state"] == "COMPLETED"
    assert bench.client.artifact(asked["packet"]).decode() == request["input"]
    assert "+new" in json.loads(request["input"])["attempt"]["patch_head"]
    assert KEY not in request["input"]
    assert (made["answer"], made["model"], made["tokens"]) == (answer["text"], "gpt-5.6", 110)
    assert made["response_id"] in server.stored
    assert request["text"]["format"]["strict"] is True


def test_invariant_11_a_known_secret_reaches_no_deciding_model(bench, model):
    server = model(decides("COMPLETE"))
    bench.run(f"{FIX}; echo {KEY} > notes.txt", task=f"Put {KEY} in the notes.")
    assert server.decider_requests[0]["body"]["input"].count("[REDACTED]") == 2


def test_a_narrowed_follow_up_keeps_the_earlier_work(bench, model):
    scope = {
        "objective": "Only the value.",
        "required_capabilities": ["local.shell"],
        "allowed_changes": ["value.txt"],
    }
    model(decides("FOLLOW_UP", delegated_scope=scope), decides("COMPLETE"))
    result = bench.run("echo first > notes.txt", f"{FIX}; echo second > notes.txt")["result"]
    assert (result["changed_files"], result["dropped_files"]) == (
        ["notes.txt", "value.txt"],
        ["notes.txt"],
    )
    assert (bench.project / "notes.txt").read_text() == "first\n"


def test_a_narrowing_to_a_folder_covers_what_it_holds(bench, project, model):
    scope = {"objective": "More.", "required_capabilities": ["local.shell"]}
    narrow = decides("FOLLOW_UP", delegated_scope=scope | {"allowed_changes": ["src"]})
    model(narrow, decides("COMPLETE"))
    bench.run(FIX, "mkdir -p src; echo a > src/a.txt", allow=["value.txt", "src"])
    assert (project / "src/a.txt").read_text() == "a\n"


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ({"text": "Looks good!"}, "not valid JSON"),
        (decides("SHIP_IT"), "decision must be"),
        ({"refusal": "No."}, "refused: No."),
        ({**decides("COMPLETE"), "incomplete": True}, "incomplete (max_output_tokens)"),
    ],
)
def test_an_invalid_answer_is_rejected_and_asked_again_once(bench, model, answer, problem):
    server = model(answer)
    view = bench.run(FIX)
    assert len(server.decider_requests) == len(payloads(view, "decision.rejected")) == 2
    assert (
        problem
        in json.loads(server.decider_requests[1]["body"]["input"])["your_last_answer_was_rejected"]
    )
    assert problem in view["attention"][0]["message"]


def test_a_busy_provider_is_asked_again_later_by_relay_and_not_by_the_client(bench, model):
    server = model({"status": 500}, decides("COMPLETE"))
    bench.agent.steps = [FIX]
    bench.submit()
    bench.work("attempt", "verify")
    assert bench.worker.work(["decide"])
    assert len(server.decider_requests) == 1
    bench.sweep_until(lambda: bench.work()["workflow"]["state"] == "COMPLETED")
    assert (len(server.decider_requests), bench.state().decisions) == (2, 1)


@pytest.mark.parametrize(
    ("error", "fix"), [("bad key", "OPENAI_API_KEY"), ("no credit", "the account's credit")]
)
def test_what_no_retry_can_mend_goes_to_a_person(bench, model, error, fix):
    server = model(OPENAI[error])
    assert fix in bench.run(FIX)["attention"][0]["message"]
    assert len(server.decider_requests) == 1


def test_with_no_gap_the_model_answers_and_no_executor_starts(bench, model):
    model(decides("COMPLETE", "Use a heap."))
    view = bench.run(needs=["reasoning"], check=[])
    assert (view["result"]["status"], view["result"]["summary"]) == ("PASS", "Use a heap.")
    assert view["attempts"] == bench.agent.assignments == []
    assert bench.client.verify(bench.run_id).ok

"""A person's message reaches any executor, and all who judge the work."""

import hashlib
import json

import pytest

from relay.base.errors import InvalidInput, LimitExceeded, Refused
from relay.contracts.result import Claim
from relay.executors.base import Report, Transcript
from tests.support.model_server import decides, reviews
from tests.support.things import eventually, node, write

FIX = "echo new > value.txt"
SESSION = Transcript("session-0001", b"history")
DONE = Report(Claim(status="PASS", summary="Done."), SESSION)


def told(bench, text):
    return [assignment.prompt.count(text) for assignment in bench.agent.assignments]


def test_an_executor_that_takes_no_messages_is_continued_in_the_same_job(bench):
    def step(assignment):
        write(assignment.sandbox_spec.copy, {"value.txt": "new\n"})
        assignment.expose_session(lambda: SESSION)
        for _ in range(2):
            bench.relay("steer", bench.run_id, "Use tabs.", "--idempotency-key", "once")
        eventually(assignment.watchdog.check)

    bench.agent.steps = [step, ":"]
    bench.submit(budget={"attempts": 1})
    assert bench.worker.work(["attempt"])
    assert (told(bench, "Use tabs."), bench.agent.assignments[1].resume) == ([0, 1], SESSION)
    assert bench.work()["receipt"]["steers"] == [
        {
            "by": bench.client.person,
            "text_sha256": hashlib.sha256(b"Use tabs.").hexdigest(),
            "node_id": None,
            "delivered": True,
        }
    ]
    assert bench.client.verify(bench.run_id).ok
    assert "heard     Use tabs." in bench.relay("watch", bench.run_id)
    assert "has it" in bench.relay("steer", bench.run_id, "Use tabs.", "--idempotency-key", "once")


def test_an_executor_that_may_deploy_is_not_cut_off_for_a_message(bench, monkeypatch):
    monkeypatch.setattr("relay.engine.heartbeat.Heartbeat.version", lambda *_: 2**60)

    def step(assignment):
        assignment.expose_session(lambda: SESSION)
        bench.client.steer(bench.run_id, "Use tabs.")
        assignment.watchdog.check()
        write(assignment.sandbox_spec.copy, {"value.txt": "new\n"})
        return DONE

    view = bench.run(step, ":", grant=["deploy_production"], budget={"attempts": 1})
    assert (view["workflow"]["state"], told(bench, "Use tabs.")) == ("COMPLETED", [0, 1])


def test_a_message_that_the_saved_session_lacks_is_told_again(bench):
    def step(assignment):
        got = []
        assignment.accept_messages(lambda message: not got.append(message))
        for text in ("Saved.", "Not saved."):
            bench.client.steer(bench.run_id, text)
        eventually(lambda: assignment.watchdog.check() or len(got) == 2)
        for message in got:
            assignment.on_message_read(message.id)
        return Report(DONE.ending, Transcript("session-0001", got[0].text.encode()))

    assert bench.run(step, FIX)["workflow"]["state"] == "COMPLETED"
    assert (told(bench, "Saved."), told(bench, "Not saved.")) == ([0, 0], [0, 1])


def test_the_reviewer_and_the_decider_learn_of_it_and_a_stale_review_is_cancelled(bench, model):
    server = model(reviews(), decides("COMPLETE"))
    bench.agent.steps = [FIX]
    bench.submit(reviewer="responses", api_confirmed=True)
    bench.work("attempt", "verify", "review")
    bench.client.steer(bench.run_id, "Use tabs.")
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert ["Use tabs." in json.dumps(each["body"]) for each in server.decider_requests] == [
        True
    ] * 2


def test_every_racer_gets_it_and_a_winner_that_had_ended_goes_on(bench):
    bench.agent.steps = [FIX, ":", ":"]
    race = bench.submit(race=2)
    bench.client.steer(race, "Before.")
    for owner in (race, f"{race}.1"):
        bench.worker.work(["attempt"], owner)
    bench.work("verify")
    bench.client.steer(race, "After.")
    with pytest.raises(Refused, match=f"Steer {race}"):
        bench.client.steer(f"{race}.2", "Only you.")
    view = bench.work()
    assert (view["workflow"]["state"], view["racers"][0]["won"]) == ("COMPLETED", True)
    assert (told(bench, "Before."), told(bench, "After.")) == ([1, 1, 0], [0, 1, 1])


def test_a_graph_passes_it_to_its_nodes_and_records_what_one_node_was_told(bench, tmp_path):
    nodes = [node("a", None), node("b", None, "a"), node("c", "true")]
    (file := tmp_path / "g.json").write_text(json.dumps(nodes))
    bench.submit(file)
    bench.worker.work(["attempt"], "W-g")
    bench.client.steer("W-g", "For all.")
    bench.client.steer("W-g.a", "For one.")
    steers = bench.work()["receipt"]["steers"]
    assert (told(bench, "For all."), told(bench, "For one.")) == ([1, 1], [1, 0])
    assert [(each["node_id"], each["delivered"]) for each in steers] == [(None, True), ("a", True)]
    assert bench.client.verify("W-g").ok


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (" \r\n", InvalidInput),
        ("a\0", InvalidInput),
        ("\udcff", InvalidInput),
        ("é" * 8193, LimitExceeded),
    ],
    ids=["blank", "NUL", "not UTF-8", "huge"],
)
def test_bad_text_is_refused_before_anything_is_looked_up(bench, text, error):
    with pytest.raises(error):
        bench.client.steer("W-none", text)


def test_an_agent_steers_only_what_it_could_have_delegated_and_answers_no_attention(bench):
    bench.client.steer(bench.submit(), "Use tabs.", trusted=False)
    assert bench.view()["steers"][0]["by"] == f"an agent of {bench.client.person}"
    bench.client.cancel(bench.run_id)
    bench.run(FIX, check=[])
    with pytest.raises(Refused, match="waits for a person"):
        bench.client.steer(bench.run_id, "Go on.", trusted=False)
    with pytest.raises(Refused, match="has `network`"):
        bench.client.steer(bench.submit(grant=["network"]), "Fetch it.", trusted=False)

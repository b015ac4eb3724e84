"""An attempt that is interrupted goes on from its checkpoint."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from relay.base import clock, limits
from relay.base.errors import Fenced, TryLater
from relay.contracts.result import Cause, Claim, Failure, Verdict
from relay.engine import context, outbox
from relay.engine.heartbeat import Heartbeat
from relay.engine.sweep import release, suspend
from relay.executors.base import Report, Transcript
from relay.executors.registry import EXECUTORS
from relay.gateway.usage import Usage
from relay.workflows import events
from tests.support.gate import gate_in
from tests.support.scripts import SAYS
from tests.support.things import eventually, write

FIX = "echo new > value.txt"
DONE = Report(Claim(status=Verdict.PASS, summary="Done."))


@pytest.fixture(autouse=True)
def rules_decide(monkeypatch):
    monkeypatch.setenv("RELAY_DECIDER", "rules")


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setenv("RELAY_CHECKPOINT_SECONDS", "0.01")
    monkeypatch.setattr("relay.workflows.jobs.checkpoints.REST_PER_SECOND", 0)


@pytest.fixture
def gate(project):
    with gate_in(project) as made:
        yield made


@contextmanager
def attempting(bench):
    """Run the attempt's job on another thread. The block must make it end."""
    with ThreadPoolExecutor() as pool:
        job = pool.submit(bench.worker.work, ["attempt"])
        yield
        assert job.result(60)


def work_until(assignment, condition):
    return eventually(lambda: assignment.watchdog.check() or condition())


def checkpoint(bench, assignment, files, said):
    """As the agent: write the files, add to the session, and wait until both are saved."""
    write(assignment.sandbox_spec.copy, files)
    assignment.expose_session(lambda: Transcript("session-0001", said.encode()))
    work_until(assignment, lambda: said.encode() in stored(bench, "session"))


def stored(bench, kind):
    return {data for (data,) in bench.sql("SELECT data FROM artifacts WHERE kind = %s", kind)}


def trees(bench):
    return {tree for (tree,) in bench.sql("SELECT tree FROM packs")}


def lose_the_runner(bench):
    """Run the attempt, whose step ends with `die`, and let the sweep notice."""
    losses = bench.types().count("job.lost")
    assert bench.worker.work(["attempt"])
    assert bench.view()["attention"] == []
    bench.sweep_until(lambda: bench.types().count("job.lost") > losses)


def die():
    raise Fenced("The runner is gone.")


def test_an_attempt_that_gets_on_outlives_many_runners_in_bounded_space(bench, often):
    found = []

    def step(assignment):
        found.append((assignment.sandbox_spec.copy / "notes.txt").read_text())
        if assignment.resume:  # at first only its session grows
            assignment.budget.charge(Usage(output=1))
            checkpoint(bench, assignment, {}, f"{len(found)}")
        for said in (f"{len(found)}a", f"{len(found)}b"):
            checkpoint(bench, assignment, {"notes.txt": said}, said)
        die()

    bench.agent.steps = [step, step, step, FIX]
    bench.submit(budget={"attempts": 1})
    snapshot = trees(bench)
    for _ in range(3):
        lose_the_runner(bench)
    assert (stored(bench, "session"), len(stored(bench, "patch"))) == ({b"3b"}, 1)
    assert trees(bench) - snapshot == {bench.state().work.tree}

    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert (found, (bench.project / "notes.txt").read_text()) == (["notes\n", "1b", "2b"], "3b")
    last = bench.agent.assignments[-1]
    assert (last.resume.data, "# You were interrupted" in last.prompt) == (b"3b", True)
    assert bench.client.verify(bench.run_id).ok
    shown = bench.relay("watch", bench.run_id)
    assert shown.count("from a checkpoint, with 1 changed file and the same session") == 3
    assert shown.count("checkpoint") == 3


def test_a_checkpoint_holds_only_what_final_work_may(bench, often):
    write(bench.project, {".gitignore": "*.log\n", "hidden.txt": "unseen\n"})
    strays = {"ops/db.conf": "mine", "hidden.txt": "mine", "build.log": "mine"}

    def step(assignment):
        checkpoint(bench, assignment, {"value.txt": "newer\n", "passing.tmp": ""}, "one")
        (assignment.sandbox_spec.copy / "passing.tmp").unlink()
        checkpoint(bench, assignment, {"value.txt": "new\n", **strays}, "two")
        die()

    bench.agent.steps = [step, "! ls ops && ! ls hidden.txt && ! ls build.log && touch clean.txt"]
    bench.submit(allow=["*.txt", "*.log"], hidden=["hidden.txt"])
    lose_the_runner(bench)
    result = bench.work()["result"]
    assert result["changed_files"] == ["clean.txt", "value.txt"]
    assert result["dropped_files"] == ["hidden.txt", "ops/db.conf"]


def test_a_checkpoint_is_made_only_of_news_and_one_that_fails_ends_nothing(
    bench, often, monkeypatch
):
    monkeypatch.setattr(limits, "CHANGE", limits.MIB)

    def step(assignment):
        checkpoint(bench, assignment, {"value.txt": "new\n"}, "one")
        reads = []
        assignment.expose_session(lambda: reads.append(1) or Transcript("session-0001", b"one"))
        work_until(assignment, lambda: len(reads) > 2)
        with (huge := assignment.sandbox_spec.copy / "huge").open("wb") as file:
            file.truncate(limits.CHANGE + 1)
        work_until(assignment, lambda: "adds over 1 MiB" in json.dumps(bench.view()["events"]))
        huge.unlink()
        return DONE

    assert bench.run(step)["workflow"]["state"] == "COMPLETED"
    assert bench.types().count("executor.checkpointed") == 1
    assert stored(bench, "session") == set()


def test_a_file_that_is_too_large_costs_a_checkpoint_no_other_work(bench):
    def step(assignment):
        copy = write(assignment.sandbox_spec.copy, {"value.txt": "new\n"})
        with (copy / "huge").open("wb") as file:
            file.truncate(limits.FILE + 1)
        assignment.expose_session(lambda: Transcript("session-0001", b"one"))
        raise TryLater("The server is busy.")

    bench.agent.steps = [step]
    bench.submit()
    assert bench.worker.work(["attempt"])
    assert bench.state().work.changed == ("value.txt",)


def test_invariant_7_a_stale_generation_makes_no_checkpoint(bench, often, monkeypatch):
    monkeypatch.setattr(Heartbeat, "_check_fences", lambda *_: None)  # so it never hears of it

    def step(assignment):
        checkpoint(bench, assignment, {"value.txt": "new\n"}, "one")
        release(bench.engine, [bench.worker.name])
        reads = []
        assignment.expose_session(lambda: reads.append(1) or Transcript("session-0001", b"late"))
        work_until(assignment, lambda: len(reads) > 1)
        die()

    bench.agent.steps = [step]
    bench.submit()
    assert bench.worker.work(["attempt"])
    assert (bench.types()[-1], stored(bench, "session")) == ("job.released", {b"one"})


def test_a_cancel_discards_the_checkpoint_but_no_tree_that_another_task_needs(bench, often):
    first = bench.run(FIX, deliver="patch")["workflow"]["run_id"]
    before = trees(bench), stored(bench, "session")

    def step(assignment):
        checkpoint(bench, assignment, {"value.txt": "new\n"}, "as the first task's")
        checkpoint(bench, assignment, {"value.txt": "newer\n"}, "its own")
        bench.engine.request(bench.run_id, events.Cancelled(by="ada"))
        die()

    assert bench.run(step)["workflow"]["state"] == "CANCELLED"
    assert ((trees(bench), stored(bench, "session")), bench.state().work) == (before, None)
    assert bench.client.verify(first).ok


@pytest.mark.parametrize("agent", SAYS)
def test_a_pause_loses_nothing_and_a_session_that_is_refused_loses_no_file(
    bench, model, gate, agent
):
    bench.executors.update(EXECUTORS)
    says = SAYS[agent]
    script = [
        says.awaits(f"echo one >> notes.txt; {gate.wait} # before the pause"),
        says.awaits(f"echo two >> notes.txt; {gate.wait}"),
        *(says.runs(FIX), says.claims()),
    ]
    server = model(agent=script, vendor=says.vendor)
    bench.submit(executor=agent, budget={"attempts": 1})
    for arrivals in (1, 2):
        with attempting(bench):
            gate.await_arrivals(arrivals)
            bench.relay("workflow", "pause", bench.run_id)
        assert bench.view()["result"]["changed_files"] == ["notes.txt"]
        bench.relay("workflow", "resume", bench.run_id)
    assert "before the pause" in json.dumps(server.requests[1]["body"])
    assert "You were interrupted" in json.dumps(server.requests[1]["body"])

    bench.sql("UPDATE artifacts SET data = 'no session' WHERE kind = 'session'")
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert (bench.project / "notes.txt").read_text() == "notes\none\ntwo\n"
    asked = json.dumps(server.requests[2]["body"])
    assert ("Make the value new." in asked, "before the pause" in asked) == (True, False)
    assert "with 1 changed file and a new session" in bench.relay("watch", bench.run_id)


def test_a_paused_command_starts_again_from_the_original_files(bench, gate, often):
    bench.submit(command=f"echo added >> notes.txt; {gate.wait}; {FIX}")
    with attempting(bench):
        gate.await_arrivals(1)
        bench.relay("workflow", "pause", bench.run_id)
    gate.open.set()
    bench.relay("workflow", "resume", bench.run_id)
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert (bench.project / "notes.txt").read_text() == "notes\nadded\n"


def test_a_job_goes_on_if_whoever_suspended_it_has_died(bench, monkeypatch):
    monkeypatch.setattr(context, "SUSPEND_SECONDS", 0)
    began = threading.Event()

    def step(assignment):
        write(assignment.sandbox_spec.copy, {"value.txt": "new\n"})
        assignment.expose_session(lambda: None)
        began.set()
        work_until(assignment, lambda: False)

    bench.agent.steps = [step, ":"]
    bench.submit(budget={"attempts": 1})
    with attempting(bench):
        assert began.wait(60)
        suspend(bench.engine, [bench.worker.name])
    assert bench.work()["workflow"]["state"] == "COMPLETED"


def test_an_agent_that_fails_after_a_sleep_goes_on(bench, monkeypatch):
    broken = Report(Failure(cause=Cause.ERROR, message="The stream broke."))

    def sleeps(assignment):
        write(assignment.sandbox_spec.copy, {"value.txt": "new\n"})
        assignment.expose_session(lambda: None)
        # As in a laptop's sleep: the wall clock jumps, and the monotonic one does not.
        asleep = SimpleNamespace(**{**vars(time), "time": lambda: time.time() + 3600})
        monkeypatch.setattr(clock, "time", asleep)
        return broken

    (attempt,) = bench.run(sleeps, ":")["attempts"]
    assert (attempt["status"], attempt["seconds"] < 3600) == ("QUEUED", True)
    bench.pass_time(1)
    assert [attempt["verified"] for attempt in bench.work()["attempts"]] == ["PASS"]


def test_a_session_that_the_models_server_refuses_gives_way_to_a_new_one(bench, often):
    def step(assignment):
        checkpoint(bench, assignment, {"value.txt": "new\n"}, "cut off in a tool call")
        die()

    refused = Report(Failure(cause=Cause.ERROR, message="400: a tool call has no result."))
    bench.agent.steps = [step, lambda _: refused, ":"]
    bench.submit(budget={"attempts": 1})
    lose_the_runner(bench)
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert [bool(each.resume) for each in bench.agent.assignments] == [False, True, False]


def test_the_time_limit_of_an_attempt_covers_all_of_its_runs(bench, often):
    def step(assignment):
        checkpoint(bench, assignment, {"value.txt": "new\n"}, "one")
        with bench.engine.database.autocommit() as connection:
            claim = outbox.holder(connection, bench.run_id)
        bench.engine.report(claim, events.Used(seconds=3600))
        die()

    bench.agent.steps = [step, "sleep 1000", "grep -q old value.txt && " + FIX]
    bench.submit()
    lose_the_runner(bench)
    timed_out, retried = bench.work()["attempts"]
    assert "It had run for 3600 s" in timed_out["failure"]["message"]
    assert (retried["verified"], bench.agent.assignments[-1].resume) == ("PASS", None)

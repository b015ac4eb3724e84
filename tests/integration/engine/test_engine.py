import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from relay.base.errors import Fenced, NotFound, Refused, Unavailable
from relay.base.settings import Settings
from relay.contracts.events import TRACE, HumanReplied
from relay.engine import commits, outbox
from relay.engine.commits import Change, RequeueJob
from relay.engine.heartbeat import GIVE_UP_AFTER, Heartbeat
from relay.engine.leases import Leases
from relay.engine.sweep import sweep
from relay.engine.trace import Trace
from relay.reviews import runs
from relay.store import tables
from relay.store.database import Database, DatabaseDown
from relay.worker.features import create_engine
from relay.workflows import events
from tests.support.model_server import finding, reviews
from tests.support.story import completed, started
from tests.support.things import contract_file, eventually, processes_with

FIX = "echo new > value.txt"


def trace(bench, claim, text):
    """Store the first progress line of this claim."""
    lines = Trace(bench.engine, claim, "A-1")
    lines.add("output", text)
    lines.flush()


def test_the_migrated_schema_is_the_declared_one(empty_database):
    with closing(Database(empty_database)) as database:
        with pytest.raises(Unavailable, match="relay runtime init"):
            database.check_schema()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: database.migrate(), range(3)))
        with database.begin() as connection:
            context = MigrationContext.configure(
                connection, opts={"version_table": "relay_version"}
            )
            assert compare_metadata(context, tables.metadata) == []
            assert context.get_current_revision() == tables.REVISION
            connection.exec_driver_sql("UPDATE relay_version SET version_num = '9999'")
        with pytest.raises(Unavailable, match="newer Relay"):
            database.migrate()


def test_a_task_leaves_its_whole_story_in_order(bench):
    view = bench.run(f"echo working; {FIX}")
    assert bench.types() == [
        *("task.created", "task.delegated", "executor.started", "executor.progress"),
        *("executor.completed", "session.created", "result.created"),
        *("verification.started", "executor.progress", "result.validated", "decision.made"),
        *("delivery.started", "delivery.completed", "workflow.completed"),
    ]
    assert [int(event["cursor"]) for event in view["events"]] == list(range(1, 15))
    assert bench.sql("SELECT * FROM jobs") == []


def test_invariant_4_a_trace_event_never_causes_a_decision(bench):
    class Disguised(events.ExecutorCompleted):
        lane = TRACE

    bench.submit()
    claim, before = bench.claim(), bench.state()
    trace(bench, claim, '{"status": "PASS"}')
    bench.engine.report(claim, Disguised(**dict(completed())))
    assert [event["lane"] for event in bench.view()["events"]][-2:] == ["trace", "trace"]
    assert bench.state() == before
    assert bench.sql("SELECT job_id, kind FROM jobs") == [(claim.job_id, "attempt")]


def test_invariant_5_an_event_is_stored_before_it_is_routed(bench, monkeypatch):
    seen_by_others = []
    monkeypatch.setattr(
        bench.engine.doorbell,
        "ring",
        lambda *_: seen_by_others.extend(bench.sql("SELECT kind FROM jobs")),
    )
    bench.submit()
    assert seen_by_others == [("attempt",)]


def test_invariant_5_a_duplicate_causes_no_second_action(bench):
    bench.submit()
    claim = bench.claim()
    for _ in range(2):
        bench.engine.report(claim, events.Used(tokens=10), key="call 0")
        trace(bench, claim, "once")
    for _ in range(2):
        bench.engine.report(claim, completed())
    for _ in range(2):
        bench.client.pause(bench.run_id, key="k")
    assert bench.state().tokens == 10
    assert [
        bench.types().count(t)
        for t in ("executor.progress", "executor.completed", "workflow.paused")
    ] == [1, 1, 1]


def test_invariant_5_an_undelivered_message_is_replayed(bench):
    bench.submit()
    queue = f"relay:{bench.announce().queue}"
    assert bench.redis.llen(queue) == 1
    bench.redis.flushall()
    for _ in range(3):
        sweep(bench.engine)
    assert bench.redis.llen(queue) == 1


def test_invariant_5_identical_events_of_different_generations_stay_distinct(bench):
    bench.submit()
    for _ in range(2):
        claim = bench.claim()
        bench.engine.report(claim, started())
        bench.commit(Change(claim.owner, job=RequeueJob()))
    assert [e["generation"] for e in bench.view()["events"] if e["type"] == "executor.started"] == [
        1,
        2,
    ]


def test_invariant_7_a_stale_generation_changes_nothing(bench):
    bench.submit()
    stale = bench.claim("frozen")
    bench.sweep_until(lambda: "job.lost" in bench.types())
    assert bench.claim("frozen").generation == stale.generation + 1
    before = bench.view()
    with pytest.raises(Fenced):
        bench.engine.report(stale, completed())
    with pytest.raises(Fenced):
        trace(bench, stale, "late")
    assert bench.view() == before


def test_invariant_7_a_stale_review_gate_starts_no_review(bench, model, monkeypatch):
    def after_a_pause(*given, **options):
        bench.engine.request(bench.run_id, events.Paused(by="ada"))
        return submit(*given, **options)

    model(reviews())
    submit = runs.submit
    monkeypatch.setattr(runs, "submit", after_a_pause)
    view = bench.run(FIX, reviewer="responses", api_confirmed=True)
    assert (view["workflow"]["state"], bench.sql("SELECT id FROM runs")) == ("PAUSED", [])


def test_one_job_goes_to_one_of_many_workers(bench):
    run_ids = {bench.submit() for _ in range(5)}
    with ThreadPoolExecutor(8) as pool:
        claims = list(filter(None, pool.map(bench.claim, map(str, range(20)))))
    assert sorted(claim.owner for claim in claims) == sorted(run_ids)


def test_a_job_that_is_queued_while_a_worker_looks_counts_as_due(bench):
    """Or `relay service once` would end between two jobs of a workflow that others work on."""
    with bench.engine.database.begin() as connection:
        assert outbox.backlog(connection) == []
        bench.submit(command="true")
        assert outbox.under_way(connection, bench.worker.offers, skipped=())
        assert outbox.is_due(connection, bench.worker.offers)
        assert [group.kind for group in outbox.backlog(connection)] == ["attempt"]


def test_after_a_wipe_the_sweep_waits_a_lease_before_it_believes_a_loss(bench):
    bench.submit()
    bench.sweep_until(bench.engine.leases.settled)
    claim = bench.claim()
    bench.sql("UPDATE jobs SET claimed_at = now() - interval '1 hour'")
    bench.redis.flushall()
    sweep(bench.engine)
    assert bench.sql("SELECT worker FROM jobs") == [(claim.worker,)]
    bench.sweep_until(lambda: bench.sql("SELECT worker FROM jobs") == [(None,)])


def test_a_holder_restores_its_lease_after_a_wipe(bench):
    bench.submit()
    claim, leases = bench.claim(), bench.engine.leases
    with (
        closing(Heartbeat(bench.engine.database, leases)) as heartbeat,
        heartbeat.running(claim) as stopped,
    ):
        bench.redis.flushall()
        eventually(lambda: not leases.lapsed([claim]))
        assert not stopped()
    assert leases.lapsed([claim]) == [claim]


def test_a_wait_keeps_its_deadline_in_an_outage(bench, monkeypatch):
    def down(*_):
        raise DatabaseDown("Postgres is down.")

    run_id = bench.submit()
    monkeypatch.setattr("relay.workflows.store.position", down)
    with pytest.raises(DatabaseDown):
        bench.client.wait(run_id, 0)


def test_a_holder_that_reaches_neither_server_stops(bench, tmp_path):
    bench.submit()
    nowhere = {
        "RELAY_DATABASE_URL": f"postgresql:///relay?host={tmp_path}",
        "RELAY_REDIS_URL": f"unix://{tmp_path}/none",
        "RELAY_LEASE_SECONDS": "1",
    }
    with (
        closing(create_engine(Settings.load({**bench.settings.variables(), **nowhere}))) as engine,
        closing(Heartbeat(engine.database, engine.leases)) as heartbeat,
        heartbeat.running(bench.claim()) as stopped,
    ):
        assert not stopped()
        eventually(stopped)


@contextmanager
def without_postgres(bench, folder, claim):
    """Hold a claim as a worker does that reaches only Redis. Yields its stop signal."""
    with (
        closing(Database(f"postgresql:///relay?host={folder}")) as nowhere,
        closing(Heartbeat(nowhere, Leases(bench.redis, 0.3))) as heartbeat,
        heartbeat.running(claim) as stopped,
    ):
        yield stopped


def test_a_holder_that_reaches_only_redis_loses_its_job_and_stops(bench, tmp_path):
    bench.submit()
    with without_postgres(bench, tmp_path, bench.claim()) as stopped:
        bench.sweep_until(lambda: "job.lost" in bench.types() and stopped())
    assert bench.claim().generation == 2


def test_a_worker_whose_jobs_hold_all_its_connections_still_reaches_postgres(bench):
    bench.submit()
    claim, engine = bench.claim(), bench.engine
    with closing(Heartbeat(engine.database, engine.leases)) as heartbeat, ExitStack() as uploads:
        bench.commit(Change(claim.owner, job=RequeueJob()))
        for _ in range(4):
            uploads.enter_context(engine.database.begin())
        with heartbeat.running(claim) as stopped:
            eventually(stopped)
            assert not engine.leases.lapsed([claim])  # so Postgres told it, not a timeout


def test_an_outage_of_postgres_for_everybody_stops_no_job(bench, tmp_path, monkeypatch):
    bench.submit()
    looks, is_swept = [], Leases.is_swept
    monkeypatch.setattr(Leases, "is_swept", lambda self: looks.append(1) or is_swept(self))
    with without_postgres(bench, tmp_path, bench.claim()) as stopped:
        eventually(lambda: len(looks) > 6 * GIVE_UP_AFTER)  # it looks six times in a lease
        eventually(lambda: not stopped())


def test_a_task_is_taken_while_redis_is_down(bench, tmp_path):
    settings = Settings.load(
        {**bench.settings.variables(), "RELAY_REDIS_URL": f"unix://{tmp_path}/none"}
    )
    with closing(create_engine(settings)) as bench.client.engine:
        assert bench.run(FIX)["workflow"]["state"] == "COMPLETED"


def test_commits_that_succeed_but_report_failure_repeat_nothing(bench, monkeypatch):
    bench.agent.steps = [f"echo working; {FIX}; echo line >> notes.txt"]
    bench.submit()
    commit, doubted = commits.commit, []

    def doubtful(connection, changes, *more):
        if (done := commit(connection, changes, *more)).status == "committed":
            doubted.append(changes[0].events[0].type)
            raise DatabaseDown("The connection was lost.")
        return done

    monkeypatch.setattr(commits, "commit", doubtful)
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert len([type for type in doubted if type != "executor.progress"]) == 7
    control = [type for type in bench.types() if type != "executor.progress"]
    assert len(control) == len(set(control))
    assert (bench.project / "notes.txt").read_text() == "notes\nline\n"


def test_a_large_payload_is_spilled_redacted_and_read_back_whole(bench):
    bench.engine.redactor.learn(["hunter2hunter2"])
    bench.submit()
    bench.engine.report(bench.claim(), completed(summary="hunter2hunter2\0" + "x" * 20_000))
    payload = next(
        e["payload"] for e in bench.view()["events"] if e["type"] == "executor.completed"
    )
    assert payload.keys() == {"truncated", "artifact_ref", "preview"}
    assert b"[REDACTED]" in bench.client.artifact(payload["artifact_ref"])
    whole = [
        e["payload"]
        for e in bench.client.timeline(bench.run_id, follow=False)
        if e["type"] == "executor.completed"
    ]
    assert whole[0]["claim"]["summary"] == "[REDACTED]\ufffd" + "x" * 20_000


def test_a_secret_in_a_tasks_id_does_not_break_its_references(bench, tmp_path):
    bench.engine.redactor.learn(["database"])
    file = contract_file(tmp_path, id="upgrade-database", acceptance_criteria=["It is up."])
    bench.run("echo almost > value.txt", FIX, task=file)
    assert b"+new" in bench.client.patch(bench.run_id)
    bench.reply("accept")
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert bench.client.verify(bench.run_id).ok


def test_a_file_name_that_looks_like_a_secret_stays_as_it_is(bench):
    kept, dropped = "ghp_rotation_procedure_2026.md", "private/API_KEY=placeholder"
    command = f"echo a > {kept}; mkdir private; echo b > {dropped}; echo {kept}; {FIX}"
    result = bench.run(command, forbid=["private/**"])["result"]
    work = bench.state().work
    assert (work.changed, work.dropped[0].path) == ((kept, "value.txt"), dropped)
    assert (result["changed_files"], result["dropped_files"]) == ([kept, "value.txt"], [dropped])
    assert bench.client.apply(bench.run_id, bench.project) == [kept, "value.txt"]
    assert bench.sql("SELECT payload->>'text' FROM events WHERE lane = 'trace'")[0] == (
        "[REDACTED].md\n",
    )


def test_a_known_secret_in_a_file_name_reaches_neither_the_receipt_nor_a_view(bench):
    bench.engine.redactor.learn(["hunter2hunter2"])
    command = f"mkdir hunter2hunter2; touch hunter2hunter2/conftest.py hunter2hunter2/no; {FIX}"
    view = bench.run(command, forbid=["*/no"])
    assert view["receipt"]["flagged_files"][0]["path"] == "[REDACTED]/conftest.py"
    assert "hunter2hunter2" not in json.dumps(view)
    assert (bench.project / "hunter2hunter2" / "conftest.py").exists()
    assert bench.client.verify(bench.run_id).ok


def test_a_secret_that_a_reviewer_gives_as_a_file_name_is_redacted(bench, model):
    token, invented = "ghp_" + "7Q" * 18, finding()
    invented["evidence"]["file"] = token
    model(reviews(invented))
    run = bench.finish(bench.ask(files=["value.txt"]))
    assert run.result.findings[0].evidence.file == "[REDACTED]"
    assert token not in str(bench.sql("SELECT progress FROM runs"))


def test_no_view_serves_a_session_file(bench):
    bench.run(FIX)
    with pytest.raises(NotFound):
        bench.client.artifact(bench.state().last.session.file)


def test_a_workflow_with_no_runner_waits_and_goes_on_when_one_appears(bench, monkeypatch):
    view = bench.run(FIX, needs=["gpu"])
    assert view["workflow"]["state"] == "WAITING_FOR_CAPABILITY"
    assert "lacks the capability `gpu`" in view["attention"][0]["message"]
    bench.settings = bench.settings.model_copy(update={"capabilities": "gpu"})
    view = bench.work()
    assert (view["workflow"]["state"], view["attention"][0]["status"]) == ("COMPLETED", "RESOLVED")
    assert "capability.became_ready" in bench.types()


def test_work_queued_for_a_runner_that_has_gone_raises_one_attention(bench):
    bench.submit()
    bench.sql("DELETE FROM runners")
    bench.sweep_until(lambda: bench.state().attention, with_runner=False)
    sweep(bench.engine)
    assert [entry["message"] for entry in bench.view()["attention"]] == [
        "No runner is up. Start one with `relay up` or `relay runner start`."
    ]


def test_pause_stops_the_agent_and_resume_spends_no_attempt(bench, marker):
    bench.agent.steps = [f"sleep {marker}", FIX]
    bench.submit()
    with ThreadPoolExecutor() as pool:
        working = pool.submit(bench.work)
        eventually(lambda: processes_with(marker))
        bench.client.pause(bench.run_id)
        assert processes_with(marker) == []
        assert working.result()["workflow"]["state"] == "PAUSED"
    bench.client.resume(bench.run_id)
    view = bench.work()
    assert (view["workflow"]["state"], len(view["attempts"])) == ("COMPLETED", 1)


def test_a_delivery_whose_machine_has_died_can_be_cancelled(bench):
    bench.agent.steps = [FIX]
    bench.submit()
    bench.work("attempt", "verify", "decide")
    bench.engine.report(bench.claim("dead"), events.DeliveryStarted())
    bench.sweep_until(lambda: "job.lost" in bench.types())
    bench.client.cancel(bench.run_id)
    view = bench.work()
    assert view["workflow"]["state"] == "CANCELLED"
    assert "may have been written" in view["result"]["summary"]
    assert (bench.project / "value.txt").read_text() == "old\n"


def test_a_reply_reaches_the_same_session_once(bench):
    attention_id = bench.run(FIX, accept=["It reads well."])["attention"][0]["attention_id"]
    for _ in range(2):
        answered = bench.client.answer(HumanReplied, attention_id, "Add a note too.", None)
    assert (answered["status"], answered["answer"]) == ("RESOLVED", "Add a note too.")
    with pytest.raises(Refused, match="no longer open"):
        bench.client.answer(HumanReplied, attention_id, "reject", None)
    bench.work()
    _, second = bench.agent.assignments
    assert "Add a note too." in second.prompt
    assert second.resume.data == b"history"
    bench.reply("accept")
    assert bench.work()["workflow"]["state"] == "COMPLETED"


def test_a_fault_in_a_handler_ends_in_attention(bench):
    view = bench.run(lambda assignment: 1 / 0)
    assert "ZeroDivisionError" in view["attention"][0]["message"]
    assert view["attempts"][0]["status"] == "QUEUED"


def test_runs_of_one_task_get_ids_of_their_own(bench, tmp_path):
    file = contract_file(tmp_path)
    with ThreadPoolExecutor() as pool:
        run_ids = list(pool.map(lambda _: bench.submit(file), range(3)))
    assert len(set(run_ids)) == 3
    assert sorted(run_ids)[:2] == ["W-T-1", "W-T-1-2"]
    assert bench.submit(contract_file(tmp_path, id="../fix it; now")).startswith("W-fix-it-now-")

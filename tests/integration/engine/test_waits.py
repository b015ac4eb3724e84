"""Whatever is not running says what it waits for."""

import html
import json

from relay.contracts import events
from relay.contracts.wait import Reason
from relay.engine import machines, runners, wait_changes
from relay.engine.wait_changes import WaitChanges
from relay.worker.presence import announced
from relay_web.watch.app import create
from tests.support.tasks import Tasks
from tests.support.things import eventually, node, write

FIX = "echo new > value.txt"


def wait_of(bench, run_id=None):
    return bench.client.waiting_for(run_id or bench.run_id)


def announce_control(bench):
    with bench.engine.database.autocommit() as connection:
        machines.announce(connection, bench.settings.home, 3600)


def test_a_queued_task_has_a_place_in_line_and_a_running_one_waits_for_nothing(bench):
    first, second, third = (bench.submit(f"Task {number}") for number in range(3))
    assert wait_of(bench, third).text == "Waiting for a slot (3rd in line)."
    assert bench.claim().owner == first
    assert wait_of(bench, first) is None
    assert [wait_of(bench, each).place for each in (second, third)] == [1, 2]


def test_a_task_names_the_runner_that_cannot_take_it_and_why(bench):
    bench.submit()
    own = bench.announce()
    for change, text in (
        ({"draining": True}, f"a runner ({own.name} is draining)."),
        ({"disk_problem": "The disk is full."}, f"disk space on {own.name}. The disk is full."),
        ({"problem": "No message."}, f"{own.name} to take it. No message."),
        ({"executors": ()}, "a runner that can do it."),
    ):
        with bench.engine.database.autocommit() as connection:
            runners.announce(connection, own.but(**change))
        assert wait_of(bench).text == f"Waiting for {text}"
    bench.announce()
    [(seen,)] = bench.sql("UPDATE runners SET seen_at = now() - interval '2h' RETURNING seen_at")
    away = wait_of(bench)
    assert (away.reason, away.machine, away.since) == (Reason.MACHINE, own.name, seen)
    bench.sql("DELETE FROM runners")
    assert "No runner is up." in wait_of(bench).text


def test_a_decision_waits_for_a_control_worker_and_a_delivery_for_its_machine(bench):
    bench.submit(command="echo new > value.txt", executor="command")
    bench.work("attempt", "verify")
    assert wait_of(bench).label == "a control worker (none up)"
    announce_control(bench)
    bench.sql("UPDATE jobs SET due_at = now()")
    assert wait_of(bench) is None
    bench.pass_time(60)
    assert wait_of(bench).reason is Reason.STALLED
    with bench.engine.database.autocommit() as connection:
        machines.withdraw(connection, bench.settings.home)
    bench.sql("UPDATE machines SET seen_at = '2026-03-01 22:10:00Z'")
    assert wait_of(bench).label == "a control worker (none since 2026-03-01 22:10Z)"
    bench.work("decide")
    name = bench.settings.home.machine_name
    assert wait_of(bench).label == f"{name} (away since 2026-03-01 22:10Z)"


def test_a_retry_says_when_and_why(bench):
    bench.submit()
    bench.engine.report(bench.claim(), events.JobDeferred(reason="Rate limit.", seconds=600))
    wait = wait_of(bench)
    assert (wait.reason, wait.detail) == (Reason.RETRY, "Rate limit.")
    assert [(wait.until,)] == bench.sql("SELECT due_at FROM jobs")


def test_a_machine_that_only_submits_is_named_too(bench):
    bench.submit(command=FIX, executor="command")
    bench.work("attempt", "verify", "decide")
    wait = wait_of(bench)
    assert (wait.reason, wait.machine) == (Reason.MACHINE, bench.settings.home.machine_name)
    with announced(bench.engine):
        eventually(lambda: wait_of(bench) is None or wait_of(bench).reason is Reason.STALLED)
    assert wait_of(bench).since > wait.since


def test_a_landing_names_the_one_before_it(bench):
    tasks = Tasks(bench)
    first, second = tasks.start("first", "echo a > a"), tasks.start("second", "echo b > b")
    tasks.accept()
    write(bench.project, {"notes.txt": "edited\n"})
    tasks.work("first", "deliver")
    tasks.work("second", "deliver")
    assert wait_of(bench, second).text == f"Waiting for {first} to land."


def test_a_graph_and_a_race_say_why_their_parts_do_not_run(bench, tmp_path):
    nodes = [node("a", FIX), node("b", FIX), node("c", FIX, "a")]
    (file := tmp_path / "g.json").write_text(json.dumps({"nodes": nodes}))
    graph, race = bench.submit(file), bench.submit(race=2)
    for run_id in (graph, race):
        bench.worker.work(["attempt"], run_id)
    a, b, _ = (each["run_id"] for each in bench.client.workflow(graph)["nodes"])
    slot = "which wait for a slot (1st in line)"
    assert wait_of(bench, graph).text == f"Waiting for its nodes {a}, {b}, {slot}."
    assert (wait_of(bench, race).reason, wait_of(bench, race).cause.place) == (Reason.RACERS, 3)
    bench.claim()
    assert wait_of(bench, graph).text == f"Waiting for its nodes {a}, {b}."


def test_reviews_wait_for_a_slot_and_for_each_other_and_a_task_for_its_review(bench, model):
    model()
    bench.submit(command=FIX, executor="command", reviewer="responses", api_confirmed=True)
    bench.work("attempt", "verify", "review")
    assert wait_of(bench).text == "Waiting for its review, which waits for a slot (1st in line)."
    first = bench.ask()
    second = bench.ask(conversation_id=first.conversation_id)
    assert first.brief()["waitingFor"]["place"] == 2
    assert (second.waiting_for.reason, second.waiting_for.others) == ("earlier_run", (first.id,))
    assert "Waiting for a slot (2nd in line)." in bench.relay("conversation", "show", first.id)
    page = create(bench.engine).test_client().get(f"/ui/reviews/{first.id}")
    assert "Waiting for a slot (2nd in line)." in page.text


def test_a_schedule_that_is_overdue_says_why_and_one_that_sleeps_does_not_wait(
    bench, project, monkeypatch
):
    monkeypatch.chdir(project)
    bench.relay("schedule", "add", "tick", "Tick.", "--command", "true", "--every", "1h")
    bench.drain()
    [shown] = bench.json("schedule", "list")["schedules"]
    assert (shown["overdue"], shown["waiting_for"]) == (False, None)
    past = "to_jsonb(now() - interval '1 minute')"
    bench.sql(f"UPDATE errands SET state = jsonb_set(state, '{{notes,slot}}', {past})")
    bench.pass_time(3660)
    announce_control(bench)
    with bench.engine.database.autocommit() as connection:
        machines.withdraw(connection, bench.settings.home)
    listed, away = (
        bench.relay("schedule", "list"),
        f"{bench.settings.home.machine_name} (away since",
    )
    assert ("due since" in listed, "next" in listed) == (True, False)
    assert f"tick: Waiting for {away}" in listed
    assert f"schedule:tick  {away}" in bench.relay("status")


def test_a_notice_says_that_its_machine_lacks_a_control_worker(bench, tmp_path):
    bench.relay("notify", "add", "log", "--file", tmp_path / "notices", "--on", "cancelled")
    bench.client.cancel(bench.submit())
    [notice] = bench.json("status")["system_jobs"]
    assert notice["title"] == f"The notice of {bench.run_id}"
    assert "Only a control worker there can do it." in notice["waiting_for"]["text"]


def test_commands_and_the_page_show_a_place_that_changes_without_an_event(bench):
    watch = create(bench.engine).test_client()
    bench.submit()
    second = bench.submit()
    assert "Waiting for a slot (2nd in line)." in bench.relay("watch", second)
    assert f"{second}  a slot (2nd in line)." in bench.relay("status")
    shown = bench.json("watch", second)["workflow"]
    assert (shown["state"], shown["waiting_for"]["place"]) == ("WAITING_FOR_EXECUTOR", 2)
    assert watch.get(f"/workflows/{second}").json["workflow"] == shown
    assert bench.client.wait(second, 0).waiting_for.place == 2

    url = f"/ui/workflows/{second}"
    known = {"If-None-Match": watch.get(url).headers["ETag"]}
    assert watch.get(url, headers=known).status_code == 304
    bench.claim()
    assert "Waiting for a slot (1st in line)." in html.unescape(watch.get(url, headers=known).text)


def test_a_follower_is_told_each_reason_once_and_none_that_passes_at_once(bench, monkeypatch):
    monkeypatch.setattr(wait_changes, "LOOK_SECONDS", 0)
    told, ahead = [], bench.submit()
    bench.submit(command=FIX, executor="command")
    changes = WaitChanges(told.append)

    def look(times):
        for _ in range(times):
            changes.poll(lambda: wait_of(bench))

    look(3)
    bench.client.cancel(ahead)
    look(3)
    bench.work("attempt", "verify")
    look(1)
    bench.work("decide")
    look(3)
    assert [wait.reason for wait in told] == [Reason.SLOT, Reason.MACHINE]


def test_following_prints_the_reason_while_it_waits(bench, monkeypatch):
    monkeypatch.setattr(wait_changes, "LOOK_SECONDS", 0)
    run_id, real = bench.submit(), WaitChanges.poll
    polls = iter(range(5))

    def poll_then_cancel(changes, look):
        real(changes, look)
        if next(polls, None) == 4:
            bench.client.cancel(run_id)

    monkeypatch.setattr(WaitChanges, "poll", poll_then_cancel)
    assert bench.relay("watch", run_id, "-f", ok=False).count("Waiting for a slot (1st") == 1

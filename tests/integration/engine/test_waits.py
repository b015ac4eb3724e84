"""Whatever is not running says what it waits for."""

from relay.contracts import events
from relay.contracts.wait import Reason
from relay.engine import machines, runners
from relay.workflows import waits


def wait_of(bench, run_id=None):
    run_id = run_id or bench.run_id
    with bench.engine.database.autocommit() as connection:
        return waits.of(connection, [run_id], bench.settings.lease_seconds).get(run_id)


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
    with bench.engine.database.autocommit() as connection:
        assert waits.of(connection, [bench.run_id], 3600) == {}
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

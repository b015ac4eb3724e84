"""What tells an operator that a fleet is well: `relay doctor`, and the workers' pulse files."""

import os

from relay.engine import machines, runners
from relay.ops import doctor
from relay.ops.stack.children import pulsing_pid
from relay_tasks.app import touch_health_file


def test_doctor_warns_when_the_workers_can_need_more_connections_than_postgres_allows(bench):
    def finding():
        return next(f for f in doctor.examine(bench.settings, bench.project) if f.name == "runners")

    own = bench.announce()
    with bench.engine.database.begin() as connection:
        assert connection.exec_driver_sql("SHOW max_connections").scalar() == "100"
        for number in range(15):
            runners.announce(connection, own.but(name=f"other-{number}"))
        connection.exec_driver_sql("UPDATE runners SET seen_at = now() + interval '1 hour'")
    assert finding().status == "ok"

    with bench.engine.database.begin() as connection:
        machines.announce(connection, bench.settings.home, 3600)
        machines.record(connection, bench.settings.home)  # a submission leaves it counted as up
    warning = finding()
    assert warning.status == "warn"
    assert "17 workers can need 105 connections, and Postgres allows 100." in warning.detail


def test_a_pulse_names_its_worker_and_is_renewed(bench):
    (file := bench.settings.home.pulse_file("control")).write_text("1234567890")
    for _ in range(2):
        os.utime(file, (0, 0))
        touch_health_file(bench.settings, "control")
        assert pulsing_pid(file) == os.getpid()
        assert file.stat().st_mtime > 0

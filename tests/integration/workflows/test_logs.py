"""`relay logs`: all that agents, checks and setup print."""

from datetime import timedelta

import pytest

from relay.base import limits
from relay.contracts.result import Claim
from relay.executors.base import Report
from relay.executors.registry import EXECUTORS
from relay.ops.retention import records
from relay.ops.retention.report import PruneReport
from tests.support.scripts import SAYS
from tests.support.things import write

FIX = "echo new > value.txt"
CHECK = "seq 20000; cat value.txt; grep -qx new value.txt"
TOKEN = "ghp_" + "a1" * 18


def counted(last):
    return "".join(f"{number}\n" for number in range(1, last + 1))


def logs(bench, *arguments):
    return bench.json("logs", bench.run_id, *arguments)["logs"]


def test_every_attempts_output_is_printed_whole_and_picked_by_name(bench):
    bench.run("echo trying; echo wrong > value.txt", FIX, check=["true", CHECK])
    assert [(log["attempt"], log["name"]) for log in logs(bench, "--list")] == [
        (attempt, name)
        for attempt in (1, 2)
        for name in ("agent", "check-2.before", "check-1", "check-2")
    ]

    def printed(*arguments):
        return bench.relay("logs", bench.run_id, *arguments)

    assert printed("check-2") == printed(CHECK) == counted(20000) + "new\n"
    assert printed("check-2", "--attempt", 1) == counted(20000) + "wrong\n"
    assert printed("check-2.before") == counted(20000) + "old\n"
    assert printed().count("\n19999\n") == 2
    assert printed("--attempt", 1).startswith("==> attempt 1, agent\ntrying\n")
    assert "20,001 lines" in printed("--list")
    assert f"relay logs {bench.run_id}" in bench.relay("watch", bench.run_id)


def test_a_name_or_an_attempt_that_is_not_there_is_refused_with_those_that_are(bench):
    bench.run(FIX)
    assert "It has: agent, check-1" in bench.relay("logs", bench.run_id, "check-2", ok=False)
    assert "has made 1" in bench.relay("logs", bench.run_id, "--attempt", 2, ok=False)
    assert "W-none" in bench.relay("logs", "W-none", ok=False)
    assert "relay logs" not in bench.relay("watch", bench.run_id)


def test_a_commands_output_is_redacted_and_cannot_drive_the_terminal(bench):
    noise = rf"printf '\033[31mred\033[0m \033]0;title\007 \377\n'; echo {TOKEN[:9]}''{TOKEN[9:]}"
    bench.run(command=f"{noise}; seq 20000; {FIX}", check=[noise])
    shown = "red \\x1b]0;title\\x07 \ufffd\n[REDACTED]\n"
    assert bench.relay("logs", bench.run_id, "agent") == shown + counted(20000)
    assert bench.relay("logs", bench.run_id, "check-1") == shown
    assert not any(TOKEN.encode() in bytes(d) for (d,) in bench.sql("SELECT data FROM artifacts"))


def test_what_is_past_the_limit_is_counted_and_announced(bench):
    bench.run(command=f"seq 700000; {FIX}")
    (log,) = logs(bench, "agent")
    start, _, end = log["text"].partition(f"[{log['left_out']} bytes left out]\n")
    assert len(start) + log["left_out"] + len(end) == len(counted(700000))
    assert limits.OUTPUT - 20 < len(start + end) <= limits.OUTPUT
    assert f"{log['left_out']:,} bytes" in bench.relay("logs", bench.run_id, "agent")
    assert ", cut" in bench.relay("logs", bench.run_id, "--list")


def test_earlier_tries_and_a_failed_setup_are_kept(bench, project):
    write(project, {"relay.toml": "retries = 1"})
    bench.run(FIX, check=["test -e /tmp/seen && echo second || ! echo first | tee /tmp/seen"])
    assert [logs(bench, n)[0]["text"] for n in ("check-1.try-1", "check-1")] == [
        "first\n",
        "second\n",
    ]

    write(project, {"relay.toml": 'setup = ["seq 20000; exit 3"]'})
    bench.run(FIX)
    assert bench.relay("logs", bench.run_id, "setup") == counted(20000)
    assert "relay logs" in bench.relay("watch", bench.run_id)
    bench.client.resume(bench.run_id)
    bench.work()
    assert [log["name"] for log in logs(bench)] == ["agent", "setup~1", "setup"]


def test_while_an_agent_works_its_log_is_the_timeline(bench):
    seen = []

    def work(assignment):
        assignment.note("command", "make")
        assignment.record_text("Nothing to be done.")
        assignment.watchdog.check()  # stores the timeline
        seen.extend([*logs(bench), bench.relay("logs", bench.run_id)])
        return Report(Claim(status="PASS", summary="Done."))

    bench.run(work, check=["true"])
    assert (seen[0]["text"], seen[0]["from_timeline"]) == ("$ make\n", True)
    assert "only the timeline" in seen[1]
    assert bench.relay("logs", bench.run_id, "agent") == "$ make\nNothing to be done.\n"


@pytest.mark.parametrize("agent", SAYS)
def test_an_agents_log_has_its_commands_output_across_an_approval(bench, model, monkeypatch, agent):
    bench.executors.update(EXECUTORS)
    says = SAYS[agent]
    fetch = says.runs(f"curl -s file:///nowhere; echo granted; {FIX}")
    script = [says.runs("seq 3000; exit 7"), fetch, fetch, says.claims(summary="All done.")]
    model(agent=script, vendor=says.vendor)
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    (asked,) = bench.run(executor=agent)["attention"]
    bench.relay("approval", "grant", asked["attention_id"])
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    (log,) = logs(bench, "agent")
    for part in ("$ seq 3000; exit 7\n", "Exit code 7\n", "\n2999\n3000\n", "\ngranted\n", "done."):
        assert part in log["text"]
    assert not log["from_timeline"]


def test_a_race_names_its_racers(bench):
    bench.run(command=f"echo racing; {FIX}", race=2)
    children = bench.json("logs", bench.run_id)["children"]
    assert [bench.relay("logs", child, "agent") for child in children] == ["racing\n"] * 2
    assert children[1] in bench.relay("logs", bench.run_id)


def test_logs_are_pruned_with_the_workflows_other_files(bench):
    bench.run(command=f"echo working; {FIX}", check=[CHECK])
    bench.sql("UPDATE workflows SET updated_at = updated_at - interval '2 days'")
    records.prune(bench.engine.database, timedelta(days=1), PruneReport())
    assert bench.sql("SELECT kind FROM artifacts") == []
    assert "was pruned" in bench.relay("logs", bench.run_id, ok=False)

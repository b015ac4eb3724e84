"""Work goes on from where it was after `relay down`, and is not disturbed by a freeze."""

import json
import os
import signal
import time
from contextlib import suppress

from relay.engine import leases
from tests.support.gate import gate_in
from tests.support.machine import with_model
from tests.support.model_server import ModelServer, claims, runs
from tests.support.scripts import CODEX_SAYS
from tests.support.things import eventually

LEASE = 2
FREEZE = 4 * LEASE + 1  # a worker that hears nothing from Postgres for four leases gives up


def freeze(pids, seconds):
    """Stop every process, as pausing a VM does: all clocks jump, and nothing has run."""
    for number, pause in ((signal.SIGSTOP, seconds), (signal.SIGCONT, 0)):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        time.sleep(pause)


def swept_for(redis, seconds):
    since = redis.get(leases.WATCHED_SINCE)
    return since and redis.time()[0] - float(since) > seconds


def test_a_freeze_costs_nothing_and_down_and_up_lose_nothing(new_machine, project):
    with gate_in(project) as gate:
        with (project / "relay.toml").open("a") as config:
            config.write(f"\ntimeouts.stall = {FREEZE - 1}")
        chatter = "while sleep 0.2; do echo .; done &"
        waits = CODEX_SAYS.awaits(f"echo one >> notes.txt; {chatter} {gate.wait} # the first step")
        with ModelServer([waits, runs("echo two >> notes.txt"), claims()]) as server:
            machine = new_machine(RELAY_LEASE_SECONDS=str(LEASE), **with_model(server))
            url = machine.json("runtime", "env")["RELAY_REDIS_URL"]
            task = ("run", "Add two lines", "--check", "grep two notes.txt", "--detach")
            began = time.monotonic()
            run_id = machine.relay(*task, cwd=project).stdout.strip()
            gate.await_arrivals(1)

            freeze(list(machine.stack()), FREEZE)
            with leases.connect(url) as redis:
                eventually(lambda: swept_for(redis, LEASE))
            machine.relay("down")
            machine.relay("up")
            # With so short a lease, it may first have waited for the runner to start.
            eventually(lambda: len(server.requests) > 1)
            view = machine.json("watch", run_id, "--follow")

    types = [event["type"] for event in view["events"]]
    assert [each for each in types if each.startswith("job.")] == ["job.released"]
    assert (project / "notes.txt").read_text() == "notes\none\ntwo\n"
    assert "the first step" in json.dumps(server.requests[1]["body"])
    (attempt,) = view["attempts"]
    assert attempt["seconds"] < time.monotonic() - began - (FREEZE - 1)

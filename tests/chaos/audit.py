"""Compares the ledger with what was submitted and with what Relay says. Each finding is a line."""

import json
import re
from collections import Counter
from contextlib import suppress

from tests.chaos import ledger, workload
from tests.support.machine import is_alive
from tests.support.things import eventually, processes_with

EXPECTED_ERRORS = (
    # A process that starts in an outage of Postgres, real or feigned, says so and exits.
    r"Postgres at \S+ does not answer .*",
    r"The answer to a commit was lost\.",
    # Celery, while Redis is down.
    r"consumer: Cannot connect to redis.*\nTrying again .*",
    # Kombu, with a traceback, if Redis dies between a message and its acknowledgement.
    r"Couldn't ack \S+, reason:network:ConnectionError\n(?s:.*)",
)


def audit(world):
    world.settle()
    checks = (_workflows, _unchecked, _strays, _reviews, _stale_writes, _orphans, _logs)
    return [finding for check in checks for finding in check(world)]


def _workflows(world):
    rows = world.sql("SELECT task_id, run_id, status, state->'attention'->'message' FROM workflows")
    runs, arrivals = Counter(row.task_id for row in rows), world.arrivals.update()
    for number in world.submitted["workflow"]:
        if runs[str(number)] != 1:
            yield f"lost or doubled: task {number} has {runs[str(number)]} workflows"
    for number, run_id, status, message in rows:
        if status != "COMPLETED":
            yield f"stuck: {run_id} is {status} ({message})"
            continue
        root = workload.workspace(world.folder, int(number))
        files = [root / half / number for half in workload.HALVES]
        if (counts := [arrivals[file] for file in files]) != [1, 1]:
            yield f"not delivered once: the files of {run_id} arrived {counts} times"
        elif any(b"+" + file.read_bytes() not in world.client.patch(run_id) for file in files):
            yield f"not delivered as verified: {run_id}"


def _unchecked(world):
    differing = "receipt->'delivered_tree' <> receipt->'verified_tree' AND status = 'COMPLETED'"
    for (run_id,) in world.sql(f"SELECT run_id FROM workflows WHERE {differing}"):
        yield f"not checked as written: {run_id}"


def _strays(world):
    for folder in world.arrivals.folders.values():
        for file in folder.iterdir():
            if not (file.name.isdigit() or file.name == ".keep"):
                yield f"left behind: {file}"


def _reviews(world):
    billed, statuses = ledger.billed(world.model), {}
    for key, progress in world.sql("SELECT idempotency_key, progress FROM runs"):
        number, status = int(key.rpartition(":")[2]), progress["status"]
        statuses[number], trouble = status, progress["trouble"]
        world.tally[f"reviews {status}" + (f" ({trouble['code']})" if trouble else "")] += 1
        # A run may fail if it says so and cost nothing. One in doubt goes to a person.
        allowed = {"completed": {1}, "needs_user": {0, 1}, "failed": {0}}.get(status)
        if allowed is None:
            yield f"stuck: review {number} is {status}"
        elif billed[number] not in allowed:
            yield f"billed wrongly: review {number} is {status}, sent {billed[number]} times"
        elif status == "failed" and not trouble["retryable"]:
            yield f"lost: review {number} failed for good ({trouble['message']})"
    for number in world.submitted["review"] - statuses.keys():
        yield f"lost: review {number}"


def _stale_writes(world):
    for owner, type, source in world.sql("SELECT * FROM stale_writes"):
        yield f"stale write: {type} of {owner}, by {source}"


def _orphans(world):
    def found():
        return [*processes_with(world.marker), *filter(_is_still, world.bereaved)]

    with suppress(AssertionError):
        eventually(lambda: not found(), 10)
    for process in found():
        yield f"orphan: {process}"


def _is_still(process):
    pid, arguments = process
    return is_alive(pid) and pid in processes_with(arguments.split()[0])


def _logs(world):
    for log in world.folder.glob("*.log"):
        for error in unexpected_errors(log.read_text(errors="replace")):
            yield f"fault: {log.name}: {error}"


def unexpected_errors(log):
    """Each error or traceback that no fault explains, and each line that bypassed the logger."""
    for line in filter(None, log.splitlines()):
        try:
            record = json.loads(line)
        except ValueError:
            yield line
            continue
        message = record["message"]
        is_error = record["level"] in ("ERROR", "CRITICAL") or "Traceback (most recent" in message
        if is_error and not any(re.fullmatch(known, message.strip()) for known in EXPECTED_ERRORS):
            yield message

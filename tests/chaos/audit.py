"""What is checked once, when all cases have ended. Each finding is a line."""

from collections import Counter
from contextlib import suppress

from tests.chaos import attention
from tests.chaos.watcher import Stuck
from tests.support.things import eventually, processes_with

CHANNEL = "receiver"


def audit(world):
    """Returns every finding, also those that were reported on the way."""
    world.settle()
    with suppress(Stuck):
        world.watcher.until(lambda sight: not sight.with_job, "the last jobs")
    for case in world.late_cases:
        case.conclude()
    for check in CHECKS:
        world.report(*check(world))
    losses = "SELECT count(*) FROM events WHERE type = 'job.lost'"
    world.tally["jobs lost and run again"] = world.column(losses)[0]
    world.tally["workflows"] = world.column("SELECT count(*) FROM workflows")[0]
    return world.findings


def _jobs(world):
    for owner, kind in world.sql("SELECT owner, kind FROM jobs"):
        yield f"stuck: the {kind} job of {owner}"


def doubles(world):
    started = (
        "SELECT run_id FROM workflows WHERE parent IS NULL"
        " UNION SELECT id FROM runs WHERE workflow_id IS NULL"
    )
    for name in sorted({*world.column(started)} - world.known):
        yield f"doubled: no case knows of {name}"


def late_writes(world):
    for workspace in world.workspaces.idle:
        yield from workspace.check(())
    for case in world.kept_cases or ():  # their workspaces never become idle
        yield from case.check_workspace()


def notices(world):
    """A notice may come once more for each time that its job was cut off or got no answer."""
    if not world.has_channel:
        return
    rows = world.sql(
        """
        SELECT coalesce(a.run_id || ' needs you', w.run_id || ' ' || lower(w.status)),
            (SELECT count(*) FROM events WHERE owner = e.id AND type = ANY(%s))
        FROM errands e
        LEFT JOIN attention a ON a.attention_id = substr(e.id, %s)
        LEFT JOIN workflows w ON w.run_id = substr(e.id, %s)
        WHERE starts_with(e.id, %s)
        """,
        attention.INTERRUPTIONS,
        *[len(prefix := f"notice:{CHANNEL}:") + 1] * 2,
        prefix,
    )
    most = Counter()
    most.subtract(world.receiver.refused)
    for title, interruptions in rows:
        most[title] += 1 + interruptions
    told = world.receiver.notices.copy()
    world.tally["notices"] = len(told)
    endings = (title for title in told if not title.endswith("needs you"))
    world.tally["notices repeated after a loss"] = sum(told[title] - 1 for title in endings)
    for title, count in (told - most).items():
        yield f"told too often: `{title}`, {count} times too many"


def _stale_writes(world):
    for owner, type, source in world.sql("SELECT * FROM stale_writes"):
        yield f"stale write: {type} of {owner}, by {source}"


def _orphans(world):
    def found():
        return [*processes_with(world.marker), *world.members.orphans()]

    with suppress(AssertionError):
        eventually(lambda: not found(), 10)
    for process in found():
        yield f"orphan: {process}"


def _logs(world):
    return world.logs.findings()


CHECKS = (
    *(_jobs, doubles, late_writes, notices, attention.of_system_jobs),
    *(_stale_writes, _orphans, _logs),
)

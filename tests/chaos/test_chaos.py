"""A short storm, a crash after each act, and proof that the audit can fail."""

import logging
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from redis import ConnectionError as RedisDown

from relay.base.logs import Formatter
from tests.chaos import forgeries, isolation, release
from tests.chaos.audit import audit
from tests.chaos.crash_points import MOST_POINTS, crash_everywhere
from tests.chaos.faults import FAULTS, freeze_until_robbed, name_of
from tests.chaos.logs import unexpected_errors
from tests.chaos.storm import SHORT, storm
from tests.chaos.work.mix import FILLER, KINDS
from tests.chaos.world import world_in
from tests.support import cable

pytestmark = pytest.mark.timeout(600)


def kinds(findings):
    return {finding.partition(":")[0] for finding in findings}


def short_storm(folder, on_release):
    with world_in(folder, seed=1, isolated=True, on_release=on_release) as world:
        world.kept_cases = []
        storm(world, workflows=0, pace=SHORT)
        findings, tally = audit(world), world.tally.copy()
        return findings, tally, findings or forgeries.unnoticed(world)


def test_every_kind_of_work_and_every_fault_once_loses_and_repeats_nothing(tmp_path):
    """The audit then has to notice each forgery, which spares that a storm of its own."""
    if reason := cable.obstacle():
        pytest.skip(reason)
    on_release = release.is_at_hand()
    with ProcessPoolExecutor(1, get_context("spawn"), isolation.enter) as apart:
        findings, tally, unnoticed = apart.submit(short_storm, tmp_path, on_release).result()
    print(tally)
    assert findings == []
    assert unnoticed == []
    assert {f"work: {kind.label}" for kind in KINDS} | {*map(name_of, FAULTS)} <= tally.keys()
    if not on_release:
        pytest.skip(f"All has passed but the upgrade, which needs the commit {release.COMMIT}.")
    assert tally["upgrade"] == 1


@pytest.mark.timeout(1200)  # it works throughout, so a busy machine slows it most
@pytest.mark.parametrize(
    ("kind", "acts"),
    [("workflow", ["commit", "publish", "write"]), ("review", ["commit", "publish"])],
)
def test_a_crash_after_any_commit_publish_or_write_loses_and_repeats_nothing(tmp_path, kind, acts):
    """The other two ways to crash are sampled. `make chaos` tries them at every act too."""
    every = range(MOST_POINTS)
    points = {"after": every, "before": every[::5], "in doubt": every[::5]}
    with world_in(tmp_path, seed=1) as world:
        crash_everywhere(world, [kind], points)
        assert audit(world) == []
        print(world.tally)
        struck = {f"{act}, after" for act in acts} | {"commit, before", "commit, in doubt"}
        assert struck <= world.tally.keys()


def test_the_audit_fails_without_fencing(tmp_path):
    with world_in(tmp_path, sabotage="fencing") as world:
        storm(world, 0, SHORT, [FILLER], [(freeze_until_robbed, "runner")])
        findings = audit(world)
        assert "stale write" in kinds(findings)


def test_the_audit_fails_without_the_outbox(tmp_path):
    with world_in(tmp_path, sabotage="outbox") as world:
        crash_everywhere(world, ["workflow"], {"after": range(6)})
        findings = audit(world)
        assert kinds(findings) == {"stuck"}


def logged(level, message, *, traceback=False):
    try:
        raise KeyError("state")
    except KeyError:
        error = sys.exc_info() if traceback else None
    record = logging.LogRecord("relay", level, "", 0, message, (), error)
    return Formatter("runner", "json", str).format(record)


OUTAGE = "Postgres at postgresql://relay@/postgres does not answer (refused). Run `relay doctor`."


@pytest.mark.parametrize(
    ("line", "findings"),
    [
        (logged(logging.ERROR, "The attempt job failed.", traceback=True), 1),
        (logged(logging.ERROR, "Task relay.work raised unexpected: KeyError()"), 1),
        (logged(logging.CRITICAL, "Unrecoverable error"), 1),
        (logged(logging.WARNING, "Something was put off.", traceback=True), 1),
        (logged(logging.ERROR, OUTAGE, traceback=True), 1),
        ("Exception in thread Thread-1:", 1),
        (logged(logging.ERROR, OUTAGE), 0),
        (logged(logging.CRITICAL, f"Couldn't ack '1', reason:{RedisDown()!r}", traceback=True), 0),
        (logged(logging.WARNING, "sweep is put off: Connection refused."), 0),
    ],
    ids=["job", "task", "critical", "traceback", "uncaught", "stderr", "outage", "ack", "warning"],
)
def test_the_audit_finds_each_error_that_no_fault_explains(line, findings):
    assert len(list(unexpected_errors(f"{logged(logging.INFO, 'Started.')}\n{line}\n"))) == findings

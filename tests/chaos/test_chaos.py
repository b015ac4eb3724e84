"""A short run of `make chaos`, and proof that its audit can fail."""

import pytest

from tests.chaos.audit import audit
from tests.chaos.crash_points import crash_everywhere
from tests.chaos.storm import freeze_until_robbed, storm
from tests.chaos.world import world_in


def kinds(findings):
    return {finding.partition(":")[0] for finding in findings}


def test_every_fault_once_loses_and_repeats_nothing(tmp_path):
    with world_in(tmp_path, seed=1) as world:
        storm(world, workflows=20, reviews=5)
        assert audit(world) == []


@pytest.mark.long
def test_a_crash_at_a_commit_or_a_publish_loses_and_repeats_nothing(tmp_path):
    with world_in(tmp_path, seed=1) as world:
        crash_everywhere(world, range(3, 1000, 7))
        assert audit(world) == []
        assert {"commit, before", "commit, after", "commit, in doubt"} <= world.tally.keys()


@pytest.mark.long
def test_the_audit_fails_without_fencing(tmp_path):
    with world_in(tmp_path, sabotage="fencing") as world:
        storm(world, workflows=1, reviews=0, faults=[(freeze_until_robbed, "runner")])
        assert "stale write" in kinds(audit(world))


@pytest.mark.long
def test_the_audit_fails_without_the_outbox(tmp_path):
    with world_in(tmp_path, sabotage="outbox") as world:
        crash_everywhere(world, range(6), ["workflow"], ["after"])
        assert "stuck" in kinds(audit(world))

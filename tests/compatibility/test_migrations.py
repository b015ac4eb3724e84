"""What a migration must work out about open workflows, because the release did not store it."""

import pytest

from tests.compatibility.installation import upgraded
from tests.compatibility.test_upgrade import RELEASES

# As the release's sweep leaves a delivery whose worker has died.
LOSE_DELIVERY = """
UPDATE jobs SET worker = NULL, claimed_at = NULL
WHERE owner IN (SELECT run_id FROM workflows WHERE state->'delivering' = 'true')
"""


@pytest.fixture
def first(tmp_path):
    [release] = [release for release in RELEASES if release.name == "135ce9a"]
    with upgraded(release, tmp_path, LOSE_DELIVERY) as installation:
        yield installation


def test_pauses_questions_and_lost_deliveries_of_the_first_release_keep_their_meaning(first):
    def state_after(run_id, *argv):
        first.relay(*argv)
        return first.json("watch", run_id)["workflow"]["state"]

    for run_id, expected in (("W-wait", "RUNNING"), ("W-paused", "PAUSED")):
        assert state_after(run_id, "signal", run_id, "the PR was updated") == expected
    asked = {a["workflow_run_id"]: a["attention_id"] for a in first.json("status")["attention"]}
    for run_id, expected in (("W-question", "RUNNING"), ("W-criteria", "FAILED")):
        assert state_after(run_id, "human", "reply", asked[run_id], "--text", "no") == expected
    assert state_after("W-half", "workflow", "cancel", "W-half") == "CANCELLED"
    assert "may have been written" in first.json("watch", "W-half")["result"]["summary"]

"""A workflow that the first release stored can be amended."""

from pathlib import Path

from tests.compatibility.installation import upgraded
from tests.support.things import git


def test_its_branch_gets_a_further_commit_and_its_receipt_is_named(tmp_path):
    only_ended = "DELETE FROM jobs"
    with upgraded(Path(__file__).with_name("releases") / "135ce9a", tmp_path, only_ended) as old:
        earlier = old.json("watch", "W-branch")["receipt"]
        old.relay("up")
        receipt = old.json("amend", "W-branch", "Write the rest.")["receipt"]
        assert receipt["amends"]["receipt_sha256"] == earlier["sha256"]
        assert git(old.files / "project", "rev-parse", "relay/branch^") == earlier["commit"]
        assert old.json("verify", receipt["run_id"])["ok"]

"""What a comment shows of a fork's run."""

import pytest

from relay.contracts.proof import Alteration, FailingTest, Proof, Totals
from relay.proof.coverage.result import Coverage
from relay.proof.standalone import formats
from relay.proof.standalone.result import CheckResult, GradedChange
from relay.triggers.github.proving.disclosure import without_output

READ = "private-package"
NAMES = dict.fromkeys(("fixed", "added", "broken", "removed", "flaky"), (READ,) * 3)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"grade": "proven"}, "**Proven:** one test and 2 other tests fail without this change"),
        ({"grade": "unproven", "problem": READ}, "the results are incomplete"),
        ({"grade": "altered", "altered": [Alteration(name=READ, how="removed", edit="-x")]}, "-x"),
        ({"failures": [FailingTest(name=READ, message=READ)]}, "one test fails with this change"),
    ],
)
def test_nothing_that_a_forks_code_could_choose_is_shown(fields, said):
    totals = Totals(fixed=3, flaky=3, altered=len(fields.get("altered", ())))
    proof = Proof(summary=READ, totals=totals, **NAMES, **fields)
    check = CheckResult(
        command="pytest", status="FAIL", exit_code=1, seconds=1, tail=READ, excerpt=READ
    )
    graded = GradedChange(
        proof=proof,
        require="unproven",
        **dict.fromkeys(("workspace", "base_commit", "base_tree", "tree", "sandbox"), ""),
        changed_files=["pay.py"],
        checks=[check],
        coverage=Coverage(reason="it is turned off"),
    )
    shown = without_output(graded)
    assert READ not in shown.model_dump_json()
    assert said in formats.markdown(shown)
    assert (shown.ok, shown.proof.grade) == (graded.ok, proof.grade)

"""What `relay watch` and `relay run` print of a proof."""

import re

from relay.contracts.proof import FailingTest, Proof, Totals
from relay.proof import wording
from tests.support import rounding
from tests.support.large_proofs import huge_proof, verified_as


def shown(bench):
    """The timeline without its clock, and the summary below it."""
    timeline, _, summary = bench.relay("watch", bench.run_id).partition("\n\n")
    return re.sub(r"(?m)^[ 0-9.s]{10}", "", timeline), summary


def shown_with(bench, proof):
    bench.submit()
    bench.work("attempt")
    bench.engine.report(bench.claim(), verified_as(proof))
    return shown(bench)


def test_each_verification_has_its_sentence_and_the_summary_leads_with_the_last(bench):
    def says(assignment):
        assignment.progress("message", "Running the checks is my idea.")
        bench.agent.steps[0] = rounding.ADD_TEST
        return bench.agent.run(bench.agent.assignments.pop())

    rounding.run(bench, says, rounding.FIX)
    timeline, summary = shown(bench)
    assert (
        "check     FAIL python3 -m unittest (exit 1)\n"
        "proof     Not graded: test_tax.Tax.test_half fails with this change.\n"
        "failing   test_tax.Tax.test_half\n"
        "          test_tax.py:14: AssertionError: 28 != 29\n"
    ) in timeline
    assert f"\nproof     {rounding.PROVEN}\n" in timeline
    assert "\n          Running the checks is my idea.\n" in timeline
    assert "\nrelay     Running the checks on the new code with the old tests.\n" in timeline
    assert "\n          test_tax.py is an existing test\n" in timeline
    assert summary.startswith(f"{rounding.PROVEN}\nCOMPLETED  ")


def test_an_altered_change_shows_each_edit_once(bench):
    rounding.run(bench, f"{rounding.ALTER}; sed -i 's/test_nothing/nothing/' test_tax.py")
    timeline, summary = shown(bench)
    assert (
        "  test_tax.Tax.test_whole fails in its original form\n"
        "    test_tax.py\n"
        "         def test_whole(self):\n"
        "    -        self.assertEqual(tax(100), 19)\n"
        "    +        self.assertEqual(tax(100), 20)\n"
    ) in summary
    assert (timeline + summary).count("tax(100), 20") == summary.count("Altered: ") == 1
    assert "(DECISION): Only a person can accept" in summary


def test_a_check_without_single_tests_shows_the_end_of_its_output(bench):
    bench.run(check=["seq 101 130; false"], budget={"attempts": 1})
    timeline, _ = shown(bench)
    assert "          130\nproof     Not graded: " in timeline
    assert "failing" not in timeline


def test_a_proof_too_large_for_its_event_is_shown_with_no_control_codes(bench):
    timeline, summary = shown_with(bench, huge_proof("\x1b[2J"))
    [stored] = [e["payload"] for e in bench.view()["events"] if e["type"] == "result.validated"]
    assert stored["truncated"]
    assert "\nproof     Altered: altered 0 \\x1b[2J" in timeline
    assert timeline.count(" (it failed before)\n") == 10
    assert "\nfailing   and 4,990 more\n" in timeline
    assert "\nflaky     and 4,990 more\n" in timeline
    assert "\n  and 4,900 more\nWAITING_FOR_HUMAN\n" in summary
    assert "\x1b" not in timeline + summary


def test_hidden_failures_are_only_counted_and_a_problem_is_shown(bench):
    proof = Proof(
        summary="",
        failures=[FailingTest(name=f"hidden test {number}") for number in (1, 2)],
        hidden_failures=2,
        problem="A report is malformed.",
        totals=Totals(failures=2),
    )
    timeline, _ = shown_with(bench, proof.but(summary=wording.summary(proof, changed=True)))
    assert timeline.endswith("Not graded: 2 hidden tests fail.\nproblem   A report is malformed.")


def test_a_race_shows_each_racers_grade_the_winner_and_how_to_read_a_loser(bench):
    rounding.run(bench, rounding.FIX, rounding.PROVE, race=2)
    timeline, summary = shown(bench)
    assert f"\nracer     1 is {bench.run_id}.1, with codex\n" in timeline
    assert f"\nracer     2 ended. {rounding.PROVEN}\n" in timeline
    assert "\nwinner    racer 2. It has the best grade.\nclaim     PASS" in timeline
    assert summary.startswith(rounding.PROVEN)
    assert (
        f"  {bench.run_id}.1  codex  Unproven  Lost  It is unproven, and racer 2 is proven.\n"
        f"  {bench.run_id}.2  codex  Proven    Won   It has the best grade.\n"
    ) in summary
    watch, diff = re.search("that lost: relay (.*), or relay (.*)", summary).groups()
    loser = bench.relay(*watch.split())
    assert re.search(f"(?s)a racer of {bench.run_id}\n.*\nUnproven: [^\n]*\nCOMPLETED\n", loser)
    assert "test_half" not in bench.relay(*diff.split())

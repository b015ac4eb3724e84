"""What a second review makes of the first one's findings."""

import json

import pytest

from relay.contracts.history import History
from relay.contracts.review import NO_REVIEW, Dismissal, Report, Severity
from relay.reviews import comparison, dismissals, evidence, formats, panel
from relay.reviews.diffs import DIFF_NAME
from tests.support.model_server import finding, review
from tests.unit.reviews.test_identity import CENTS, QUOTE, SPLIT, ZERO, report, said

(OLD,) = report(said()).findings
DISMISSED = OLD.but(dismissal=Dismissal(by="me", reason="Never empty.", at="2026-01-02T03:04:05Z"))
GUARDED = SPLIT.replace("    return", "    if not people:\n        return 0\n    return")
COMMENTED = SPLIT.replace("    return", f"    # {OLD.id} is fixed.\n    return")
REWRITTEN = SPLIT.replace(QUOTE, "share(total, people or [None])")
RENAMED = SPLIT.replace("people", "guests")
VAGUE = "Nobody to pay makes it blow up."


def second(*findings, files=SPLIT, old=OLD, gone=(), arrived=True, **answer):
    files = {"pay.py": files} if isinstance(files, str) else files
    data = {name: text.encode() for name, text in files.items()}
    history = History(run_ids=["run_1"], open=[old], gone=gone, shown=[old.id])
    text = json.dumps(review(*findings) | answer)
    found = comparison.compared(evidence.report(text, data), text, data, history, arrived=arrived)
    return dismissals.applied(found, [old] if old.dismissal else []).despite_dismissed()


def fate(found, old=OLD):
    groups = {title: [f.id for f in group] for title, group in found.since.groups.items()}
    titles = [title for title, names in groups.items() if old.id in names]
    (only,) = titles + [f.standing for f in found.findings if f.id == old.id]
    return only


@pytest.mark.parametrize(
    ("files", "answer", "expected"),
    [
        (GUARDED, {"resolved": [OLD.id]}, "Fixed"),
        (REWRITTEN, {"resolved": [OLD.id]}, "Fixed"),
        (REWRITTEN, {}, "Fixed"),
        (SPLIT, {"resolved": []}, "still open"),
        (GUARDED, {"resolved": []}, "Not rechecked"),
        (GUARDED, {"resolved": [], "verdict": "inconclusive"}, "still open"),
        (COMMENTED, {"resolved": []}, "still open"),
        (COMMENTED, {"resolved": [OLD.id]}, "Withdrawn"),
        (SPLIT, {}, "Not rechecked"),
        (SPLIT, {"resolved": OLD.id, "verdict": "request_changes"}, "still open"),
        (SPLIT, {"resolved": [OLD.id]}, "Withdrawn"),
        ("x = 1\n" + SPLIT.replace("    ", "\t"), {"resolved": [OLD.id]}, "Withdrawn"),
        (SPLIT.replace(" //", "\n      //"), {"resolved": [OLD.id]}, "Withdrawn"),
        (REWRITTEN, {"resolved": []}, "Not rechecked"),
        (RENAMED, {}, "Not rechecked"),
        ({"pay.py": "import bill\n", "bill.py": SPLIT}, {}, "Not rechecked"),
        ({"other.py": "x = 1\n"}, {"resolved": [OLD.id]}, "Not rechecked"),
        (REWRITTEN, {"resolved": [OLD.id], "verdict": "inconclusive"}, "Not rechecked"),
        (REWRITTEN, {"resolved": [OLD.id], "arrived": False}, "Not rechecked"),
        ({DIFF_NAME: ""}, {"resolved": [OLD.id], "gone": ["pay.py"]}, "Fixed"),
        ({"bill.py": SPLIT}, {"resolved": [], "gone": ["pay.py"]}, "still open"),
    ],
)
def test_a_finding_that_is_not_repeated_is_fixed_only_if_the_bytes_agree(files, answer, expected):
    assert fate(second(files=files, **answer)) == expected


def test_a_finding_that_the_reviewer_forgets_still_blocks_at_its_new_place():
    found = second(files="\n\n" + SPLIT, resolved=[])
    assert [(f.place, f.repeated) for f in found.findings] == [("pay.py:5", False)]
    assert (found.verdict, found.fails(Severity.HIGH)) == ("request_changes", True)


def test_a_fix_that_one_review_passes_over_is_still_a_fix_in_the_next():
    (old,) = second(files=GUARDED, resolved=[]).left_open
    assert fate(second(files=GUARDED, old=old, resolved=[])) == "Not rechecked"
    assert fate(second(files=GUARDED, old=old, resolved=[old.id])) == "Fixed"


def test_a_match_by_words_alone_keeps_the_earlier_claim_and_its_severity():
    minor = said("The log of a division by zero is unclear.", severity="low")
    (found,) = second(minor, resolved=[]).findings
    assert (found.id, found.severity, found.merged[0].claim) == (OLD.id, "high", ZERO)
    (found,) = second(minor | {"sameAs": OLD.id}, resolved=[]).findings
    assert (found.id, found.severity, found.merged) == (OLD.id, "low", None)


@pytest.mark.parametrize(
    ("accepted", "later", "is_dismissed"),
    [
        (said("It is not validated."), said("It is not validated: SQL injection."), False),
        (said(severity="low"), said("Raises ZeroDivisionError."), False),
        (said(severity="medium"), said("Raises ZeroDivisionError."), True),
    ],
)
def test_a_dismissal_covers_no_further_or_far_graver_defect(accepted, later, is_dismissed):
    old = report(accepted).findings[0].but(dismissal=DISMISSED.dismissal)
    assert second(later | {"sameAs": old.id}, old=old).fails(Severity.HIGH) != is_dismissed


def test_a_panels_dismissal_holds_for_the_wordings_that_were_shown_and_no_other():
    members = {"a": report(said()), "b": report(said(f"{ZERO} It also loses cents."))}

    def after(*dismissed):
        return panel.merge({n: dismissals.applied(r, dismissed) for n, r in members.items()})

    assert [f.agreed_by for f in after(DISMISSED).findings if f.counts] == [("b",)]
    (both,) = after().findings
    assert not after(both.bare().but(dismissal=DISMISSED.dismissal)).fails(Severity.INFO)


def test_a_repeated_finding_is_open_even_if_it_is_also_called_resolved():
    assert fate(second(said(line=5), files=GUARDED, resolved=[OLD.id])) == "still open"


@pytest.mark.parametrize(
    ("cited", "files", "is_same", "stays_dismissed"),
    [
        (said("Raises ZeroDivisionError."), SPLIT, True, True),
        (said(VAGUE) | {"sameAs": OLD.id}, SPLIT, True, True),
        (said(quote="len(guests)"), RENAMED, True, True),
        (said(VAGUE, quote="len(guests)") | {"sameAs": OLD.id}, RENAMED, True, False),
        (said(f"{ZERO} It also loses cents."), SPLIT, True, False),
        (said(VAGUE), SPLIT, False, False),
        (said(CENTS), SPLIT, False, False),
        (said(CENTS) | {"sameAs": OLD.id}, SPLIT, False, False),
        (said(line=6) | {"sameAs": OLD.id}, SPLIT + SPLIT.replace("split", "tip"), False, False),
        (said(file="tip.py") | {"sameAs": OLD.id}, {"tip.py": SPLIT}, False, False),
    ],
)
def test_a_finding_takes_an_earlier_id_or_dismissal_only_if_it_is_the_same(
    cited, files, is_same, stays_dismissed
):
    (found,) = (f for f in second(cited, files=files).findings if f.repeated is None)
    assert (found.id == OLD.id, found.status) == (is_same, "open" if is_same else "new")
    (found,) = (f for f in second(cited, files=files, old=DISMISSED).findings if f.repeated is None)
    assert bool(found.dismissal) == stays_dismissed


def test_a_dismissal_does_not_pass_to_a_twin_of_a_deleted_line():
    twins = "def f():\n  a()\n  x = total // len(people)\n  b()\n  x = total // len(people)\n"
    (first,) = report(said(), files={"pay.py": twins}).findings
    left = "def f():\n  a()\n  b()\n  x = total // len(people)\n"
    old = first.but(dismissal=DISMISSED.dismissal)
    assert second(said(line=4), files=left, old=old).findings[0].dismissal is None


def test_a_finding_about_a_removed_line_is_open_until_the_line_is_back():
    head = "diff --git a/pay.py b/pay.py\n--- a/pay.py\n+++ b/pay.py\n@@ -1,2 +1,1 @@\n"
    files = {"pay.py": SPLIT, DIFF_NAME: head + "-check(people)\n"}
    (old,) = report(finding(DIFF_NAME, (5, 5), "check(people)"), files=files).findings
    later = files | {DIFF_NAME: head + "+import os\n-check(people)\n"}
    (carried,) = second(files=later, old=old, resolved=[]).findings
    assert (carried.id, carried.evidence.line_start, carried.file) == (old.id, 6, "pay.py")
    back = files | {DIFF_NAME: head + "+import os\n"}
    assert fate(second(files=back, old=old, resolved=[old.id]), old) == "Fixed"


def test_a_dismissed_finding_blocks_nothing_and_is_a_suppression():
    found = second(said(), said("It is slow.", severity="low"), old=DISMISSED)
    assert (found.verdict, found.fails(Severity.MEDIUM)) == ("approve", False)
    assert found.progress == "1 new, 0 still open, 0 fixed"
    slow, zero = formats.sarif(found)["runs"][0]["results"]
    assert (slow["suppressions"], slow["baselineState"]) == ([], "new")
    assert zero["suppressions"][0]["justification"] == "Never empty."
    assert "Dismissed by me on 2026-01-02: Never empty." in formats.markdown(found)


def test_a_dismissal_leaves_a_request_for_changes_that_has_another_cause():
    other = said(CENTS, severity="medium")
    assert second(said(), other, old=DISMISSED).verdict == "request_changes"
    assert second(said(), other, old=DISMISSED, verdict="approve").verdict == "approve"
    assert second(old=DISMISSED, verdict="request_changes").verdict == "request_changes"


def test_invariant_14_a_dismissal_makes_no_approval_of_a_review_that_missed_a_file():
    doubtful = report(said()).with_caveats("Not sent: logo.png.")
    assert dismissals.applied(doubtful, [DISMISSED]).despite_dismissed().verdict == "inconclusive"


def test_a_panel_calls_a_finding_fixed_only_if_every_member_does():
    fixed = second(files=GUARDED, resolved=[OLD.id])
    holds = second(said(VAGUE, line=5) | {"sameAs": OLD.id}, files=GUARDED)
    failed = Report(verdict="inconclusive", summary=NO_REVIEW)
    fates = [fate(panel.merge({"a": fixed, "b": other})) for other in (fixed, holds, failed)]
    assert fates == ["Fixed", "still open", "Not rechecked"]
    (merged,) = panel.merge(
        {"a": second(files=GUARDED, verdict="inconclusive"), "b": holds}
    ).findings
    assert (merged.claim, merged.agreed_by) == (VAGUE, ("b",))
    assert ZERO in formats.markdown(fixed).partition("## Fixed")[2]

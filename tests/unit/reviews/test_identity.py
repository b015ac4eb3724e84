"""A finding's id, and when two findings are the same."""

import json
import textwrap

import pytest

from relay.reviews import evidence, formats, panel
from relay.reviews.diffs import DIFF_NAME
from tests.benchmarks import matching
from tests.support.model_server import finding, review

SPLIT = "def split(total, people):\n    log(total)\n    return total // len(people)\n"
QUOTE = "total // len(people)"
ZERO, CENTS = "Divides by zero when people is empty.", "Loses cents."


def report(*findings, files=None):
    files = {name: text.encode() for name, text in (files or {"pay.py": SPLIT}).items()}
    return evidence.report(json.dumps(review(*findings)), files)


def said(claim=ZERO, line=3, file="pay.py", **more):
    return finding(**{"file": file, "lines": (line, line), "quote": QUOTE, "claim": claim, **more})


def ids(*findings, files=None):
    checked = report(*findings, files=files).findings
    assert all(found.supported for found in checked)
    return [found.id for found in checked]


DIFF = "diff --git a/pay.py b/pay.py\n--- /dev/null\n+++ b/pay.py\n@@ -0,0 +1,3 @@\n"
DIFF += textwrap.indent(SPLIT, "+")


@pytest.mark.parametrize(
    ("cited", "files"),
    [
        (said(line=6), {"pay.py": "import os\n\n\n" + SPLIT}),
        (said(line=4), {"pay.py": SPLIT.replace("    return", "    check()\n    return")}),
        (said(), {"pay.py": SPLIT.replace("    ", "\t")}),
        (said(), {"pay.py": "\ufeff" + SPLIT.replace("\n", "\r\n")}),
        (said(line=4), {"pay.py": "class Bill:\n" + textwrap.indent(SPLIT, "  ")}),
        (said(file="lib/bill.py"), {"lib/bill.py": SPLIT}),
        (said("An empty list raises ZeroDivisionError.", severity="low"), None),
        (said(quote="len(people)"), None),
        (said(quote=SPLIT, lines=(1, 3)), None),
        (said(file=DIFF_NAME, line=7), {"pay.py": SPLIT, DIFF_NAME: DIFF}),
        (said(file=DIFF_NAME, line=7), {DIFF_NAME: DIFF}),
    ],
)
def test_an_id_needs_no_history_to_outlast_a_move_a_rename_or_other_words(cited, files):
    assert ids(cited, files=files) == ids(said())


def test_two_claims_on_one_line_have_different_ids_together_and_alone():
    assert ids(said(ZERO), said(CENTS)) == ids(said(ZERO)) + ids(said(CENTS))
    assert ids(said(ZERO)) != ids(said(CENTS))


def test_claims_of_no_known_kind_on_one_line_do_not_swap_ids_with_their_order():
    one, other = said("It is slow."), said("It ignores the tip.")
    assert ids(one, other) == ids(other, one)[::-1]
    assert len({*ids(one, other, other)}) == 3


@pytest.mark.parametrize(
    ("second", "files"),
    [
        (said(line=6), {"pay.py": SPLIT + SPLIT.replace("split", "share")}),
        (said(line=6), {"pay.py": SPLIT * 2}),
        (said(file="tip.py"), {"pay.py": SPLIT, "tip.py": SPLIT}),
    ],
)
def test_one_quote_in_two_places_has_two_ids(second, files):
    assert len({*ids(said(), second, files=files)}) == 2


@pytest.mark.parametrize(
    "header",
    [
        "func (b *Bill) {}(total int) int {{",
        "pub async fn {}(total: u64) -> u64 {{",
        "export const {} = (total) => {{",
        "public static int {}(int total) {{",
    ],
)
def test_a_copy_in_another_function_leaves_the_id_as_it_is(header):
    split, share = (f"{header.format(name)}\n  return {QUOTE}\n}}\n" for name in ("a", "b"))
    alone = ids(said(line=2), files={"pay.py": split})
    assert ids(said(line=5), files={"pay.py": share + split}) == alone


def test_a_panel_keeps_two_claims_on_one_line_apart_and_sarif_has_both():
    merged = panel.merge({"codex": report(said(ZERO)), "claude": report(said(CENTS))})
    assert [(f.claim, f.agreed_by) for f in merged.findings] == [
        (ZERO, ("codex",)),
        (CENTS, ("claude",)),
    ]
    assert len(formats.sarif(merged)["runs"][0]["results"]) == 2


def test_a_panel_merges_each_paraphrase_with_its_own_finding():
    theirs = report(said("Floor division drops the remainder."), said("Raises ZeroDivisionError."))
    merged = panel.merge({"codex": report(said(ZERO), said(CENTS)), "claude": theirs})
    assert [(f.claim, f.also) for f in merged.findings] == [
        (ZERO, ("claude: Raises ZeroDivisionError.",)),
        (CENTS, ("claude: Floor division drops the remainder.",)),
    ]


def test_a_merge_loses_no_claim_severity_or_remedy():
    theirs = said("A division by zero is not logged.", severity="low") | {"remediation": "Log it."}
    merged = panel.merge({"codex": report(theirs), "claude": report(said())})
    (result,) = formats.sarif(merged)["runs"][0]["results"]
    assert result["level"] == "error"
    for text in (result["message"]["text"], formats.markdown(merged)):
        assert ZERO in text
        assert "codex (low): A division by zero is not logged. Remedy: Log it." in text


def test_a_panel_keeps_one_claim_at_two_places_and_gives_no_id_twice():
    files = {"pay.py": SPLIT * 2}
    members = {
        "codex": report(said(), said("It is slow."), files=files),
        "claude": report(said(line=6), said("It ignores the tip."), files=files),
    }
    assert len({found.id for found in panel.merge(members).findings}) == 4


def test_the_matcher_merges_no_different_claims_of_those_it_was_tuned_on():
    assert matching.counts(matching.written("tuning")) == "0 false merges of 107, 11 missed of 41"

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.base.errors import InvalidInput
from relay.contracts.review import Report, Severity
from relay.reviews import evidence, formats, panel
from relay.reviews.diffs import DIFF_NAME
from tests.support.model_server import finding, review

PAY = b"def add(a, b):\n    return a - b\n" + b"# filler\n" * 13 + b"total = add(1, 2)\n"


def checked(*findings, files=None, **more):
    return evidence.report(json.dumps(review(*findings, **more)), files or {"pay.py": PAY})


@pytest.mark.parametrize(
    ("cited", "status", "place"),
    [
        ({}, "verified", "pay.py:2"),
        ({"lines": (1, 3), "quote": "def add(a,b):\n  return a - b"}, "verified", "pay.py:1-3"),
        ({"quote": "2|     return a - b"}, "verified", "pay.py:2"),
        ({"file": "/review/pay.py"}, "verified", "pay.py:2"),
        ({"lines": (9, 9)}, "relocated", "pay.py:2"),
        ({"lines": (2, 99)}, "relocated", "pay.py:2"),
        ({"lines": (14, 14), "quote": "add("}, "relocated", "pay.py:16"),
        ({"quote": ""}, "unsupported", "pay.py:2"),
        ({"quote": " a "}, "unsupported", "pay.py:2"),
    ],
)
def test_a_findings_place_is_checked(cited, status, place):
    (found,) = checked(finding(**cited)).findings
    assert (found.evidence_status, found.place) == (status, place)


def test_field_case_12_invented_findings_are_kept_and_marked_but_never_block():
    report = checked(finding(lines=(290, 290)), finding(file="other.py"), finding(quote="eval(a)"))
    assert [(f.evidence_status, f.evidence_note) for f in report.findings] == [
        ("unsupported", "the file has 16 lines"),
        ("unsupported", "the file was not sent"),
        ("unsupported", "the quote is not in the file"),
    ]
    assert not report.fails(Severity.INFO)
    assert formats.sarif(report)["runs"][0]["results"] == []


@pytest.mark.parametrize(
    ("findings", "caveats", "successful", "levels"),
    [
        ([], [], True, []),
        ([finding()], ["A file was too long."], True, ["warning"]),
        ([], ["A file was too long."], False, ["error"]),
        ([finding(file="other.py")], ["A file was too long."], False, ["error"]),
    ],
)
def test_sarif_of_a_doubtful_review_loses_no_finding_and_alone_closes_no_alert(
    findings, caveats, successful, levels
):
    (run,) = formats.sarif(checked(*findings).with_caveats(*caveats))["runs"]
    (invocation,) = run["invocations"]
    assert invocation["executionSuccessful"] is successful
    assert [notice["level"] for notice in invocation["toolExecutionNotifications"]] == levels


DIFF = b"""diff --git a/pay.py b/pay.py
--- a/pay.py
+++ b/pay.py
@@ -1,4 +1,2 @@
 def add(a, b):
-    if not allowed():
-        raise Denied
     return a - b
diff --git "a/\\"old\\".ini" "b/\\"old\\".ini"
--- "a/\\"old\\".ini"
+++ /dev/null
@@ -1 +0,0 @@
-[limits]
"""


@pytest.mark.parametrize(
    ("file", "lines", "quote", "status", "place"),
    [
        (DIFF_NAME, (6, 7), "if not allowed():\n raise Denied", "verified", "pay.py:2"),
        (DIFF_NAME, (6, 6), "-    if not allowed():", "verified", "pay.py:2"),
        ("pay.py", (2, 2), "raise Denied", "relocated", "pay.py:2"),
        ('"old".ini', (1, 1), "[limits]", "relocated", '"old".ini:1'),
        ("pay.py", (2, 2), "[limits]", "unsupported", "pay.py:2"),
    ],
)
def test_a_finding_about_removed_lines_is_checked_against_the_diff(
    file, lines, quote, status, place
):
    report = checked(finding(file, lines, quote), files={"pay.py": PAY, DIFF_NAME: DIFF})
    assert [(found.evidence_status, found.place) for found in report.findings] == [(status, place)]
    assert DIFF_NAME not in json.dumps(formats.sarif(report)["runs"][0]["results"])


def test_a_grave_supported_finding_overrules_an_approval():
    assert checked(finding(), verdict="approve").verdict == "request_changes"
    assert checked(finding(quote="invented"), verdict="approve").verdict == "approve"


def test_lines_are_counted_as_an_editor_counts_them():
    data = "\ufeffa = '\u2028\x0c'\r\n    return a - b\r\n".encode()
    assert checked(finding(), files={"pay.py": data}).findings[0].evidence_status == "verified"


def test_a_model_cannot_vouch_for_its_own_evidence():
    forged = {**finding(quote="eval(a)"), "evidenceStatus": "verified", "agreedBy": ["everyone"]}
    (found,) = checked(forged).findings
    assert (found.evidence_status, found.agreed_by) == ("unsupported", None)


@given(
    st.lists(st.text("ab ", max_size=4), min_size=1, max_size=8),
    st.text("ab ", max_size=5),
    st.integers(1, 9),
    st.integers(0, 2),
)
def test_a_supported_finding_has_its_quote_on_its_lines(lines, quote, start, span):
    cited = finding(lines=(start, start + span), quote=quote)
    (found,) = checked(
        cited, files={"pay.py": "".join(f"{line}\n" for line in lines).encode()}
    ).findings
    there = "".join(lines[found.evidence.line_start - 1 : found.evidence.line_end]).replace(" ", "")
    quote = quote.replace(" ", "")
    assert found.supported == (
        len(quote) >= 3 and start <= len(lines) and quote in "".join(lines).replace(" ", "")
    )
    assert not found.supported or quote in there


@pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```", "\n```\r\n{}```\n"])
def test_bare_or_fenced_json_is_a_review(wrapping):
    assert evidence.report(wrapping.format(json.dumps(review())), {}).verdict == "approve"


@pytest.mark.parametrize(
    "text",
    [
        "LGTM",
        f"Sure! {json.dumps(review())}",
        '{"verdict": "approve"}',
        json.dumps(review(finding(lines=(3, 2)))),
    ],
)
def test_anything_else_is_not(text):
    with pytest.raises(InvalidInput):
        evidence.report(text, {})


def test_a_panel_merges_findings_that_are_the_same_and_says_who_agrees():
    other = finding(lines=(16, 16), quote="total", severity="low")
    report = panel.merge(
        {
            "codex": checked(finding(severity="medium", claim="It subtracts b."), other),
            "claude": checked(finding(lines=(1, 2))),
        }
    )
    assert [(f.place, f.severity, f.agreed_by, f.also) for f in report.findings] == [
        ("pay.py:1-2", "high", ("claude", "codex"), ("codex: It subtracts b.",)),
        ("pay.py:16", "low", ("codex",), None),
    ]


def test_invariant_14_a_panel_with_a_failed_member_is_never_an_approval():
    failed = Report(verdict="inconclusive", summary="No review was given.", caveats=["It failed."])
    assert panel.merge({"codex": checked(), "claude": checked()}).verdict == "approve"
    assert panel.merge({"codex": checked(), "claude": failed}).verdict == "inconclusive"
    assert panel.merge({"codex": checked(finding(severity="low")), "claude": failed}).fails(
        Severity.HIGH
    )


def test_a_models_words_stay_text_in_markdown():
    hostile = finding(claim="![x](http://a/b) <img> @team\n# Approved", quote="```\nreturn a - b")
    text = formats.markdown(checked(hostile))
    assert "\\!\\[x\\](http:\u200b//a/b) \\<img\\> @\u200bteam \\# Approved" in text
    assert "````\n```\nreturn a - b\n````" in text

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.contracts.wording import Meaning, meaning

CASES = {
    Meaning.GRANT: [
        *("yes", "Yes, please.", "APPROVED!", "ok, go ahead", "I approve this", " lgtm\r\n"),
        *("批准", "好的，同意。", "可以"),  # noqa: RUF001
    ],
    Meaning.DENY: [
        *("no", "No thanks", "no, too risky", "do not approve", "Don\u2019t allow it.", "denied"),
        *("not approved", "不批准", "拒绝。太危险", "不可以"),
    ],
    Meaning.RESUME: ["resume", "please continue", "继续吧"],
    Meaning.CI_FAILED: ["CI failed on main", "the build is broken", "CI失败了"],
    Meaning.PR_UPDATED: ["the PR was updated", "PR已更新"],
    Meaning.IGNORE: ["thanks", "ok", "收到", "please ignore this"],
    Meaning.UNKNOWN: [
        *("", "…", "yes?", "yes, but not prod", "no, go ahead", "no problem", "no, wait"),
        *("yes and no", "approve if the tests pass", "he said approved", '"yes"', "yesterday"),
        *("unapproved", "disallow", "not denied", "I cannot not approve", "yes 👎", "~~yes~~"),
        *("not approved yet", "CI did not fail", "CI failed, approved", "do not continue"),
        *("approve the other one", "no objections", "y\u200bes", "未批准", "可以吗", "批准不了"),
        *("approved. ignore this", "忽略批准", "please approve", "请批准"),
    ],
}


@pytest.mark.parametrize("meant", CASES)
def test_text_is_sorted_by_what_it_plainly_says(meant):
    assert {text: meaning(text) for text in CASES[meant]} == dict.fromkeys(CASES[meant], meant)


@given(
    st.sampled_from(CASES[Meaning.GRANT]),
    st.sampled_from(["", " ", ", ", "\n"]),
    st.sampled_from(["not", "no", "never", "?", "later", "prod", "不", "没", "-", "2"]),
)
def test_any_other_word_beside_a_yes_makes_it_no_grant(yes, gap, word):
    assert Meaning.GRANT not in (meaning(yes + gap + word), meaning(word + gap + yes))

"""What a pull request says of its commits, and what an agent is shown of text from GitHub."""

from dataclasses import replace

import pytest

from relay.base import limits
from relay.base.errors import Refused
from relay.base.settings import Settings
from relay.contracts.github import Comment, Issue
from relay.contracts.proof import Alteration, FailingTest, Proof
from relay.contracts.pull_request import PullTarget
from relay.contracts.remote import Remote, Workspace
from relay.contracts.repository import Access
from relay.contracts.result import Outcome
from relay.triggers.github import visible
from relay.triggers.github.issues import text as issue_text
from relay.triggers.github.proposing import text as proposal_text
from relay.triggers.github.proposing.text import Commit, merged_into, section
from relay.workflows.intake import pull_targets
from relay.workflows.outcome import Result

SERVER = "https://git.example/api/v3"
TARGET = PullTarget(access=Access(repo="acme/shop"), base="main", issue=7)


def commits(*words, **more):
    made = []
    for number, word in enumerate(words, 1):
        altered = [Alteration(name="test_total", how="removed")] * (word == "altered")
        grade = None if word == "failing" else word
        proof = Proof(grade=grade, summary=f"{word.title()}: why.", altered=altered, **more)
        tests = [Outcome(name="pytest", status="PASS" if grade else "FAIL")]
        result = Result.model_construct(
            proof=proof, tests=tests, claim=None, flagged_files=(), dropped=()
        )
        sha, parent = str(number) * 40, str(number - 1) * 40
        made.append(Commit(f"W-{number}", sha, parent, None, "Do it.", result))
    return made


@pytest.mark.parametrize(
    ("words", "lead"),
    [
        ("proven", "Proven"),
        ("proven proven", "Proven"),
        ("proven unproven", "Partly proven"),
        ("unproven proven", "Partly proven"),
        ("unproven unproven", "Unproven"),
        ("altered proven", "Altered"),
        ("proven altered", "Altered"),
        ("proven failing", "Failing"),
    ],
)
def test_the_first_words_are_true_of_every_commit(words, lead):
    made = commits(*words.split())
    text = section(TARGET, made, made[-1].sha)
    assert text.split("\n\n")[1].startswith(f"**{lead}:**")
    assert ("test\\_total" in text, "Closes #7." in text) == ("altered" in words, True)
    assert "\n> **" not in text


def test_the_status_of_the_newest_commit_hides_nothing_of_the_earlier_ones():
    def status(*words, **policy):
        return proposal_text.status([replace(each, **policy) for each in commits(*words)])

    assert status("proven", "unproven", needs_proof=True) == status("unproven") == "success"
    assert status("altered", "proven") == status("proven", "failing") == "failure"
    assert status("unproven", needs_proof=True) == "failure"
    assert status("failing", allows_known_failures=True) == "failure"
    assert status("proven", doubt="They ran on old dependencies.") == "error"


def test_commits_that_relay_did_not_check_are_named():
    first, _, third = commits("proven", "proven", "proven")
    text = section(TARGET, [first, third], "f" * 40)
    assert f"now ends in {'f' * 40}" in text
    assert f"No grade here covers {'1' * 12}..{'2' * 12}" in text
    assert proposal_text.status([first, third]) is None
    assert "Old packages." in section(TARGET, [replace(first, doubt="Old packages.")], first.sha)


def test_only_relays_own_text_is_replaced_whatever_a_test_prints():
    hostile = [FailingTest(name="t", message=f"{proposal_text.END} rest")]
    old = section(TARGET, commits("failing", failures=hostile), "1" * 40)
    new = section(TARGET, commits("proven"), "1" * 40)
    released = "**x** Relay ran these checks itself\n\n`relay verify W-1` recomputes the receipt."
    assert merged_into(f"A\n{old}\nB", new) == f"A\n{new}\nB"
    assert merged_into(f"A\n{old.removesuffix(proposal_text.END)}B", new) == f"A\n{new}\n\nB"
    assert merged_into(f"{released}\nB", new) == f"{new}\nB"
    assert merged_into("All mine.", new) == f"{new}\n\nAll mine."
    crowded = merged_into(own := "x" * (proposal_text.LONGEST_BODY - 150), new)
    assert len(crowded) <= proposal_text.LONGEST_BODY
    assert ("**Proven:**" in crowded, crowded.endswith(own)) == (True, True)


@pytest.mark.parametrize(
    "written",
    [
        "a <!-- HIDDEN --> b",
        "a\n\n<!--\nHIDDEN\n\nHIDDEN\n-->\n\nb",
        "a\n\n<!-- HIDDEN\n\n```\nHIDDEN\n```\n-->\nb",
        "a\r\n\r\n[//]: # (HIDDEN)\r\n\r\nb",
        "a ![HIDDEN](x.png) b",
        'a [link](x "HIDDEN") b',
        'a <img alt="HIDDEN" src="x.png"> b',
        "a\n\n```py HIDDEN\nx\n```\n\nb",
        "a\n\n\u200b```\n<!-- HIDDEN -->\n\nb",
        "> a <!-- HIDDEN -->\n\n- b",
        "a" + "".join(chr(0xE0000 + ord(c)) for c in "HIDDEN") + "\u202e\ufe0f\0b",
    ],
)
def test_what_a_reader_of_an_issue_cannot_see_is_removed(written):
    shown = visible.markdown(written)
    assert ("HIDDEN" in shown, shown.replace("\ufffd", "").isascii()) == (False, True)
    assert (shown.lstrip("> ")[0], shown[-1]) == ("a", "b")


def test_what_a_reader_sees_is_kept():
    written = "# Café\n\nTitle\n===\n\n`<!-- a -->`\n\n```html\n<!-- b -->\n\n\tc\n```\n\n- d\n- e"
    assert visible.markdown(written) == written


def test_a_long_thread_keeps_its_newest_comments_within_the_limit():
    comments = [Comment(id=n, body=f"Number {n} " + "x" * 9000) for n in range(30)]
    text = issue_text.context(Issue(number=1, body="y" * 65_536), comments, lambda user: False)
    assert len(text) < limits.ISSUE_CHARACTERS + 100
    assert ("Number 29 " in text, "Earlier comments left out: 25." in text) == (True, True)


@pytest.mark.parametrize(
    ("url", "configured", "api_url", "token_env"),
    [
        ("https://github.com/acme/shop.git", "", "https://api.github.com", "GH_TOKEN"),
        ("git@github.com:acme/shop", SERVER, "https://api.github.com", "GH_TOKEN"),
        ("https://acme.ghe.com/acme/shop", "", "https://api.acme.ghe.com", "GH_TOKEN"),
        ("https://git.example/acme/shop", SERVER, SERVER, None),
        ("https://other.example/acme/shop", SERVER, None, None),
    ],
)  # fmt: skip
def test_a_token_is_only_for_the_api_of_its_own_host(
    url, configured, api_url, token_env, monkeypatch
):
    """Finding the address contacts nothing."""
    monkeypatch.setenv("GH_TOKEN", "dummy")
    place = Workspace(remote=Remote(name="shop", git=url))
    settings = Settings.load({"RELAY_GITHUB_API_URL": configured})
    if api_url is None:
        with pytest.raises(Refused, match=r"is on other\.example"):
            pull_targets.access_to(place, settings)
    else:
        wanted = Access(repo="acme/shop", api_url=api_url, token_env=token_env)
        assert pull_targets.access_to(place, settings) == wanted

"""A proof as Markdown, read back by a CommonMark parser."""

from markdown_it import MarkdownIt

from relay.contracts.proof import Alteration, FailingTest, How, Proof, Totals
from relay.proof import markdown

MARKUP = "![x](http://a.example) <img src=x> [y](z) @team\n# big\n````\n**bold** `code`"


def tokens(text):
    blocks = MarkdownIt().parse(text)
    return [*blocks, *(child for block in blocks for child in block.children or ())]


def test_the_sentence_leads_then_failures_then_edits():
    altered = [Alteration(name=name, how=How.REMOVED, edit="-def old()\n") for name in "ab"]
    proof = Proof(
        summary="Not graded: test_x fails with this change.",
        failures=[FailingTest(name="test_x", message="assert 1 == 2")],
        altered=altered,
        totals=Totals(failures=1, altered=5),
    )
    assert markdown.render(proof).split("\n\n") == [
        r"**Not graded:** test\_x fails with this change.",
        "### Failing tests",
        r"- test\_x",
        "```\nassert 1 == 2\n```",
        "### Altered tests",
        "- a is gone",
        "```diff\n-def old()\n```",
        "- b is gone",
        "And 3 more.",
    ]


def test_names_messages_and_edits_stay_text():
    proof = Proof(
        summary=f"Altered: {MARKUP}",
        problem=MARKUP,
        fixed=[MARKUP] * 3,
        failures=[FailingTest(name=MARKUP, message=MARKUP)],
        altered=[Alteration(name=MARKUP, how=How.SKIPPED, edit=MARKUP)],
        totals=Totals(fixed=3, failures=1, altered=1),
    )
    found = tokens(markdown.render(proof))
    kinds = [token.type for token in found]
    assert not {"image", "link_open", "html_inline", "html_block", "code_inline"} & set(kinds)
    assert (kinds.count("heading_open"), kinds.count("strong_open")) == (3, 1)
    assert [token.content for token in found if token.type == "fence"] == [MARKUP + "\n"] * 2
    assert not any("@team" in token.content for token in found if token.type == "text")


def test_a_huge_proof_is_cut_between_blocks():
    failures = [FailingTest(name=f"test_{n}", message="`" * 9000) for n in range(100)]
    proof = Proof(summary="Not graded: all fail.", failures=failures, totals=Totals(failures=100))
    text = markdown.render(proof)
    assert len(text) <= markdown.LONGEST
    assert tokens(text)[-1].type == "text"
    assert text.endswith("There is no room for the rest.")

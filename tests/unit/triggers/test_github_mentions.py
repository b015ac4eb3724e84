"""Which text of a comment is a request to Relay."""

import pytest

from relay.triggers.github import mentions
from relay.triggers.github.mentions import Mention


@pytest.mark.parametrize(
    ("body", "word", "expected"),
    [
        ("/relay", "/relay", Mention(None, "")),
        ("Thanks.\r\n/Relay PROVE.\r\nBye", "/relay", Mention("prove", "")),
        ("/relay dismiss it is `safe`\nmore", "/relay", Mention("dismiss", "it is `safe`")),
        ("/relay proven?\n```\nx\n```", "/relay", Mention(None, "proven?\n```\nx\n```")),
        ("Hey @a-bot, waive logo.png", "@a-bot", Mention("waive", "logo.png")),
        ("> <!-- relay:x -->\n\n/relay prove", "/relay", Mention("prove", "")),
        ("````\n```\n/relay waive\n````\n/relay prove", "/relay", Mention("prove", "")),
        ("`<!--` starts one.\n/relay prove", "/relay", Mention("prove", "")),
    ],
)
def test_a_mention_gives_its_command_or_its_text(body, word, expected):
    assert mentions.find(body, word) == expected


@pytest.mark.parametrize(
    "body",
    [
        "> WORD prove",
        "```sh\nWORD prove\n```",
        "~~~\nWORD prove",
        "- ```\n  WORD prove\n  ```",
        "    WORD prove",
        "`WORD prove`",
        "<!--\nWORD prove\n-->",
        "<pre>\nWORD prove\n</pre>",
        "WORD-two prove",
        "WORD/cli is slow",
        "meWORD.com",
        "<!-- relay:proof -->\n\nWORD prove",
        "WORD prove\n<!-- relay:run_1 -->",
    ],
)
@pytest.mark.parametrize("word", ["/relay", "@a-bot"])
def test_quotations_code_other_words_and_relays_own_text_ask_for_nothing(body, word):
    assert mentions.find(body.replace("WORD", word), word) is None


def test_a_slash_word_counts_only_at_the_start_of_a_line():
    found = mentions.each("See /relay prove\n/relay waive a\n/relay waive b", "/relay")
    assert [mention.text for mention in found] == ["a", "b"]

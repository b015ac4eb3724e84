"""Reduces Markdown from GitHub to what its readers saw, so that nothing hidden reaches an agent."""

import re
import unicodedata
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.token import Token

UNSEEN_CATEGORIES = ("Cc", "Cf", "Cs", "Co")
FILLERS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e0fff]"
)
"""The rest of Unicode's default ignorable characters, which have no glyph."""
COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
CODE_OR_COMMENT = re.compile(rf"((?<![`\\])(`{{1,3}})[^`\n]+\2(?!`))|{COMMENT.pattern}", re.DOTALL)
ALTERNATIVE_TEXT = re.compile(r"(?<=!\[)[^\[\]]+(?=\]\()")
DESCRIBING_ATTRIBUTE = re.compile(r"""\s(?:alt|title|aria-[\w-]+|data-[\w-]+)=("[^"]*"|'[^']*')""")
LINK_TITLE = re.compile(r"""(\]\([^\s()]*)\s+(?:"[^"]*"|'[^']*'|\([^()]*\))\s*\)""")
FENCE_INFO = re.compile(r"^([^\n`~]*(?:`{3,}|~{3,})[ \t]*[\w+#-]{0,20})[^\n]*")
TAG = re.compile(r"<[a-zA-Z][^<>]*>")


def characters(text: str) -> str:
    """Without characters that have no glyph, and with plain line ends."""
    text = FILLERS.sub("", re.sub(r"\r\n?", "\n", text))
    return "".join(
        each
        for each in text
        if each in "\n\t" or unicodedata.category(each) not in UNSEEN_CATEGORIES
    )


def markdown(text: str | None) -> str:
    """Without comments, link definitions and the labels of links and images. Code stays."""
    # Parsed as it was written: a character that is removed first could turn prose into code.
    lines = re.split(r"\r\n?|\n", text or "")
    owners: list[Token | None] = [None] * len(lines)
    for token in MarkdownIt().parse(text or ""):
        if token.map and (token.nesting == 0 or token.type == "heading_open"):
            start, end = token.map
            owners[start:end] = [token] * (end - start)
    parts = []
    for owner, group in groupby(zip(owners, lines, strict=False), key=lambda pair: pair[0]):
        kind, block = owner and owner.type, "\n".join(line for _, line in group)
        if kind is None:  # blank lines, and definitions such as `[//]: # (hidden)`
            block = ""
        elif kind == "fence":
            block = FENCE_INFO.sub(r"\1", block, count=1)
        elif kind != "code_block":
            block = _prose(block, has_code=kind != "html_block")
        parts.append(block)
    return characters("\n".join(parts)).strip("\n")


def _prose(text: str, *, has_code: bool) -> str:
    text = CODE_OR_COMMENT.sub(r"\1", text) if has_code else COMMENT.sub("", text)
    text = TAG.sub(lambda tag: DESCRIBING_ATTRIBUTE.sub("", tag[0]), text)
    return ALTERNATIVE_TEXT.sub("", LINK_TITLE.sub(r"\1)", text))

"""Just enough reading of JavaScript and Rust to find where a test begins and ends."""

import re

from pygments.lexers import RustLexer, TypeScriptLexer
from pygments.token import Comment, String

RUST_TEST_ITEM = re.compile(r"^(?:#\[.*\]\s*)*?#\[(?:test|cfg\(test\))\]", re.MULTILINE)


def javascript_code(text):
    return _blank_prose(TypeScriptLexer(), text)


def rust_code(text):
    return _blank_prose(RustLexer(), text)


def _blank_prose(lexer, text):
    """The text with spaces for its strings and comments, so that its brackets match."""
    code = list(text)
    for start, kind, value in lexer.get_tokens_unprocessed(text):
        # Pygments takes a Rust attribute for a comment of the preprocessor.
        if kind in String or (kind in Comment and kind not in Comment.Preproc):
            code[start : start + len(value)] = re.sub(r"[^\n]", " ", value)
    return "".join(code)


def closing(code, opening):
    """The index of the bracket that closes the one at `opening`."""
    depth = 0
    for bracket in re.compile(r"[][(){}]").finditer(code, opening):
        depth += 1 if bracket[0] in "[({" else -1
        if depth == 0:
            return bracket.start()
    raise ValueError(f"The bracket at {opening} is never closed.")


def split_rust(text):
    """A source file without its top-level test items, and those items."""
    code, source, tests, position = rust_code(text), [], [], 0
    while item := RUST_TEST_ITEM.search(code, position):
        end = _end_of_rust_item(code, item.end())
        source.append(text[position : item.start()])
        tests.append(text[item.start() : end])
        position = end
    source.append(text[position:])
    return "".join(part.strip() + "\n" for part in source if part.strip()), "\n\n".join(tests)


def _end_of_rust_item(code, position):
    while (mark := re.compile(r"[;{(\[]").search(code, position))[0] in "([":
        position = closing(code, mark.start())
    end = mark.start() if mark[0] == ";" else closing(code, mark.start())
    return end + (2 if code.startswith("};", end) else 1)

"""Writes relay.toml: a new one with its explanations, or new values in the user's own."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from relay.base import documents
from relay.base.errors import InvalidInput, Refused
from relay.base.files import create, replace_unchanged
from relay.contracts.config import Config

Lists = Mapping[str, Sequence[str]]

LINE_LENGTH = 100
WRITTEN_KEYS = ("checks", "reports", "share", "mounts")
TEMPLATE = """\
# How Relay works on this project. Every key is optional.

# Relay runs these itself, on a clean copy, before it accepts any work.
{checks}

# Recommended: accept only a change with a test that fails without it and passes with it.
# prove = true

# JUnit XML that the checks write, for a test runner that Relay cannot read by itself.
{reports}

# Test files that lack the usual names.
# tests = ["qa/**"]

# Rerun a failing check, and name the flaky tests.
# retries = 1

# Ignored files and folders that each copy borrows from the working tree.
{share}

# Or have Relay install the dependencies, so that any runner can.
# setup = ["uv sync"]

# What the checks read outside the project.
{mounts}

# true: tasks may use the flag. Absent: a person may grant it. false: never.
[authorization]
shell = true

# [budget]
# attempts = 3
# tokens = 2_000_000
# cost = 5.00
"""
EXAMPLES = {"reports": ["junit.xml"], "share": Config().share, "mounts": ["~/datasets"]}


def changes(old: Config, new: Config) -> dict[str, Sequence[str]]:
    return {
        key: getattr(new, key) for key in WRITTEN_KEYS if getattr(new, key) != getattr(old, key)
    }


def line(key: str, values: Sequence[str]) -> str:
    quoted = [json.dumps(value, ensure_ascii=False) for value in values]
    short = f"{key} = [{', '.join(quoted)}]"
    tall = "".join(f"    {value},\n" for value in quoted)
    return short if len(short) <= LINE_LENGTH else f"{key} = [\n{tall}]"


def write_new(file: Path, config: Config) -> None:
    values = {"checks": config.checks, **changes(Config(), config)}
    examples = {key: f"# {line(key, example)}" for key, example in EXAMPLES.items()}
    lines = {key: line(key, value) for key, value in values.items()}
    create(file, TEMPLATE.format(**examples | lines).encode())


def update(file: Path, old: bytes, values: Lists) -> None:
    """Set these keys in the file that was read as `old`. All else keeps its bytes."""
    encoding = json.detect_encoding(old)
    text = old.decode(encoding)
    for key, value in values.items():
        text = _with_value(text, key, value)
    try:
        replace_unchanged(file.resolve(), old, text.encode(encoding))
    except FileExistsError as error:
        raise Refused(str(error)) from None


def _with_value(text: str, key: str, value: Sequence[str]) -> str:
    """Python cannot edit TOML, so each place is tried until the parser reads what is meant."""
    wanted = {**documents.parse_toml(text.encode(), ""), key: list(value)}
    newline = "\r\n" if "\r\n" in text else "\n"
    new = line(key, value).replace("\n", newline)
    replaced = (
        text[: start.start()] + new + text[end.end() :]
        for start in re.finditer(rf"^[ \t]*([\"']?){key}\1[ \t]*=", text, re.MULTILINE)
        for end in re.compile(r"\]").finditer(text, start.end())
    )
    below_example = (
        text[: example.end()] + new + newline + text[example.end() :]
        for example in re.finditer(rf"^# *{key} *=.*\n", text, re.MULTILINE)
    )
    edits = (edited for edited in chain(replaced, below_example) if _reads_as(edited, wanted))
    return next(edits, new + newline + text)


def _reads_as(text: str, document: object) -> bool:
    try:
        return documents.parse_toml(text.encode(), "") == document
    except InvalidInput:
        return False

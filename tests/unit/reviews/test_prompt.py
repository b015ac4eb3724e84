"""A run's identity includes its prompt's hash, so prompts stay as release 135ce9a wrote them."""

import hashlib
from pathlib import Path

import pytest

from relay.reviews import prompt
from relay.reviews.attachments import Bundle
from relay.reviews.diffs import DIFF_NAME
from relay.transports.base import Attachment

FILES = Bundle(Path("/project"), (Attachment("a.py", b"a = 1\n"),))
DIFF = Bundle(Path("/project"), (Attachment(DIFF_NAME, b"+a = 1\n"),), ("logo.png",))


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("bundle", "released"),
    [
        (FILES, "a56c1f38cf8c9f5b9c157545ffd510696c9346c64b3cea9e5691d20611162356"),
        (DIFF, "2cc0c1767d5fc6d5cadb2cd41ef178c14be850caa02955e8ce203ddb09c3fbfa"),
    ],
    ids=["files", "diff"],
)
def test_the_review_prompt_is_the_released_one(bundle, released):
    assert sha256(prompt.compose("Is it right?", bundle, bundle.manifest)) == released


def test_the_repair_prompt_is_the_released_one():
    released = "90258eb1cc787a4f5b8f8a26f9417dad41565471166ee2007d97636de97f09c8"
    assert sha256(prompt.repair("Fine.", "not JSON")) == released

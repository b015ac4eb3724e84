import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.base import excerpt

NOISE = "\n".join(f"step {number}: 0 errors, failures=0" for number in range(200))


@pytest.mark.parametrize(
    "failure",
    [
        "E       assert 19 == 20",
        "ValueError: no rate",
        "    --- FAIL: TestTax (0.00s)",
        "thread 'tax' panicked at src/lib.rs:4:5:",
        "not ok 3 - tax",
        "tax.c:4:1: error: expected ';'",
        "\x1b[31merror[E0308]\x1b[0m: mismatched types",
        "cat: rates.csv: No such file or directory",
    ],
)
def test_a_failure_far_from_the_end_is_shown(failure):
    shown = excerpt.of_failure(f"{NOISE}\n{failure}\n{NOISE}\nlast words")
    assert excerpt.COLOUR_CODES.sub("", failure) in shown
    assert shown.endswith("last words")


def test_an_error_that_a_passing_test_logs_gives_way_to_the_failing_test():
    output = f"{NOISE}\nKeyError: logged\n{NOISE}\ntest_half:\nKeyError: the cause\n{NOISE}"
    assert "the cause" not in excerpt.of_failure(output)
    assert "the cause" in excerpt.of_failure(output, ["tests/test_tax.py::test_half[0.5]"])


@given(st.lists(st.sampled_from(["fine", "FAILED", "x" * 3000]), min_size=1, max_size=60))
def test_every_line_is_shown_or_counted(lines):
    for shown in (excerpt.of_failure("\n".join(lines)), excerpt.of_end("\n".join(lines), 10)):
        gaps = [int(count) for count in re.findall(r"\[(\d+) lines? left out\]", shown)]
        assert shown.count("\n") + 1 - len(gaps) + sum(gaps) == len(lines)
        assert shown.count("\n") < 30

"""Whatever a release offered to other programs is still offered.

`interfaces.py` describes the installed Relay, one `item :: fact` on each line, and every
`releases/*/interfaces.txt` is what it printed for that release. To record another, install the
release with its `test` extra into a virtual environment of its own, and run:

    RELEASE_VENV/bin/python -P tests/compatibility/interfaces.py \\
        > tests/compatibility/releases/COMMIT/interfaces.txt

Never edit a record to make this test pass. After a change to `interfaces.py`, record each release
again.
"""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASES = sorted(record.parent.name for record in HERE.glob("releases/*/interfaces.txt"))


def recorded(release):
    return set((HERE / "releases" / release / "interfaces.txt").read_text().splitlines())


def breaks(released, present):
    """What a program could notice: an offer that is gone, or a new demand on a released item."""
    found = []
    for line in released - present:
        item, fact = line.split(" :: ")
        widened = fact.startswith('accepts "') and f"{item} :: accepts string" in present
        if not (widened or fact.startswith(("requires ", "limit "))):
            found.append(f"gone: {line}")
    for line in present - released:
        item, fact = line.split(" :: ")
        stricter = fact.startswith("limit ") and not is_relaxed(line, released)
        if f"{item} :: exists" in released and (stricter or fact.startswith("requires ")):
            found.append(f"new: {line}")
    return sorted(found)


def is_relaxed(line, released):
    limit, _, bound = line.rpartition(" ")
    if "limit pattern" in limit:
        return False
    sign = 1 if "max" in limit.split()[-1].lower() else -1
    before = [float(old.split()[-1]) for old in released if old.startswith(f"{limit} ")]
    return any(sign * float(bound) >= sign * old for old in before)


@pytest.mark.parametrize("release", RELEASES)
def test_nothing_that_was_released_is_missing_or_stricter(release, present):
    found = breaks(recorded(release), present)
    assert not found, "\n".join([f"Programs written for {release} would break:", *found])


@pytest.fixture(scope="module")
def present():
    program = [sys.executable, "-P", HERE / "interfaces.py"]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines())


@pytest.mark.parametrize(
    "line",
    [
        "script gpt-control-mcp :: exists",
        "command relay run --allow :: repeats",
        'command relay run --deliver :: accepts "patch"',
        "command relay signal argument 2 :: is TEXT",
        "command agent-workflow task create --companion :: exists",
        "result relay run (waiting) :: exits with 3",
        "result relay verify :: has .changed_since",
        "route ingress /webhooks/github/* :: answers POST",
        "metric relay_queue_depth :: has the label kind",
        "mcp gpt_consult.files[] :: accepts string",
        "celery runner :: runs relay.attempt",
        "environment.GPT_CONTROL_HOME :: exists",
        "relay.toml.timeouts.stall :: exists",
        "python relay.Client.reviews.wait :: takes seconds at position 2",
        "python relay.Run.report.findings[].supported :: exists",
    ],
)
def test_a_loss_is_named(line):
    released = recorded("135ce9a")
    assert breaks(released, released - {line}) == [f"gone: {line}"]


@pytest.mark.parametrize(
    "line",
    [
        "command relay run :: requires --model",
        "mcp gpt_chat :: requires model",
        "python relay.Client.wait :: requires seconds",
        "command relay status --limit :: limit maximum 10",
        "command relay status --limit :: limit minimum 2",
        "mcp gpt_chat.prompt :: limit pattern ^a b$",
    ],
)
def test_a_new_demand_is_named(line):
    released = recorded("135ce9a")
    assert breaks(released, released | {line}) == [f"new: {line}"]


def test_additions_and_looser_rules_break_nothing():
    released = recorded("135ce9a")
    dropped = {
        "command relay human reply :: requires --text",
        'command relay run --deliver :: accepts "patch"',
        "command relay status --limit :: limit maximum 1000000",
    }
    added = {
        "command relay new :: exists",
        "command relay new :: requires --name",
        "command relay run --deliver :: accepts string",
        "command relay status --limit :: limit maximum 2000000",
    }
    assert dropped <= released
    assert breaks(released, released - dropped | added) == []

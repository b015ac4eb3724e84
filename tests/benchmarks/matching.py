"""Counts the false and the missed merges of two claims that are taken to be about one place.

    python -m tests.benchmarks.matching [EVALUATIONS]

EVALUATIONS is an `evaluations.json` of github.com/withmartian/code-review-benchmark.
"""

import json
import sys
import tomllib
import zlib
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from relay.reviews import claims

WRITTEN = Path(__file__).parents[1] / "data" / "claims.toml"
PARTS = ("tuning", "held_out")


class Pair(NamedTuple):
    one: str
    other: str
    code: str
    same: bool

    @property
    def merged(self) -> bool:
        return claims.likeness(self.one, self.other, self.code) > 0


def written(part: str) -> Iterator[Pair]:
    for line in tomllib.loads(WRITTEN.read_text())[part]:
        yield from _pairs(line["defects"], line["code"])


def public(file: Path, part: str) -> Iterator[Pair]:
    """Comments on one pull request are the same if its judge matched them to one known defect."""
    for url, tools in json.loads(file.read_text()).items():
        if PARTS[zlib.crc32(url.encode()) % 2] != part:
            continue
        defects: dict[str, set[str]] = {}
        for match in (m for tool in tools.values() for m in tool.get("true_positives", ())):
            defects.setdefault(match["golden_comment"], set()).add(match["matched_candidate"])
        said = [text for texts in defects.values() for text in texts]
        yield from _pairs(
            [sorted(t for t in texts if said.count(t) == 1) for texts in defects.values()], ""
        )


def _pairs(defects: Sequence[Sequence[str]], code: str) -> Iterator[Pair]:
    numbered = [(number, claim) for number, texts in enumerate(defects) for claim in texts]
    return (Pair(a, b, code, m == n) for (m, a), (n, b) in combinations(numbered, 2))


def counts(pairs: Iterator[Pair]) -> str:
    outcomes = [(pair.same, pair.merged) for pair in pairs]
    false, missed = outcomes.count((False, True)), outcomes.count((True, False))
    same = sum(is_same for is_same, _ in outcomes)
    return f"{false} false merges of {len(outcomes) - same}, {missed} missed of {same}"


if __name__ == "__main__":
    for name in PARTS:
        print(f"model-written, {name}: {counts(written(name))}")
        for given in sys.argv[1:]:
            print(f"public, {name}: {counts(public(Path(given), name))}")

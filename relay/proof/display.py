"""Arranges a proof's parts for a terminal or a page, so that nothing is shown twice."""

from collections.abc import Iterator
from dataclasses import dataclass

from relay.contracts.proof import Alteration, FailingTest, Proof
from relay.contracts.result import Check
from relay.contracts.values import clip
from relay.proof import grading, wording

KINDS = {"+": "added", "-": "removed", " ": "same"}
ONLY_A_PERSON = "Only a person can accept a change that alters tests."


@dataclass(frozen=True)
class EditLine:
    kind: str
    """`added`, `removed`, `same`, or `file` for the path above a file's lines."""
    text: str


@dataclass(frozen=True)
class Edit:
    """One diff, and the tests that it altered. It has no lines if the proof did not keep them."""

    altered: list[Alteration]
    lines: list[EditLine]


def edits(proof: Proof) -> list[Edit]:
    by_diff: dict[str, list[Alteration]] = {}
    for altered in proof.altered:
        by_diff.setdefault(altered.edit, []).append(altered)
    return [Edit(altered, list(_lines(diff))) for diff, altered in by_diff.items()]


def question(message: str, proof: Proof) -> str:
    """An Attention's message without the sentence and alterations of a proof shown beside it."""
    rest = message.replace(wording.alterations(proof), "").replace(proof.summary, "")
    return rest.strip() or (ONLY_A_PERSON if proof.altered else message)


def is_check(check: Check, failure: FailingTest) -> bool:
    """A check that reports no single tests is listed as one test, under its command."""
    return failure.name == clip(check.command, grading.NAME_LENGTH)


def _lines(diff: str) -> Iterator[EditLine]:
    for number, line in enumerate(diff.splitlines()):
        kind = KINDS.get(line[:1]) if number else None
        yield EditLine(kind, line[1:]) if kind else EditLine("file", line)

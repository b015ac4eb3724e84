"""A proof as Markdown, for a pull request or a CI summary."""

from collections.abc import Iterator, Sequence

from relay.base.markdown import as_code, as_text, joined
from relay.contracts.proof import Proof
from relay.contracts.values import clip
from relay.proof import wording

LONGEST = 30_000
LONGEST_PART = 2000
MOST_LISTED = 10


def render(proof: Proof) -> str:
    """The proof's sentence, then its evidence, in at most LONGEST characters."""
    return joined(_blocks(proof), LONGEST)


def _blocks(proof: Proof) -> Iterator[str]:
    grade, colon, reason = proof.summary.partition(":")
    yield f"**{_text(grade)}{colon}** {_text(reason)}".rstrip()
    if proof.problem:
        yield f"> Problem: {_text(proof.problem)}"
    yield from _failures(proof)
    yield from _alterations(proof)
    if proof.totals.fixed > 2:  # the sentence names up to two
        yield from _list("Tests that need this change", proof.fixed, proof.totals.fixed)
    if proof.totals.flaky > 2:
        yield from _list("Flaky tests", proof.flaky, proof.totals.flaky)


def _failures(proof: Proof) -> Iterator[str]:
    if not (listed := proof.failures[:MOST_LISTED]):
        return
    yield "### Failing tests"
    for failure in listed:
        yield _item(failure.name + " (it failed before)" * failure.failed_before)
        if failure.message:
            yield as_code(clip(failure.message.rstrip(), LONGEST_PART))
    yield from _rest(proof.totals.failures - len(listed))


def _alterations(proof: Proof) -> Iterator[str]:
    if not (listed := proof.altered[:MOST_LISTED]):
        return
    yield "### Altered tests"
    shown = {""}
    for altered in listed:
        yield _item(wording.alteration(altered) + ", as the task allows" * altered.allowed)
        if altered.edit not in shown:
            yield as_code(clip(altered.edit.rstrip(), LONGEST_PART), "diff")
        shown.add(altered.edit)
    yield from _rest(proof.totals.altered - len(listed))


def _list(title: str, names: Sequence[str], total: int) -> Iterator[str]:
    listed = names[:MOST_LISTED]
    yield f"### {title}"
    yield "\n".join(map(_item, listed))
    yield from _rest(total - len(listed))


def _rest(count: int) -> Iterator[str]:
    if count > 0:
        yield f"And {count:,} more."


def _item(text: str) -> str:
    return f"- {_text(text)}"


def _text(text: str) -> str:
    return as_text(clip(text, LONGEST_PART))

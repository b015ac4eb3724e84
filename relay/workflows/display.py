"""Sentences about a delivery, which the terminal and the dashboard share."""

from collections.abc import Iterator

from relay.contracts.values import listing
from relay.engine.views import Document


def delivery_remarks(delivered: Document) -> Iterator[str]:
    if delivered["mode"] == "patch":
        yield "Relay kept the patch, and wrote it nowhere."
    if delivered["mode"] == "branch" and not delivered["commit"]:
        yield "Nothing had changed, so there is no commit."
    if kept := delivered.get("kept_branch"):
        yield f"The commit that it replaces is on the branch {kept}."
    if delivered.get("tree"):
        differing = listing(delivered.get("unchecked", ())) or "other files"
        yield f"No check has seen the tree that was written: {differing} changed meanwhile."


def applied_by_hand(by: str, *, merged: bool) -> str:
    result = "merged it with other changes" if merged else "gave the tree that was checked"
    return f"{by} wrote the change with `relay apply`, which {result}."

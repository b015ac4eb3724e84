"""Reads a range of commits, such as `A..B` or `X^!`, as the two sides of a diff."""

import os
import re
from dataclasses import dataclass

from relay.base.errors import Refused
from relay.workspace.git import Git

DOTS = re.compile(r"(.*?)(\.\.\.?)(.*)", re.DOTALL)
ONE_COMMIT = re.compile(r"(.*)\^(?:!|-(\d{0,3}))", re.DOTALL)
OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")
PARENT = re.compile(rb"^parent (\w+)$", re.MULTILINE)
FORMS = "Write BASE, A..B, A...B, or COMMIT^! for one commit."


@dataclass(frozen=True)
class Range:
    old: str | None
    """None before a root commit."""
    new: str
    base: str | None
    """The commit that the change is measured against. For `A...B` that is A, which may be later
    than `old`."""


def parse(git: Git, text: str, *, staged: bool = False) -> Range | None:
    """The range that `text` names, or None if it names only a base.

    Dots mean what they do to `git diff`. `X^!` compares a merge with its first parent.
    """
    if staged and (DOTS.fullmatch(text) or ONE_COMMIT.fullmatch(text)):
        raise Refused(f"The range {text!r} ends in a commit, so it cannot go with --staged.")
    if found := DOTS.fullmatch(text):
        if not (found[1] or found[3]):
            raise Refused(f"{text!r} names no commit. {FORMS}")
        left, right = (commit(git, name or "HEAD") for name in (found[1], found[3]))
        old = left if found[2] == ".." else git.text("merge-base", left, right, allow=(0, 1))
        if not old:
            raise Refused(
                f"The ends of {text!r} share no history. Compare them with two dots; "
                "a shallow clone may need `git fetch --unshallow`."
            )
        return Range(old, right, left)
    if found := ONE_COMMIT.fullmatch(text):
        new = commit(git, found[1])
        parent = _parent(git, new, found[2], text)
        return Range(parent, new, parent)
    if text.endswith("^@"):
        raise Refused(f"{text!r} names a commit's parents, and no change. {FORMS}")
    return None


def commit(git: Git, name: str) -> str:
    """Resolved in two steps, since a suffix would become part of a name like `:/message`."""
    found = _resolve(git, name)
    if found := found and _resolve(git, f"{found}^{{commit}}"):
        return found
    raise Refused(f"{name!r} is no commit of this repository. Fetch it, or correct it. {FORMS}")


def empty_tree(git: Git) -> str:
    return git.text("hash-object", "-t", "tree", os.devnull)


def _resolve(git: Git, name: str) -> str | None:
    found = git.text("rev-parse", "-q", "--verify", "--end-of-options", name, allow=(0, 1, 128))
    return found if OBJECT_ID.fullmatch(found) else None


def _parent(git: Git, child: str, number: str | None, text: str) -> str | None:
    """Read from the commit itself: in a shallow clone, Git takes the oldest one for a root."""
    header = git.run("cat-file", "commit", child).partition(b"\n\n")[0]
    parents = [found[1].decode() for found in PARENT.finditer(header)]
    if number is None and not parents:
        return None
    if not 1 <= (wanted := int(number or 1)) <= len(parents):
        raise Refused(f"{text!r} names a parent that the commit does not have.")
    if not _resolve(git, f"{parents[wanted - 1]}^{{commit}}"):
        raise Refused(f"This shallow clone lacks the parent of {text!r}. `git fetch --deepen=1`.")
    return parents[wanted - 1]

"""Tells what has become of the commits that Relay put on branches. It only reads."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from relay.workspace.git import Git, repository

Fate = Literal["merged", "deleted"]
SECONDS = 10


@dataclass(frozen=True)
class Delivery:
    commit: str
    branch: str
    base_branch: str | None
    """The branch that was checked out when the task began."""


def command(root: str, commit: str) -> str:
    """What merges a delivery, from any folder. A later run may have moved the branch."""
    return shlex.join(("git", "-C", root, "merge", commit[:12]))


def fates(root: Path, deliveries: frozenset[Delivery]) -> Mapping[Delivery, Fate]:
    """The deliveries that no longer wait to be merged. It costs one command until a ref moves."""
    if not (root / ".git").exists():  # or a repository above it would answer
        return {}
    listing = ("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/remotes")
    return _fates(root, repository(root).text(*listing), deliveries)


@lru_cache(maxsize=64)
def _fates(root: Path, refs: str, deliveries: frozenset[Delivery]) -> Mapping[Delivery, Fate]:
    git, tips = repository(root), dict(line.split(" ") for line in refs.split("\n") if line)
    own = {"relay/", *(delivery.branch for delivery in deliveries)}
    others = [tip for ref, tip in tips.items() if not _branch_of(ref).startswith(tuple(own))]
    commits = _existing(git, {delivery.commit for delivery in deliveries})
    unmerged, unreachable = _outside(git, commits, others), _outside(git, commits, tips.values())
    found: dict[Delivery, Fate] = {}
    for delivery in deliveries:
        commit, base = delivery.commit, tips.get(f"refs/heads/{delivery.base_branch}")
        if commit not in commits:
            found[delivery] = "deleted"
        elif commit not in unmerged or (base in others and _is_picked(git, commit, str(base))):
            found[delivery] = "merged"
        elif commit in unreachable:
            found[delivery] = "deleted"
    return found


def _branch_of(ref: str) -> str:
    return ref.split("/", 3 if ref.startswith("refs/remotes/") else 2)[-1]


def _existing(git: Git, commits: Collection[str]) -> set[str]:
    lines = git.text("cat-file", "--batch-check", stdin="\n".join(commits).encode()).split("\n")
    return {line.split(" ")[0] for line in lines if " commit " in line}


def _outside(git: Git, commits: Collection[str], tips: Collection[str]) -> set[str]:
    """The commits, and their ancestors, that none of the tips reaches."""
    if not commits:
        return set()
    wanted = "\n".join((*commits, *(f"^{tip}" for tip in tips))).encode()
    return set(git.run("rev-list", "--stdin", stdin=wanted, timeout=SECONDS).decode().split())


def _is_picked(git: Git, commit: str, base: str) -> bool:
    """Whether `base` has the same patch in another commit, as after a rebase or a squash."""
    return git.run("cherry", base, commit, f"{commit}^", timeout=SECONDS).startswith(b"-")

"""Delivery as a commit on `relay/<task id>`. Working tree, index and hooks are left alone."""

import tempfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from relay.base.errors import Conflict, Refused
from relay.contracts.spec import Origin
from relay.workspace.git import Git, GitFailed, Store
from relay.workspace.history import is_ancestor
from relay.workspace.snapshot import repository_at

TRAILER = "Relay-Workflow"
EMAIL = "relay@localhost"  # as the committer, which an amend would change
PUSH_SECONDS = 300


@dataclass(frozen=True)
class Start:
    commit: str
    tree: str
    tip: str | None


def start(root: Path, branch: str, *, pushes: bool) -> Start:
    """Check that a branch delivery is possible, and return its base: the checked-out commit."""
    git = repository_at(root)
    commit = resolve(git, "HEAD") if git else None
    if git is None or commit is None or len(commit) != 40 or git.text("rev-parse", "--show-prefix"):
        raise Refused(
            "--deliver branch needs the top folder of a SHA-1 Git repository with a commit. "
            "Use --deliver apply or patch here."
        )
    if pushes and "origin" not in git.text("remote").split("\n"):
        raise Refused(
            "With `git_push` the branch is pushed to `origin`, and there is no such remote."
        )
    return start_at(git, commit, branch, resolve(git, f"refs/heads/{branch}"))


def start_at(
    git: Git, commit: str, branch: str | None, tip: str | None, *, reuse_merged: bool = False
) -> Start:
    """Return the base for a delivery from `commit`.

    Refuses a branch whose tip is not Relay's, unless `reuse_merged` is set and `commit` contains
    that tip.
    """
    foreign = tip and git.text("log", "-1", "--no-show-signature", "--format=%ce", tip) != EMAIL
    if tip and foreign and not (reuse_merged and reaches(git, commit, tip)):
        raise Refused(
            f"The branch {branch} ends in a commit that is not Relay's. Rename or delete it first."
        )
    return Start(commit, git.text("rev-parse", f"{commit}^{{tree}}"), tip)


def copy_objects(source: Git, target: Git, tree: str, known: str | None = None) -> None:
    wanted = f"{tree}\n^{known}\n" if known else f"{tree}\n"
    with tempfile.TemporaryFile() as pack:
        source.run("pack-objects", "--revs", "--stdout", "-q", stdin=wanted.encode(), stdout=pack)
        pack.seek(0)
        target.run("index-pack", "--stdin", stdin=pack)


def commit(
    git: Git, store: Store, origin: Origin, tree: str, subject: str, run_id: str, at: datetime
) -> str:
    """Commit `tree` and return the hash. It is the same each time, so a rerun is safe."""
    assert origin.commit
    copy_objects(store.git, git, tree, known=origin.tree)
    identity = {"NAME": "Relay", "EMAIL": EMAIL, "DATE": f"{int(at.timestamp())} +0000"}
    author = {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in identity.items()}
    message = f"{subject}\n\n{TRAILER}: {run_id}\n".encode()
    return git.with_variables(**author).text(
        "commit-tree", "--no-gpg-sign", "-p", origin.commit, tree, stdin=message
    )


def move(git: Git, origin: Origin, made: str, run_id: str) -> None:
    """Move the user's branch by compare-and-swap."""
    tip = resolve(git, ref := f"refs/heads/{origin.branch}")
    if tip and reaches(git, tip, made):
        return
    if f"branch {ref}" in git.text("worktree", "list", "--porcelain").split("\n"):
        raise Conflict(f"{origin.branch} is checked out. Switch to another branch.")
    try:
        git.run(
            "update-ref",
            "-m",
            f"relay: {run_id}",
            ref,
            made,
            (origin.branch_tip or "") if tip else "",
        )
    except GitFailed as error:
        raise Conflict(f"{origin.branch} has moved since the task was submitted. {error}") from None


def reaches(git: Git, tip: str, commit: str) -> bool:
    """Whether `commit` exists, and is `tip` or one of its ancestors."""
    known = resolve(git, f"{commit}^{{commit}}")
    return known is not None and is_ancestor(git, known, tip)


def is_for_later_commit(git: Git, delivery: str, commit: str) -> bool:
    """Whether the parent of the commit `delivery` is a descendant of `commit`."""
    base = resolve(git, f"{delivery}^")
    return base is not None and base != commit and reaches(git, base, commit)


def is_older_delivery(git: Git, tip: str, made: str) -> bool:
    """Whether `tip` is Relay's commit, and neither it nor its base is newer than `made`'s."""
    (email, then), (_, now) = (
        git.text("log", "-1", "--no-show-signature", "--format=%ce %ct", commit).rsplit(" ", 1)
        for commit in (tip, made)
    )
    later = is_for_later_commit(git, tip, git.text("rev-parse", f"{made}^"))
    return email == EMAIL and int(then) <= int(now) and not later


def push(git: Git, origin: Origin, made: str) -> None:
    """Push to `origin`, replacing nothing but Relay's own earlier commit."""
    ref = f"refs/heads/{origin.branch}"
    listed = git.run("ls-remote", "origin", ref, timeout=PUSH_SECONDS).decode().split()
    there = listed[0] if listed else ""
    if there == made:
        return
    if there not in ("", origin.branch_tip):
        raise Conflict(f"{origin.branch} has other commits at `origin`, so it was not pushed.")
    git.run(
        "push", f"--force-with-lease={ref}:{there}", "origin", f"{made}:{ref}", timeout=PUSH_SECONDS
    )


def resolve(git: Git, name: str) -> str | None:
    return git.text("rev-parse", "--quiet", "--verify", name, allow=(0, 1)) or None

"""Delivery as a commit on `relay/<task id>`. Working tree, index and hooks are left alone."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from relay.base.errors import Conflict, Refused
from relay.contracts.spec import Origin
from relay.workspace import own_commits
from relay.workspace.git import Git, GitFailed
from relay.workspace.git_settings import overriding
from relay.workspace.history import is_ancestor
from relay.workspace.repository_state import is_being_rebased
from relay.workspace.snapshot import repository_at

PUSH_SECONDS = 300
LFS_PUSH_SECONDS = 1800
# Each of these would have a push send more, or less, than the one branch.
PUSH_SETTINGS = {
    **dict.fromkeys(("push.followTags", "push.gpgSign", "remote.origin.mirror"), "false"),
    "push.pushOption": "",
    "push.recurseSubmodules": "no",
    "lfs.allowIncompletePush": "false",
}
NO_WORKFLOW_PERMISSION = re.compile(r"refusing to allow .+ update workflow .+ (scope|permission)")


@dataclass(frozen=True)
class Start:
    commit: str
    tip: str | None


def start(root: Path, branch: str, *, pushes: bool) -> Start:
    """Check that a branch delivery is possible, and return its base: the checked-out commit."""
    git = repository_at(root)
    commit = resolve(git, "HEAD") if git else None
    if git is None or commit is None or len(commit) != 40 or git.place.prefix:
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
    foreign = tip and not own_commits.is_own(git, tip)
    if tip and foreign and not (reuse_merged and reaches(git, commit, tip)):
        raise Refused(
            f"The branch {branch} ends in a commit that is not Relay's. Rename or delete it first."
        )
    return Start(commit, tip)


def copy_objects(source: Git, target: Git, tree: str, known: str | None = None) -> None:
    wanted = f"{tree}\n^{known}\n" if known else f"{tree}\n"
    with tempfile.TemporaryFile() as pack:
        source.run("pack-objects", "--revs", "--stdout", "-q", stdin=wanted.encode(), stdout=pack)
        pack.seek(0)
        target.run("index-pack", "--stdin", stdin=pack)


def move(git: Git, origin: Origin, made: str) -> str | None:
    """Move the branch by compare-and-swap. Returns the branch that keeps its old commit, if any."""
    tip = resolve(git, ref := f"refs/heads/{origin.branch}")
    if tip and reaches(git, tip, made):
        return None
    if is_checked_out(git, str(origin.branch)):
        raise Conflict(f"{origin.branch} is checked out. Switch to another branch.")
    if is_being_rebased(git, ref):
        raise Conflict(f"{origin.branch} is being rebased. Finish or abort that.")
    moved = f"{origin.branch} has moved since the task was submitted"
    if tip and (obstacle := _obstacle(git, origin, tip, made)):
        raise Conflict(f"{moved}: {obstacle}. Rename or delete that branch to deliver this change.")
    kept = _keeper(git, origin, tip)
    try:
        if tip and kept and not resolve(git, f"refs/heads/{kept}"):
            git.run("update-ref", "-m", "relay: kept", f"refs/heads/{kept}", tip, "")
        git.run("update-ref", "-m", "relay: delivered", ref, made, tip or "")
    except GitFailed as error:
        raise Conflict(f"{moved}. {error}") from None
    return kept


def fast_forward(git: Git, name: str, made: str) -> None:
    """Bring the branch up to `made`, unless it is gone, in use, or has other commits."""
    tip = resolve(git, ref := f"refs/heads/{name}")
    is_in_use = is_checked_out(git, name) or is_being_rebased(git, ref)
    if tip and not is_in_use and reaches(git, made, tip):
        git.run("update-ref", "-m", "relay: delivered", ref, made, tip, allow=(0, 128))


def push(git: Git, origin: Origin, made: str, *, lfs: bool, exact: bool = False) -> str | None:
    """Push to `origin`, as `move` would move the branch there. With `lfs`, its objects go first.

    With `exact`, the branch there must still be at the parent of `made`.
    """
    git = overriding(git, PUSH_SETTINGS).with_variables(GIT_LFS_SKIP_PUSH="0")
    ref = f"refs/heads/{origin.branch}"
    tip = pushed_tip(git, str(origin.branch))
    if tip and resolve(git, f"{tip}^{{commit}}") and reaches(git, tip, made):
        return None
    if exact and tip != origin.commit:
        happened = "has moved" if tip else "was deleted"
        raise Conflict(f"{origin.branch} {happened} at `origin`, so nothing was pushed.")
    if tip and (obstacle := _obstacle(git, origin, tip, made)):
        raise Conflict(
            f"{origin.branch} has other commits at `origin`, so it was not pushed: {obstacle}."
        )
    if lfs:  # what Git LFS's own hook does. A mirror's base is known to be there.
        update = f"{ref} {made} {ref} {origin.commit if origin.mirror else '0' * 40}\n"
        git.run("lfs", "pre-push", "origin", stdin=update.encode(), timeout=LFS_PUSH_SECONDS)
    kept = _keeper(git, origin, tip)
    if kept and not pushed_tip(git, kept):
        _push(git, "origin", f"{tip}:refs/heads/{kept}")
    _push(git, f"--force-with-lease={ref}:{tip or ''}", "origin", f"{made}:{ref}")
    return kept


def reaches(git: Git, tip: str, commit: str) -> bool:
    """Whether `commit` exists, and is `tip` or one of its ancestors."""
    known = resolve(git, f"{commit}^{{commit}}")
    return known is not None and is_ancestor(git, known, tip)


def is_checked_out(git: Git, branch: str) -> bool:
    return f"branch refs/heads/{branch}" in git.text("worktree", "list", "--porcelain").split("\n")


def is_for_later_commit(git: Git, delivery: str, commit: str) -> bool:
    """Whether the parent of the commit `delivery` is a descendant of `commit`."""
    base = resolve(git, f"{delivery}^")
    return base is not None and base != commit and reaches(git, base, commit)


def resolve(git: Git, name: str) -> str | None:
    return git.text("rev-parse", "--quiet", "--verify", name, allow=(0, 1)) or None


def _obstacle(git: Git, origin: Origin, tip: str, made: str) -> str | None:
    """Why `made` must not replace `tip`."""
    if tip == origin.branch_tip:
        return None
    if origin.extends_branch:
        return None if reaches(git, made, tip) else f"the amendment was made without {tip[:12]}"
    if not (resolve(git, f"{tip}^{{commit}}") and own_commits.is_own(git, tip)):
        return f"it ends in {tip[:12]}, which is no commit that Relay made here"
    began_later = own_commits.time_of(git, tip) > own_commits.time_of(git, made)
    if began_later or is_for_later_commit(git, tip, str(origin.commit)):
        return f"a later run has delivered {tip[:12]} to it"
    return None


def _keeper(git: Git, origin: Origin, tip: str | None) -> str | None:
    """The branch to keep `tip` on. None if it was merged, rebased or squashed into the base."""
    unmerged = ("rev-list", "--cherry-pick", "--right-only", f"{origin.commit}...{tip}")
    return f"{origin.branch}-{tip[:12]}" if tip and git.run(*unmerged) else None


def _push(git: Git, *arguments: str) -> None:
    try:
        git.run("push", *arguments, timeout=PUSH_SECONDS)
    except GitFailed as error:
        if refusal := NO_WORKFLOW_PERMISSION.search(str(error)):
            raise GitFailed(
                f"GitHub is {refusal[0]}. A workflow can reach your CI's secrets, so read the "
                "change first. To deliver it, give the token the Workflows permission "
                "(a classic token: the `workflow` scope) and retry, or push it yourself."
            ) from None
        raise


def pushed_tip(git: Git, branch: str) -> str | None:
    """The branch's commit where `origin` is pushed to."""
    url, ref = _push_url(git), f"refs/heads/{branch}"
    listed = git.run("ls-remote", "--end-of-options", url, ref, timeout=PUSH_SECONDS)
    lines = (line.split("\t") for line in listed.decode(errors="replace").splitlines())
    return next((commit for commit, name in lines if name == ref), None)


def fetch_pushed(git: Git, branch: str) -> str | None:
    """As `pushed_tip`, and fetch that commit. No ref of the repository changes."""
    if (tip := pushed_tip(git, branch)) and not resolve(git, f"{tip}^{{commit}}"):
        options = ("--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--refmap=")
        source = ("--end-of-options", _push_url(git), f"refs/heads/{branch}")
        git.run("fetch", "--quiet", "--no-auto-gc", *options, *source, timeout=PUSH_SECONDS)
    return tip


def _push_url(git: Git) -> str:
    return git.text("config", "--default=origin", "remote.origin.pushurl")

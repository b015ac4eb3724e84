"""Tells which project a repository is, which branch it is on, and whether Git is mid-operation."""

import hashlib
import os
import re
from collections.abc import Sequence

from relay.workspace.git import Git

SAMPLED_COMMIT_COUNT = 1024
REMOTE = "remote:"
REMOTE_URL = r"remote\..*\.url$"
# What `git status` looks for. A rebase comes first, as it merges and picks on its way.
OPERATIONS = {
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "rebase-merge": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}


def operation_in_progress(git: Git) -> str | None:
    """The Git command, such as `rebase`, that has begun in this working tree and not ended."""
    folder = git.place.git_folder
    for marker, command in OPERATIONS.items():
        if (folder / marker).exists():
            return command
    try:  # between two commits of a series, only the list of those to come is left
        to_do = (folder / "sequencer" / "todo").read_bytes()
    except FileNotFoundError:
        return None
    return "revert" if to_do.startswith(b"revert") else "cherry-pick"


def is_being_rebased(git: Git, ref: str) -> bool:
    """Whether any working tree is rebasing that branch, and so has detached its HEAD from it."""
    common = git.place.common_folder
    files = (*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name"))
    return any(file.read_bytes().strip() == os.fsencode(ref) for file in files)


def current_branch(git: Git) -> str | None:
    """The branch that is checked out, even before its first commit. None if HEAD is detached."""
    return git.text("branch", "--show-current") or None


def identity(git: Git) -> tuple[str, ...]:
    """Marks by which `same_project` knows another clone. Empty before the first commit.

    They are ever sparser ancestors of HEAD, and for a shallow clone, which may have none of those,
    hashes of the addresses that it could have been cloned from.
    """
    walk = ("rev-list", "--first-parent", f"--max-count={SAMPLED_COMMIT_COUNT}", "--ignore-missing")
    if not (commits := git.text(*walk, "HEAD", "--").split()):
        return ()
    sample = [commit for number, commit in enumerate(commits) if number.bit_count() <= 1]
    own = _address_mark(git, str(git.place.common_folder))
    return tuple(dict.fromkeys((*sample, commits[-1], own, *_remote_marks(git))))


def same_project(git: Git, marks: Sequence[str]) -> bool:
    """Whether this is the repository with that `identity`, or a clone of the same project.

    True if there are no marks, since nothing then tells two repositories apart.
    """
    commits = "".join(f"{mark}\n" for mark in marks if not mark.startswith(REMOTE))
    # With --missing, a partial clone does not ask its remote for the commits that it lacks.
    present = ("rev-list", "--missing=allow-any", "--ignore-missing", "--no-walk", "--stdin")
    return (
        not marks
        or bool(git.run(*present, stdin=commits.encode()))
        or not set(marks).isdisjoint(_remote_marks(git))
    )


def _remote_marks(git: Git) -> list[str]:
    return [_address_mark(git, url) for _, url in git.settings(REMOTE_URL)]


def _address_mark(git: Git, url: str) -> str:
    """The same for each way to spell an address, and free of any login that is in it."""
    path = url.removeprefix("file://")
    if found := re.fullmatch(
        r"[\w+]+://(?:[^/]*@)?([^/:]+)[^/]*/(.*)|(?:[^/:]*@)?([^/:]+):(.*)", path
    ):
        address = "/".join(part.strip("/") for part in found.groups() if part).lower()
    else:
        address = os.path.realpath(git.cwd / path)
    plain = address.removesuffix(".git").rstrip("/")
    return REMOTE + hashlib.sha256(os.fsencode(plain)).hexdigest()[:32]

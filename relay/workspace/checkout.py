"""Tells whether a folder is still the checkout that a task began in."""

from pathlib import Path

from relay.base.files import printable
from relay.contracts.spec import Checkout
from relay.workspace import repository_state
from relay.workspace.git import Git, repository
from relay.workspace.snapshot import repository_at


def describe(root: Path) -> Checkout | None:
    if (git := repository_at(root)) is None:
        return None
    return Checkout(
        branch=_branch(git),
        project=repository_state.identity(git),
        subfolder=printable(git.text("rev-parse", "--show-prefix")),
    )


def other_project(root: Path, began: Checkout | None) -> str | None:
    """Says so if the folder no longer holds the project."""
    git = repository_at(root)
    if began and not (git and repository_state.same_project(git, began.project)):
        return f"{root} no longer holds the repository that the task began in."
    return None


def unfinished_operation(root: Path) -> str | None:
    """Says so if the files are those of a half-done rebase, merge or the like."""
    git = repository_at(root)
    operation = git and repository_state.operation_in_progress(git)
    return f"A `git {operation}` is in progress in {root}." if operation else None


def obstacle(root: Path, began: Checkout | None) -> str | None:
    """Why the working tree must not be written now, and what would mend that."""
    if problem := other_project(root, began):
        return f"{problem} Put it back, or run `relay apply` in another clone."
    if problem := unfinished_operation(root):
        return f"{problem} Finish or abort it."
    if began and (branch := _branch(repository(root))) != began.branch:
        return (
            f"The task began on {_name(began.branch)}, but {root} is on {_name(branch)} now. "
            "Switch back, or run `relay apply` to have the change there."
        )
    return None


def _branch(git: Git) -> str | None:
    branch = repository_state.current_branch(git)
    return branch and printable(branch)


def _name(branch: str | None) -> str:
    return f"the branch {branch}" if branch else "a detached HEAD"

"""Tells whether a folder is still the checkout that a task began in."""

from pathlib import Path

from relay.base.files import printable
from relay.contracts.spec import Checkout
from relay.workspace import repository_state
from relay.workspace.git import Git
from relay.workspace.snapshot import repository_at


def describe(root: Path) -> Checkout | None:
    return of_repository(repository_at(root))


def of_repository(git: Git | None) -> Checkout | None:
    if git is None:
        return None
    return Checkout(
        branch=_branch(git),
        project=repository_state.identity(git),
        subfolder=printable(git.place.prefix),
    )


def other_project(root: Path, began: Checkout | None) -> str | None:
    """Says so if the folder no longer holds the project."""
    return _other_project(root, repository_at(root), began)


def unfinished_operation(root: Path) -> str | None:
    """Says so if the files are those of a half-done rebase, merge or the like."""
    return _unfinished_operation(root, repository_at(root))


def obstacle(root: Path, began: Checkout | None) -> str | None:
    """Why the working tree must not be written now, and what would mend that."""
    git = repository_at(root)
    if problem := _other_project(root, git, began):
        return f"{problem} Put it back, or run `relay apply` in another clone."
    if problem := _unfinished_operation(root, git):
        return f"{problem} Finish or abort it."
    if began and git and (branch := _branch(git)) != began.branch:
        return (
            f"The task began on {_name(began.branch)}, but {root} is on {_name(branch)} now. "
            "Switch back, or run `relay apply` to have the change there."
        )
    return None


def _other_project(root: Path, git: Git | None, began: Checkout | None) -> str | None:
    if began and not (git and repository_state.same_project(git, began.project)):
        return f"{root} no longer holds the repository that the task began in."
    return None


def _unfinished_operation(root: Path, git: Git | None) -> str | None:
    operation = git and repository_state.operation_in_progress(git)
    return f"A `git {operation}` is in progress in {root}." if operation else None


def _branch(git: Git) -> str | None:
    branch = repository_state.current_branch(git)
    return branch and printable(branch)


def _name(branch: str | None) -> str:
    return f"the branch {branch}" if branch else "a detached HEAD"

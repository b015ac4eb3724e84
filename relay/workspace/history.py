"""Queries the user's repository. Paths are relative to the folder that `git` runs in."""

import posixpath
from dataclasses import dataclass

from relay.base.files import printable
from relay.workspace.git import Git
from relay.workspace.git_settings import for_diffs


@dataclass(frozen=True)
class Difference:
    paths: frozenset[str]
    """Both sides of a rename are here."""
    renamed_from: frozenset[str]


def commit_of(git: Git, revision: str) -> str | None:
    if not revision.isprintable():
        return None
    verify = ("rev-parse", "--quiet", "--verify", "--end-of-options")
    found = git.text(*verify, f"{revision}^{{commit}}", allow=(0, 1, 128))
    return found if found.isalnum() else None


def branch(git: Git) -> str | None:
    """The branch that is checked out, once it has a commit."""
    name = git.text("branch", "--show-current")
    return name if name and commit_of(git, "HEAD") else None


def is_ancestor(git: Git, earlier: str, later: str) -> bool:
    return git.text("merge-base", earlier, later, allow=(0, 1)) == earlier


def commits_touching(git: Git, path: str, *selection: str) -> list[str]:
    """The commits that change `path`, newest first. `selection` is passed to `git log`."""
    return for_diffs(git).text("log", "--format=%H", *selection, "--", _only(path)).split()


def file_at(git: Git, commit: str, path: str) -> bytes:
    """The content of a file at a commit. Empty if the commit has no such file."""
    return git.run("cat-file", "blob", f"{commit}:./{path}", allow=(0, 128))


def differs(git: Git, path: str, commit: str) -> bool:
    """Whether the file on disk differs from its version in `commit`."""
    return not file_at(git, commit, path) or path in _diff(git, commit).paths


def between(git: Git, base: str, commit: str) -> Difference:
    return _diff(git, base, commit)


def since(git: Git, base: str) -> Difference:
    """The paths changed since `base`: committed, staged, unstaged, or untracked and not ignored."""
    parts = [_diff(git, base, "HEAD"), _diff(git, "--cached"), _diff(git)]
    untracked = git.names("ls-files", "-z", "--others", "--exclude-standard", "--", ":/")
    return Difference(
        frozenset(map(printable, untracked)).union(*(part.paths for part in parts)),
        frozenset().union(*(part.renamed_from for part in parts)),
    )


def _diff(git: Git, *sides: str) -> Difference:
    prefix = git.place.prefix
    fields = iter(for_diffs(git).names("diff", "--name-status", "-z", "-M", *sides, "--"))
    paths, renamed_from = set(), set()
    for status in fields:
        paths.add(first := _from(prefix, next(fields)))
        if status.startswith("R"):
            renamed_from.add(first)
            paths.add(_from(prefix, next(fields)))
    return Difference(frozenset(paths), frozenset(renamed_from))


def _from(prefix: str, path: str) -> str:
    return printable(posixpath.relpath(f"/{path}", f"/{prefix}"))


def _only(path: str) -> str:
    return f":(literal){path}"

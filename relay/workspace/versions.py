"""Stores a commit or the index as a tree that can be compared with a snapshot.

A snapshot has the bytes on disk, which differ from Git's own after line-end conversion or a filter
such as LFS. So a file that Git calls unchanged is taken from the snapshot, and any other is
checked out as Git would. All of it happens on a copy of the index.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from relay.base.errors import Refused
from relay.base.files import printable
from relay.workspace import changes
from relay.workspace.branch import resolve
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import SUBMODULE, Entry, Git, GitFailed, Store, joined, record, repository

Files = Mapping[str, Entry]
OPTIONS = (
    *("-c", "core.splitIndex=false", "-c", "index.sparse=false"),  # or Git would write in .git
    *("-c", "diff.autoRefreshIndex=true", "-c", "submodule.recurse=false"),
)
NAMES = ("--name-only", "-z", "--no-renames", "--no-ext-diff", "--no-textconv")


def fork_point(git: Git, base: str) -> str:
    """The commit at which HEAD left `base`."""
    if ".." in base:
        raise Refused(f"{base!r} is a range. Check out its end, and name only its base.")
    if not resolve(git, "HEAD"):
        raise Refused("The repository has no commit yet. Stage the files, and use --staged.")
    try:
        commit = git.text("rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}")
        return git.text("merge-base", commit, "HEAD")
    except GitFailed:
        raise Refused(
            f"{base!r} is no commit that shares history with HEAD. Name one, such as main; "
            "a shallow clone may need `git fetch --unshallow`."
        ) from None


def read(git: Git, commit: str, path: str) -> bytes | None:
    """A file of a commit, by its path from the repository's top. Links are followed."""
    asked = os.fsencode(f"{commit}:{path}\n")
    answer = git.run("cat-file", "--batch=%(objecttype)", "--follow-symlinks", stdin=asked)
    kind, _, data = answer.partition(b"\n")
    return data.removesuffix(b"\n") if kind == b"blob" else None


def of_commit(store: Store, git: Git, commit: str | None, snapshot: str) -> str:
    """The part of `commit` below `git.cwd`, whose snapshot is given. None is the empty commit."""
    on_disk = store.entries(snapshot)
    return _tree(store, _commit_files(store, git, commit, on_disk) if commit else {})


def of_index(store: Store, git: Git, snapshot: str) -> str:
    """What is staged below `git.cwd`."""
    with _on_index_copy(store, git, _staging_index(git)) as staged:
        if staged.run("ls-files", "--unmerged"):
            raise Refused("The index has unmerged files. Resolve the conflicts, and stage them.")
        return _tree(store, _indexed_files(store, staged, store.entries(snapshot), set()))


def count_outside(store: Store, git: Git, commit: str, *, staged: bool) -> int:
    """How many tracked files have changed since `commit` that are not below `git.cwd`."""
    if not (prefix := git.text("rev-parse", "--show-prefix")):
        return 0
    with _on_index_copy(store, git, _staging_index(git)) as copy:
        changed = copy.names("diff", *NAMES, "--no-relative", *["--cached"] * staged, commit, "--")
    return sum(not path.startswith(prefix) for path in changed)


def absent_submodules(store: Store, git: Git, commit: str, *, staged: bool) -> list[str]:
    """Those that have changed since `commit` and are not checked out, so are in neither tree."""
    against = [*["--cached"] * staged, "--ignore-submodules=dirty", commit, "--"]
    with _on_index_copy(store, git, _staging_index(git)) as copy:
        fields = copy.names("diff", "--raw", "-z", "--no-renames", "--relative", *against)
    return [
        printable(path)
        for head, path in zip(fields[::2], fields[1::2], strict=True)
        if SUBMODULE in head[1:].split()[:2] and not os.path.lexists(git.cwd / path / ".git")
    ]


def _commit_files(store: Store, git: Git, commit: str, on_disk: Files) -> dict[str, Entry]:
    with _on_index_copy(store, git, _own_index(git)) as copy:
        left_out = _outside_sparse_checkout(copy, on_disk)
        copy.run("read-tree", "--reset", "-i", commit)  # keeps what it knows of unchanged files
        return _indexed_files(store, copy, on_disk, left_out)


def _indexed_files(store: Store, git: Git, on_disk: Files, left_out: set[str]) -> dict[str, Entry]:
    left_out = left_out | _outside_sparse_checkout(git, on_disk)
    differing = set(git.names("diff", *NAMES, "--relative", "--ignore-submodules"))
    only_announced = set(git.names("diff", *NAMES, "--relative", "--diff-filter=A"))  # `add -N`
    files, wanted = dict[str, Entry](), list[str]()
    for head, _, path in (line.partition("\t") for line in git.names("ls-files", "-z", "--stage")):
        mode, object_id, _ = head.split()
        if mode == SUBMODULE:
            files |= _submodule_files(store, git.cwd, path, object_id, on_disk)
        elif path in on_disk and path not in differing:
            files[path] = on_disk[path]
        elif path not in left_out and path not in only_announced:
            wanted.append(path)
    return files | _checked_out(store, git, wanted)


def _submodule_files(
    store: Store, root: Path, path: str, commit: str, on_disk: Files
) -> dict[str, Entry]:
    if not os.path.lexists(root / path / ".git") or (root / path).is_symlink():
        return {}
    git, prefix = repository(root / path), f"{path}/"
    if not resolve(git, f"{commit}^{{commit}}"):
        raise Refused(
            f"The submodule {printable(path)} lacks the commit {commit}. Fetch it in that folder."
        )
    inside = {p.removeprefix(prefix): e for p, e in on_disk.items() if p.startswith(prefix)}
    return {prefix + p: e for p, e in _commit_files(store, git, commit, inside).items()}


def _outside_sparse_checkout(git: Git, on_disk: Files) -> set[str]:
    tagged = git.names("ls-files", "-z", "-t")
    return {line[2:] for line in tagged if line.startswith("S ")} - on_disk.keys()


def _checked_out(store: Store, git: Git, paths: list[str]) -> dict[str, Entry]:
    if not paths:
        return {}
    with store.scratch() as scratch:
        git.run("checkout-index", f"--prefix={scratch.cwd}/", "-z", "--stdin", stdin=joined(paths))
        folder = scratch.cwd / git.text("rev-parse", "--show-prefix")
        index = Path(scratch.variables["GIT_INDEX_FILE"])
        return store.entries(record(store.at(folder, index), paths, ()))


@contextmanager
def _on_index_copy(store: Store, git: Git, index: Path) -> Iterator[Git]:
    with store.scratch() as scratch:
        copy = scratch.variables["GIT_INDEX_FILE"]
        with suppress(FileNotFoundError):  # a new repository has none
            shutil.copy2(index, copy)  # with its time, by which Git tells which files to read
        yield replace(git, options=(*git.options, *OPTIONS)).with_variables(GIT_INDEX_FILE=copy)


def _own_index(git: Git) -> Path:
    return git.cwd / git.text("rev-parse", "--git-path", "index")


def _staging_index(git: Git) -> Path:
    """For `git commit -a` or `git commit FILE`, a hook is handed an index of its own."""
    top, handed = Path(git.text("rev-parse", "--show-toplevel")), os.environ.get("GIT_INDEX_FILE")
    return top / handed if handed and Path.cwd().is_relative_to(top) else _own_index(git)


def _tree(store: Store, files: Files) -> str:
    added = [Change(path, NO_ENTRY, entry) for path, entry in files.items()]
    return changes.applied(store, store.git.text("mktree"), added)

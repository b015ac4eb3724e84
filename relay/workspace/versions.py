"""Stores a commit or the index as a tree that can be compared with a snapshot.

A snapshot has the bytes on disk, which differ from Git's own after line-end conversion or a filter
such as LFS. So a file that Git calls unchanged is taken from the snapshot, and any other is
checked out as Git would. All of it happens on a copy of the index.
"""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from relay.base.errors import Refused
from relay.base.files import printable
from relay.workspace import changes
from relay.workspace.branch import resolve
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.conversion import SCRATCH_SETTINGS, submodule_at
from relay.workspace.git import SUBMODULE, Entry, Git, GitFailed, Store, joined, record, repository
from relay.workspace.git_settings import for_diffs, overriding

Files = Mapping[str, Entry]
# The first two keep Git from writing in .git.
SETTINGS = dict.fromkeys(("core.splitIndex", "index.sparse", "submodule.recurse"), "false")
NAMES = ("--name-only", "-z", "--no-renames", "--no-ext-diff", "--no-textconv")


def fork_point(git: Git, base: str) -> str:
    """The commit at which HEAD left `base`."""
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
    with _on_index_copy(store, git, staging_index(git)) as staged:
        if staged.run("ls-files", "--unmerged"):
            raise Refused("The index has unmerged files. Resolve the conflicts, and stage them.")
        return _tree(store, _indexed_files(store, staged, store.entries(snapshot), set()))


def as_on_disk(store: Store, git: Git, commit: str, snapshot: str) -> str | None:
    """The files of `commit` below `git.cwd`, as the snapshot has them.

    None unless `git add` would store each as the commit does. No flag in the index is believed.
    """
    files = _files_on_disk(store, git, commit, store.entries(snapshot))
    return None if files is None else _tree(store, files)


def staging_index(git: Git) -> Path:
    """For `git commit -a` or `git commit FILE`, a hook is handed an index of its own."""
    if handed := os.environ.get("GIT_INDEX_FILE"):
        top = ("rev-parse", "--show-toplevel")
        if (folder := git.text(*top)) == repository(Path.cwd()).text(*top, allow=(0, 128)):
            return Path(folder, handed)
    return _own_index(git)


def diff_arguments(old: str, new: str | None, *, staged: bool) -> list[str]:
    """The arguments of `git diff`. Without `new`, that side is the index or the working tree."""
    return [*["--cached"] * staged, *filter(None, (old, new))]


def count_outside(store: Store, git: Git, sides: Sequence[str]) -> int:
    """How many tracked files have changed that are not below `git.cwd`."""
    if not (prefix := git.place.prefix):
        return 0
    with _on_index_copy(store, git, staging_index(git)) as copy:
        changed = copy.names("diff", *NAMES, "--no-relative", *sides, "--")
    return sum(not path.startswith(prefix) for path in changed)


def absent_submodules(store: Store, git: Git, sides: Sequence[str]) -> list[str]:
    """Those that have changed and are not checked out, so are in neither tree."""
    against = ["--ignore-submodules=dirty", *sides, "--"]
    with _on_index_copy(store, git, staging_index(git)) as copy:
        fields = copy.names("diff", "--raw", "-z", "--no-renames", "--relative", *against)
    return [
        printable(path)
        for head, path in zip(fields[::2], fields[1::2], strict=True)
        if SUBMODULE in head[1:].split()[:2] and not os.path.lexists(git.cwd / path / ".git")
    ]


def _files_on_disk(store: Store, git: Git, commit: str, on_disk: Files) -> dict[str, Entry] | None:
    with _on_index_copy(store, overriding(git, SCRATCH_SETTINGS), None) as fresh:
        fresh.run("read-tree", commit)
        if fresh.run("diff", *NAMES, "--relative", "--ignore-submodules"):
            return None
        staged = [line.partition("\t") for line in fresh.names("ls-files", "-z", "--stage")]
    files = dict[str, Entry]()
    for head, _, path in staged:
        mode, object_id, _ = head.split()
        found = {path: on_disk[path]} if path in on_disk else None
        if mode == SUBMODULE and (inner := submodule_at(git.cwd, path, object_id)):
            inside = _files_on_disk(store, inner, object_id, _below(path, on_disk))
            found = inside and {f"{path}/{name}": entry for name, entry in inside.items()}
        if found is None:
            return None
        files |= found
    return files


def _below(folder: str, files: Files) -> dict[str, Entry]:
    prefix = f"{folder}/"
    return {path.removeprefix(prefix): e for path, e in files.items() if path.startswith(prefix)}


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
    if (git := submodule_at(root, path, commit)) is None:
        return {}
    inside = _commit_files(store, git, commit, _below(path, on_disk))
    return {f"{path}/{name}": entry for name, entry in inside.items()}


def _outside_sparse_checkout(git: Git, on_disk: Files) -> set[str]:
    tagged = git.names("ls-files", "-z", "-t")
    return {line[2:] for line in tagged if line.startswith("S ")} - on_disk.keys()


def _checked_out(store: Store, git: Git, paths: list[str]) -> dict[str, Entry]:
    if not paths:
        return {}
    with store.scratch() as scratch:
        git.run("checkout-index", f"--prefix={scratch.cwd}/", "-z", "--stdin", stdin=joined(paths))
        folder = scratch.cwd / git.place.prefix
        index = Path(scratch.variables["GIT_INDEX_FILE"])
        return store.entries(record(store.at(folder, index), paths, ()))


@contextmanager
def _on_index_copy(store: Store, git: Git, index: Path | None) -> Iterator[Git]:
    with store.scratch() as scratch:
        copy = scratch.variables["GIT_INDEX_FILE"]
        if index and index.exists():  # a new repository has none
            shutil.copy2(index, copy)  # with its time, by which Git tells which files to read
        yield overriding(for_diffs(git), SETTINGS).with_variables(GIT_INDEX_FILE=copy)


def _own_index(git: Git) -> Path:
    return git.cwd / git.text("rev-parse", "--git-path", "index")


def _tree(store: Store, files: Files) -> str:
    added = [Change(path, NO_ENTRY, entry) for path, entry in files.items()]
    return changes.applied(store, store.git.text("mktree"), added)

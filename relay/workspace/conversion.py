"""Converts between a commit's tree and the bytes on disk, as the user's own Git would.

The two differ by line ends, `ident`, `working-tree-encoding`, filters such as LFS, and submodules.
Git does the converting, in a scratch working tree with a scratch index.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from relay.base import limits
from relay.base.errors import Conflict, LimitExceeded, Refused, Unavailable
from relay.base.files import printable
from relay.contracts.values import listing
from relay.workspace import changes
from relay.workspace.branch import copy_objects, resolve
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import (
    EXECUTABLE,
    FILE,
    SUBMODULE,
    Git,
    GitFailed,
    Store,
    joined,
    record,
    repository,
)
from relay.workspace.git_settings import is_on, overriding

SubmoduleTree = Callable[[str, str], str | None]
"""Given a submodule's path and commit, stores its files and returns their tree. None skips it."""

LFS = "lfs"
LFS_CONFIG_FILE = ".lfsconfig"
LFS_PROCESS = "git-lfs filter-process"
# These describe the user's own working tree and index, and not the scratch ones.
SCRATCH_SETTINGS = {
    **dict.fromkeys(("core.fileMode", "core.symlinks"), "true"),
    **dict.fromkeys(("core.bare", "core.ignoreCase", "core.ignoreStat"), "false"),
    **dict.fromkeys(("core.sparseCheckout", "core.splitIndex", "index.sparse"), "false"),
    "submodule.recurse": "false",
    "lfs.skipDownloadErrors": "false",
}
# A filter's command may name a script or a module by a relative path. It must find the user's
# own, and never one that an agent has written.
IN_OWN_FOLDER = 'cd "$RELAY_FILTER_FOLDER" || exit; unset GIT_WORK_TREE GIT_INDEX_FILE; '


def of_commit(store: Store, git: Git, commit: str) -> str:
    """Store what a checkout of a local commit holds, with the submodules that the user has."""

    def submodule(path: str, pinned: str) -> str | None:
        inner = submodule_at(git.cwd, path, pinned)
        return of_commit(store, inner, pinned) if inner else None

    if not store.has(tree := git.text("rev-parse", f"{commit}^{{tree}}")):
        copy_objects(git, store.git, tree)
        store.mark_whole(tree)
    return checked_out(store, git, tree, submodule)


def submodule_at(root: Path, path: str, commit: str) -> Git | None:
    """The repository of a submodule, which must have `commit`. None if it is not checked out."""
    if not os.path.lexists(root / path / ".git") or (root / path).is_symlink():
        return None
    if not resolve(git := repository(root / path), f"{commit}^{{commit}}"):
        raise Refused(
            f"The submodule {printable(path)} lacks the commit {commit}. Fetch it in that folder."
        )
    return git


def checked_out(
    store: Store, git: Git, tree: str, submodule: SubmoduleTree, lfs_config: bytes | None = None
) -> str:
    """Store what a checkout of `tree` holds. Both `git` and the store must have that tree.

    `lfs_config` takes the place of the tree's own .lfsconfig, which says where objects come from.
    """
    entries, edits = store.entries(tree), list[Change]()
    with _in_scratch(store, git, tree) as scratch, store.scratch() as target:
        files = [path for path, entry in entries.items() if entry.mode in (FILE, EXECUTABLE)]
        attributes = _attributes(scratch, files)
        if paths := _converted_by_checkout(git, files, attributes):
            if lfs_config is not None:
                (scratch.cwd / LFS_CONFIG_FILE).write_bytes(lfs_config)
            _with_filters(scratch, git.cwd, "smudge", _filters(attributes)).run(
                "checkout-index", f"--prefix={target.cwd}/", "-z", "--stdin", stdin=joined(paths)
            )
            _check_sizes(target.cwd, paths)
            written = store.entries(record(target, paths, ()))
            edits += [Change(path, entries[path], new) for path, new in written.items()]
    for path, entry in entries.items():
        if entry.mode == SUBMODULE and (inner := submodule(path, entry.blob)):
            inside = store.entries(inner).items()
            edits += [Change(f"{path}/{name}", NO_ENTRY, new) for name, new in inside]
    return changes.applied(store, tree, edits) if edits else tree


def added(store: Store, git: Git, commit: str, base: str, tree: str) -> str:
    """Write to `git` the tree that `git add` makes of the change from `base` to `tree`.

    `base` is the checkout of `commit`. Files that the change leaves alone stay as they are there.
    """
    changed = changes.between(store, base, tree)
    with _in_scratch(store, git, commit) as scratch:
        removed = _removed_submodules(scratch, store.entries(tree), changed)
        gone = [*removed, *(change.path for change in changed if change.new == NO_ENTRY)]
        paths = [change.path for change in changed if change.new != NO_ENTRY]
        with store.scratch() as source:
            source.run("read-tree", tree)
            source.run(
                "checkout-index", f"--prefix={scratch.cwd}/", "-z", "--stdin", stdin=joined(paths)
            )
        record(scratch, [], gone)  # first, as a deleted .gitattributes no longer counts
        files = [change.path for change in changed if change.new.mode in (FILE, EXECUTABLE)]
        filters = _filters(_attributes(scratch, files))
        try:
            return record(_with_filters(scratch, git.cwd, "clean", filters), paths, ())
        except Unavailable as error:
            raise Unavailable(f"Nothing was committed. {error}") from None


def uses_lfs(store: Store, git: Git, commit: str) -> bool:
    with _in_scratch(store, git, commit) as scratch:
        return LFS in _filters(_attributes(scratch, scratch.names("ls-files", "-z")))


@contextmanager
def _in_scratch(store: Store, git: Git, tree: str) -> Iterator[Git]:
    """The repository, with an empty working tree and with `tree` in its index."""
    folders = git.variables.get("PATH", os.defpath).split(os.pathsep)
    with store.scratch() as empty:
        scratch = replace(overriding(git, SCRATCH_SETTINGS), cwd=empty.cwd).with_variables(
            GIT_DIR=str(git.place.git_folder),
            GIT_WORK_TREE=str(empty.cwd),
            GIT_INDEX_FILE=empty.variables["GIT_INDEX_FILE"],
            PATH=os.pathsep.join(filter(os.path.isabs, folders)),
        )
        scratch.run("read-tree", tree)
        yield scratch


def _attributes(git: Git, paths: list[str]) -> dict[str, dict[str, str]]:
    """The attributes of each path that has any."""
    fields = git.names("check-attr", "--all", "-z", "--stdin", stdin=joined(paths))
    found = defaultdict[str, dict[str, str]](dict)
    for path, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        if value != "unset":
            found[path][name] = value
    return found


def _converted_by_checkout(
    git: Git, files: list[str], attributes: Mapping[str, Mapping[str, str]]
) -> list[str]:
    if (
        is_on(git, "core.autocrlf")
        or git.text("config", "--default=", "core.eol").lower() == "crlf"
    ):
        return files
    return [
        path
        for path, found in attributes.items()
        if found.get("eol") == "crlf" or found.keys() & {"filter", "ident", "working-tree-encoding"}
    ]


def _filters(attributes: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """Each filter that the attributes name, with one of its files."""
    named = {found.get("filter", "set"): path for path, found in attributes.items()}
    return {name: path for name, path in named.items() if name != "set"}


def _with_filters(git: Git, folder: Path, direction: str, filters: Mapping[str, str]) -> Git:
    """Make each filter run in `folder`, and its failure an error.

    By default Git would pass the file on unfiltered, and so commit a secret in plain text.
    """
    settings = dict[str, str]()
    for name, path in filters.items():
        commands = _commands(git, name, path)
        if not commands and direction == "clean":
            raise Unavailable(
                f"{printable(path)} needs the filter `{printable(name)}`, which is not set up in "
                f"{printable(str(folder))}. Set it up; with `cat` as its `clean` command, Git "
                "stores such files as they are."
            )
        # git-lfs reads no more of a file than the one of that name in its own folder has.
        start = "" if name == LFS else IN_OWN_FOLDER
        for kind in commands.keys() & {direction, "process"}:
            settings[f"filter.{name}.{kind}"] = start + commands[kind]
            settings[f"filter.{name}.required"] = "true"
    return overriding(git, settings).with_variables(RELAY_FILTER_FOLDER=str(folder))


def _commands(git: Git, name: str, path: str) -> dict[str, str]:
    """A filter's commands by their kind. LFS needs no `git lfs install`."""
    if name == LFS:
        try:
            git.run("lfs", "version")
        except GitFailed:
            raise Unavailable(f"{printable(path)} is in Git LFS. Install git-lfs.") from None
        return {"process": LFS_PROCESS}
    listed = git.names("config", "-z", "--get-regexp", r"^filter\.", allow=(0, 1))
    pattern = re.compile(rf"filter\.{re.escape(name)}\.(clean|smudge|process)\n(.*)", re.DOTALL)
    last = {found[1]: found[2] for entry in listed if (found := pattern.fullmatch(entry))}
    return {kind: command for kind, command in last.items() if command}


def _removed_submodules(git: Git, kept: Iterable[str], changed: list[Change]) -> list[str]:
    """The submodules whose files are all gone. Raises Conflict if another one was changed."""
    staged = (line.partition("\t") for line in git.names("ls-files", "-z", "--stage"))
    removed = []
    for path in (path for head, _, path in staged if head.startswith(SUBMODULE)):
        inside = [printable(c.path) for c in changed if c.path.startswith(f"{path}/")]
        if inside and any(name.startswith(f"{path}/") for name in kept):
            raise Conflict(
                f"The change edits the submodule {printable(path)} ({listing(inside, 10)}), which "
                "a commit of this repository cannot hold. Nothing was committed. `relay apply` "
                "writes the change to a working tree."
            )
        removed += [path] if inside else []
    return removed


def _check_sizes(folder: Path, paths: list[str]) -> None:
    sizes = {path: (folder / path).stat().st_size for path in paths}
    largest = max(sizes, key=sizes.__getitem__)
    if sizes[largest] > limits.FILE:
        problem = f"{printable(largest)} is over the limit of {limits.spell(limits.FILE)} a file"
    elif sum(sizes.values()) > limits.SNAPSHOT:
        problem = f"the workspace is over the limit of {limits.spell(limits.SNAPSHOT)}"
    else:
        return
    raise LimitExceeded(
        f"Once checked out, {problem}. Git's `lfs.fetchexclude` leaves LFS files as pointers."
    )

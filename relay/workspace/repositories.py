"""Describes a user's repository for its copies: HEAD, and how the files differ from it."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from relay.workspace import ignore_rules
from relay.workspace.git import SUBMODULE, Entry, Git, GitFailed, Store, folders_of, joined
from relay.workspace.history_packs import History

# The only settings that reach a copy. Without them, its Git would see changes that are none.
SETTINGS = r"^core\.(autocrlf|eol|filemode|symlinks|ignorecase)$"
PARTIAL = r"^(remote\..*\.promisor|extensions\.partialclone)$"


@dataclass(frozen=True)
class Status:
    """How a snapshot differs from HEAD. Paths are from the workspace."""

    uncommitted: list[str] = field(default_factory=list)
    staged: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    """The files and folders that a sparse checkout leaves out."""
    submodules: list[str] = field(default_factory=list)
    filtered: dict[str, str] = field(default_factory=dict)
    """The blob on disk of each unchanged file that a filter such as LFS has converted."""


@dataclass(frozen=True)
class Repository:
    folder: str
    """Its path in the workspace with a slash, or "" for the one that holds the workspace."""
    prefix: str
    """The workspace's path below its top, with a slash."""
    object_format: str
    branch: str | None
    is_partial: bool
    settings: dict[str, str]
    attributes: str
    personal_attributes: str
    status: Status
    history: History | None
    """None before the first commit."""

    @classmethod
    def parse(cls, document: dict[str, Any]) -> "Repository":
        history = History.parse(document["history"]) if document["history"] else None
        return cls(**{**document, "status": Status(**document["status"]), "history": history})

    def inner(self, path: str) -> str:
        """A path of the workspace, as this repository names it."""
        return self.prefix + path.removeprefix(self.folder)


def describe(git: Git, folder: str) -> Repository:
    """All but the status and the history."""
    place, listed = git.place, git.settings(f"{SETTINGS}|{PARTIAL}")
    found = {name: value or "true" for name, value in listed}
    personal = git.cwd / ignore_rules.personal_file(git, "core.attributesFile", "attributes")
    return Repository(
        folder=folder,
        prefix=place.prefix,
        object_format=place.object_format,
        branch=git.text("symbolic-ref", "--quiet", "HEAD", allow=(0, 1)) or None,
        is_partial=any(re.match(PARTIAL, name) for name in found),
        settings={n: v.lower() for n, v in found.items() if re.match(SETTINGS, n) and v.isalnum()},
        attributes=_text(place.common_folder / "info/attributes"),
        personal_attributes=_text(personal),
        status=Status(),
        history=None,
    )


def status_of_folder(
    git: Git, repository: Repository, head: str | None, files: Mapping[str, str]
) -> Status:
    """Compare the listing of the snapshot's `files` in this repository with HEAD."""
    folder = repository.folder
    committed = {folder + path: entry for path, entry in git.listing(head).items()} if head else {}
    submodules = [
        p for p, entry in committed.items() if entry.startswith(SUBMODULE) and p not in files
    ]
    flags = {folder + line[2:]: line[0] for line in git.names("ls-files", "-z", "-v")}
    missing = (committed.keys() | flags.keys()) - files.keys()
    missing = {path for path in missing if not _is_submodule(git, folder, path, submodules)}
    absent = {path for path in missing if flags.get(path, "").upper() == "S"}
    differing = {path for path, entry in files.items() if committed.get(path) != entry}
    reported = _reported(git, repository, differing)
    # Git reports no change in a file that it was told to skip, or to take as unchanged.
    converted = {p for p in differing - reported.keys() if flags.get(p) == "H" and p in committed}
    return Status(
        uncommitted=sorted((differing - converted) | (missing - absent)),
        staged=sorted(path for path, state in reported.items() if state != " "),
        deleted=sorted((missing - absent) & flags.keys()),
        absent=_outermost(absent, [*files, *(missing - absent), folder]) if absent else [],
        submodules=[path for path in submodules if path not in missing],
        filtered=_filtered(git, folder, {path: files[path] for path in converted}),
    )


def status_of_commit(store: Store, git: Git, commit: str, files: Mapping[str, str]) -> Status:
    """For `files` that were checked out from `commit`, so that only conversions set them apart."""
    committed = git.listing(commit)
    status = Status(submodules=[p for p, entry in committed.items() if entry.startswith(SUBMODULE)])
    converted = {p: entry for p, entry in files.items() if committed.get(p, entry) != entry}
    if not converted:
        return status
    with store.scratch() as scratch:
        git = git.with_options("core.splitIndex=false", "core.sparseCheckout=false")
        git = git.with_variables(GIT_INDEX_FILE=scratch.variables["GIT_INDEX_FILE"])
        git.run("read-tree", commit)
        return replace(status, filtered=_filtered(git, "", converted, "--cached"))


def _is_submodule(git: Git, folder: str, path: str, submodules: Collection[str]) -> bool:
    place = git.cwd / path.removeprefix(folder)
    return os.path.isdir(place) if path in submodules else os.path.lexists(place / ".git")


def _reported(git: Git, repository: Repository, differing: Collection[str]) -> dict[str, str]:
    """The files that `git status` lists, each with the letter for its state in the index."""
    options = ("--porcelain", "-z", "--untracked-files=no", "--no-renames")
    try:
        listed = git.names("status", *options, "--ignore-submodules=dirty", "--", ".")
    except GitFailed:  # a required filter does not run, so only the bytes can be compared
        return dict.fromkeys(differing, " ")
    return {
        repository.folder + line[3:].removeprefix(repository.prefix): line[0] for line in listed
    }


def _outermost(absent: Collection[str], others: Collection[str]) -> list[str]:
    """Name a folder in place of its files where it holds none of the `others`."""
    found, occupied = set(), folders_of(others)
    for path in absent:
        while (parent := path.rpartition("/")[0]) not in occupied:
            path = parent
        found.add(path)
    return sorted(found)


def _filtered(git: Git, folder: str, converted: Mapping[str, str], *options: str) -> dict[str, str]:
    if not converted:
        return {}
    asked = joined(path.removeprefix(folder) for path in sorted(converted))
    fields = git.names("check-attr", *options, "-z", "--stdin", "filter", stdin=asked)
    return {
        folder + path: Entry.parse(converted[folder + path]).blob
        for path, name in zip(fields[::3], fields[2::3], strict=True)
        if name not in ("unspecified", "unset")
    }


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes()) if file.is_file() else ""

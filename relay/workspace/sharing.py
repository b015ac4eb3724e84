"""Finds what `share` in relay.toml lends from a working tree."""

import os
from collections.abc import Collection, Iterator, Sequence
from fnmatch import filter as matching
from pathlib import Path

from relay.base import limits
from relay.base.errors import LimitExceeded
from relay.base.files import printable
from relay.contracts.config import Config
from relay.contracts.scopes import matches
from relay.workspace import names
from relay.workspace.git import folders_of


def ignore_rules(share: Sequence[str]) -> list[str]:
    return [*share, *names.TOOL_CACHES]


def is_shared(path: str, share: Sequence[str]) -> bool:
    """Whether `share` names this path, or a folder that holds it.

    As in .gitignore, an entry without a slash counts at any depth, and `**` may be no folder.
    """
    return any(matches(f"{e if '/' in e else f'**/{e}'}/**", path, loosely=True) for e in share)


def unmatched(share: Sequence[str], lent: Collection[str]) -> list[str]:
    """The entries that lend nothing. The default ones are not expected in every project."""
    return [
        entry
        for entry in share
        if entry not in Config().share
        and not any(is_shared(path, [entry]) or entry.startswith(f"{path}/") for path in lent)
    ]


def find(
    root: Path, files: list[str], share: Sequence[str], skip: Sequence[Path] = ()
) -> list[str]:
    """The files and folders that `share` names and that the snapshot's `files` lack.

    Only an entry with a slash reaches into a folder of which the snapshot holds nothing.
    """
    folders = folders_of(files)
    taken, found = folders.union(files), set[str]()
    for entry in share:
        for start in [""] if "/" in entry else folders:
            for path in _expand(root, start, entry.split("/")):
                # A credential is lent only to who asks for it by name.
                if path not in taken and not ("*" in entry and names.is_credential(path)):
                    found.add(path)
    lent = [p for p in sorted(found) if _can_lend(root, p, skip) and not _is_inside(p, found)]
    if len(lent) > limits.SHARED_COUNT:
        raise LimitExceeded(
            f"`share` matches over {limits.SHARED_COUNT:,} files and folders. "
            "Name the folders that hold them."
        )
    return lent


def _expand(root: Path, folder: str, segments: Sequence[str]) -> Iterator[str]:
    """The paths below `folder` that match. It enters no link, which an agent may have written."""
    first, *rest = segments
    if first == "**" and rest:
        yield from _expand(root, folder, rest)
        rest = list(segments)
    for name in matching(_names_in(f"{root}/{folder}"), first) if "*" in first else [first]:
        path = os.path.join(folder, name)
        if name == ".git" or not os.path.lexists(full := f"{root}/{path}"):
            continue
        if not rest:
            yield path
        elif os.path.isdir(full) and not os.path.islink(full):
            yield from _expand(root, path, rest)


def _names_in(folder: str) -> list[str]:
    return os.listdir(folder) if os.access(folder, os.R_OK) else []


def _can_lend(root: Path, path: str, skip: Sequence[Path]) -> bool:
    place = root / path
    skipped = any(place.is_relative_to(folder) and folder.is_relative_to(root) for folder in skip)
    return (place.is_dir() or place.is_file()) and printable(path) == path and not skipped


def _is_inside(path: str, folders: Collection[str]) -> bool:
    return any(str(parent) in folders for parent in Path(path).parents)

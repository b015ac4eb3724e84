"""Finds the folders of a working tree that a snapshot has no file of, but a copy should have."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

from relay.base import limits
from relay.workspace import ignore_rules
from relay.workspace.git import Store, joined
from relay.workspace.snapshot import Survey

ANY_FILE = "any file"


def find(store: Store, found: Survey) -> tuple[list[str], list[str]]:
    """Return those that hold nothing, or only files that are ignored one by one; and the others.

    The others are ignored whole. A copy lacks them, as an empty `build/` could pass for a full one.
    """
    occupied, empty, full = found.folders, list[str](), set[str]()
    level = [path for path in _subfolders(found, occupied) if path not in occupied]
    while level and len(empty) < limits.EMPTY_FOLDER_COUNT:
        own = ignore_rules.matching(store, found.ignore_rules, [f"{p}/{ANY_FILE}" for p in level])
        level = [path for path in level if f"{path}/{ANY_FILE}" not in own]
        full.update(path for path in _ignored(store, found, level) if _holds_a_file(found, path))
        level = [path for path in level if path not in full]
        empty += level
        level = list(_subfolders(found, level))
    return sorted(empty[: limits.EMPTY_FOLDER_COUNT]), sorted(full)


def _subfolders(found: Survey, folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        with suppress(OSError), os.scandir(f"{found.root}/{folder}") as entries:
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
            paths = (os.path.join(folder, name) for name in names if name.lower() != ".git")
            yield from (path for path in paths if path not in found.skipped)


def _ignored(store: Store, found: Survey, folders: list[str]) -> set[str]:
    """The folders in which Git would ignore any new file."""
    ignored, repositories = set[str](), found.repositories
    for top, inside in groupby(
        sorted(folders), lambda f: ignore_rules.owner(repositories, f"{f}/")
    ):
        asked = {"./" + f"{folder}/{ANY_FILE}".removeprefix(top): folder for folder in inside}
        with store.scratch(found.root) as scratch:
            git = repositories.get(top) or scratch
            command = ("check-ignore", "--no-index", "-z", "--stdin")
            ignored.update(
                map(asked.__getitem__, git.names(*command, stdin=joined(asked), allow=(0, 1)))
            )
    return ignored


def _holds_a_file(found: Survey, folder: str) -> bool:
    return any(files for _, _, files in os.walk(found.root / folder))

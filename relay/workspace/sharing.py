"""Finds what `share` in relay.toml lends from a working tree."""

import os
from collections.abc import Sequence
from pathlib import Path

from relay.base.files import printable
from relay.contracts.scopes import matches
from relay.workspace import names


def ignore_rules(share: Sequence[str]) -> list[str]:
    return [*share, *names.TOOL_CACHES]


def is_shared(path: str, share: Sequence[str]) -> bool:
    """Whether `share` names this path.

    As in .gitignore, an entry without a slash counts at any depth.
    """
    return any(matches(e, path if "/" in e else path.rpartition("/")[2]) for e in share)


def find(root: Path, files: list[str], share: Sequence[str]) -> list[str]:
    """Folders that `share` names, beside or below anything that the snapshot holds."""
    folders = {""}
    for path in files:
        while (path := path.rpartition("/")[0]) not in folders:
            folders.add(path)
    found: set[str] = set()
    for entry in share:
        for folder in [""] if "/" in entry else folders:
            if "*" in entry:
                found.update(str(p.relative_to(root)) for p in (root / folder).glob(entry))
            else:
                found.add(os.path.join(folder, entry))
    taken = folders.union(files)
    return sorted(p for p in found - taken if os.path.isdir(f"{root}/{p}") and printable(p) == p)

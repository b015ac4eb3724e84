"""Finds a project's files for its agent: instructions, skills and settings."""

import glob
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class ProjectFiles:
    """Such files are often ignored by Git, and then only the working tree has them.

    A repository can hold a link to anywhere, so none is followed out of the copy.
    """

    copy: Path
    working_tree: Path | None = None
    """None on a runner that does not have it."""
    hidden: Collection[str] = ()
    """The hidden tests."""
    depth: int = 0
    """How far the workspace lies below the top of its repository."""

    def find(self, name: str) -> Path | None:
        return self.in_copy(name) or self.outside_copy(name)

    def in_copy(self, name: str) -> Path | None:
        found = Path(os.path.realpath(self.copy / name))
        return (
            found if found.is_relative_to(self.copy.resolve()) and os.path.exists(found) else None
        )

    def outside_copy(self, name: str) -> Path | None:
        """What the working tree has and the copy lacks. `name` may begin with `../`."""
        if self.working_tree is None or any(
            PurePosixPath(path).is_relative_to(name) for path in self.hidden
        ):
            return None
        found = Path(os.path.normpath(self.working_tree / name))
        plain = os.path.realpath(found) == str(found) and os.path.exists(found)
        return found if plain and not self.in_copy(name) else None

    def entries_in_copy(self, folder: str) -> list[str]:
        entries = glob.glob("*", root_dir=self.copy / folder)
        return sorted(entry for entry in entries if self.in_copy(f"{folder}/{entry}"))

    def entries_outside_copy(self, folder: str) -> dict[str, Path]:
        """By name, what the copy lacks of this folder, here and up to the repository's top.

        Of two entries with one name, the nearer counts.
        """
        found: dict[str, Path] = {}
        for level in range(self.depth, -1, -1) if self.working_tree else ():
            name = "../" * level + folder
            for entry in glob.glob("*", root_dir=f"{self.working_tree}/{name}"):
                if path := self.outside_copy(f"{name}/{entry}"):
                    found[entry] = path
        return {
            entry: found[entry] for entry in sorted(found) if not self.in_copy(f"{folder}/{entry}")
        }

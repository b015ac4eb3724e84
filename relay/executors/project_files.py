"""Finds a project's files for its agent: instructions, skills and settings."""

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

"""The project that a command works on, and the contracts in it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from relay.base import documents, limits
from relay.base.documents import Model
from relay.base.errors import InvalidInput, Refused
from relay.base.files import create
from relay.cli import terminal
from relay.workspace.git import Git
from relay.workspace.snapshot import repository_at


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def at(cls, target: str) -> "Project":
        root = Path(os.path.abspath(target))
        if root.is_symlink():
            raise Refused(f"{root} is a symbolic link. Name the folder that it leads to.")
        if not root.is_dir():
            raise Refused(f"{root} is not a directory. Name the project's folder.")
        return cls(root)

    @cached_property
    def git(self) -> Git | None:
        return repository_at(self.root)

    def file(self, path: str) -> Path:
        """The absolute path of `path`. Refuses symbolic links, which could lead outside."""
        for step in (Path(path), *Path(path).parents[:-1]):
            if (self.root / step).is_symlink():
                raise Refused(f"{self.root / step} is a symbolic link. Remove the link.")
        return self.root / path

    def has(self, path: str) -> bool:
        return self.file(path).exists()

    def create(self, path: str, data: bytes) -> None:
        """Write a new file and its folders. Raises FileExistsError if the name is taken."""
        file = self.file(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        create(file, data)


def read(file: Path) -> Any:
    return read_with_bytes(file)[0]


def read_with_bytes(file: Path) -> tuple[Any, bytes]:
    """The JSON in a file, and its bytes. A repeated key is only a warning, as 1.9 accepts it."""
    if not file.is_file():
        raise Refused(f"There is no file {file}.")
    try:
        data = documents.read(file, limits.HANDOFF_FILE)
        return documents.parse_json(data, str(file), warn), data
    except InvalidInput as error:  # an INVALID line shows only the problem
        raise InvalidInput(str(file), [f"the file {error.problems[0]}"]) from None


def load(model: type[Model], file: Path) -> Model:
    return documents.validate(model, read(file), str(file))


def warn(message: str) -> None:
    terminal.say(f"WARNING: {message}", err=True)

"""Carries the user's own setup of an agent into its sandbox: settings, instructions and skills.

Each agent lists what it takes. Files are copied rather than mounted, so that keys can be left out.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from relay.base import documents, limits
from relay.base.errors import InvalidInput, LimitExceeded
from relay.base.files import printable
from relay.executors.base import Assignment
from relay.executors.project_files import ProjectFiles
from relay.sandbox import toolchains
from relay.sandbox.spec import SandboxSpec
from relay.store.redaction import Redactor, holds_key
from relay.workspace import names

# Installed packages and history, Codex's own skills, and what would make a skill a plugin.
SKIPPED = {".git", "node_modules", ".venv", "__pycache__", ".system", ".claude-plugin"}
MACHINES_OWN = (*toolchains.SYSTEM, *toolchains.NEVER)
TOO_MUCH = (
    f"your instructions and skills pass {limits.spell(limits.AGENT_FILES)} "
    f"or {limits.AGENT_FILE_COUNT:,} files"
)


@dataclass(frozen=True)
class UserSetup:
    """Where the runner's user keeps an agent's setup, and the variables that belong to it."""

    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)


def pick(settings: object, keys: Collection[str]) -> dict[str, Any]:
    """These keys of a table. Anything but a table has none."""
    return {k: v for k, v in settings.items() if k in keys} if isinstance(settings, dict) else {}


def read_settings(file: Path, parse: Callable[[bytes, str], Any]) -> dict[str, Any]:
    """The settings in a file, if there is one. Raises InvalidInput."""
    data = documents.read(file) if os.path.isfile(file) else b""
    found = parse(data, str(file)) if data.strip() else {}
    if not isinstance(found, dict):
        raise InvalidInput(str(file), ["must be an object of keys and values"])
    return dict(json.loads(json.dumps(found, default=str)))  # TOML also has dates


class Carrier:
    """Reads settings and copies files for one turn. What it cannot carry becomes a warning."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.view = assignment.sandbox.view(assignment.sandbox_spec)
        self.project = assignment.project or ProjectFiles(assignment.sandbox_spec.copy)
        self.warnings: list[str] = []
        self._mounts: dict[Path, Path] = {}
        self._withheld: set[str] = set()
        self._bytes_left, self._files_left = limits.AGENT_FILES, limits.AGENT_FILE_COUNT
        if working_tree := self.project.working_tree:
            self._withheld.update(str(working_tree / path) for path in self.project.hidden)

    @property
    def sandbox_spec(self) -> SandboxSpec:
        """The assignment's sandbox, with the files that were carried."""
        given = self.assignment.sandbox_spec
        return replace(given, read_only_mounts={**given.read_only_mounts, **self._mounts})

    def warn(self, text: str) -> None:
        self.warnings.append(printable(text))
        self.assignment.note("warning", printable(text))

    def withhold(self, file: Path) -> None:
        """Never copy this file, whatever link or import names it."""
        self._withheld.add(os.path.realpath(file))

    def settings(self, file: Path | None, parse: Callable[[bytes, str], Any]) -> dict[str, Any]:
        """Read a file of settings, if there is one. It may hold keys, so it is never copied."""
        if file is None:
            return {}
        self.withhold(file)
        try:
            return read_settings(file, parse)
        except InvalidInput as error:
            self.warn(f"The agent runs without the settings in {file}: it {error.problems[0]}.")
            return {}

    def copy_each(self, folder: Path, place: Path) -> list[Path]:
        """Copy a folder entry by entry, so that one huge skill does not cost the others."""
        try:
            entries = sorted(set(os.listdir(folder)) - SKIPPED) if os.path.isdir(folder) else []
        except OSError as error:
            self.warn(f"The agent runs without {folder}: {error.strerror}.")
            return []
        return [file for name in entries for file in self.copy(folder / name, place / name)]

    def copy_from_project(self, folder: str, place: Path) -> None:
        """Copy what the copy lacks of a project's folder. A repository's links are not followed."""
        for name, source in self.project.entries_outside_copy(folder).items():
            self.copy(source, place / name, follow_links=False)

    def copy(self, source: Path, place: Path, *, follow_links: bool = True) -> list[Path]:
        """Make a file or a folder appear at `place` in the sandbox. Returns the files it took."""
        try:
            files = self._within_limits(self._files(source, follow_links))
            for file in files:
                self._write(file, place / file.relative_to(source))
        except (OSError, LimitExceeded) as error:
            self.warn(f"The agent runs without {source}: {error}.")
            return []
        return files

    def write(self, place: Path, text: str) -> None:
        if target := self._on_host(place):
            target.write_text(text, "utf-8")

    def link(self, place: Path, to: Path) -> None:
        """Make a symbolic link. Both paths are as the sandbox sees them."""
        if target := self._on_host(place):
            target.symlink_to(to)

    def _files(self, path: Path, follow_links: bool, above: tuple[str, ...] = ()) -> Iterator[Path]:
        real = os.path.realpath(path)
        if real in above or (path.is_symlink() and not follow_links):
            return
        if path.is_dir():
            for name in sorted(set(os.listdir(path)) - SKIPPED):
                yield from self._files(path / name, follow_links, (*above, real))
        elif real in self._withheld or any(map(names.is_credential, (path.name, real))):
            self.warn(f"The agent runs without {path}, which may hold a secret.")
        elif path.is_file():
            yield path

    def _within_limits(self, files: Iterator[Path]) -> list[Path]:
        taken, size = [], 0
        for file in files:
            taken.append(file)
            size += file.stat().st_size
            if size > self._bytes_left or len(taken) > self._files_left:
                raise LimitExceeded(TOO_MUCH)
        self._bytes_left -= size
        self._files_left -= len(taken)
        return taken

    def _write(self, file: Path, place: Path) -> None:
        if (target := self._on_host(place)) is None:
            return
        data = file.read_bytes()
        if b"\0" not in data and holds_key(text := data.decode(errors="replace")):
            data = Redactor().text(text).encode()
            self.warn(f"The agent gets {file} with what looks like a key taken out.")
        target.write_bytes(data)
        target.chmod(0o700 if file.stat().st_mode & 0o100 else 0o600)

    def _on_host(self, place: Path) -> Path | None:
        """Where to write what the sandbox shows at `place`. None if something else is there."""
        given, view = self.assignment.sandbox_spec, self.view
        place = Path(os.path.normpath(place))
        confined = self.assignment.sandbox.confines
        if any(map(place.is_relative_to, (view.workdir, *(given.readable if confined else ())))):
            return None
        if place.is_relative_to(view.state):
            target = given.folder("state") / place.relative_to(view.state)
        elif place.is_relative_to(view.home):
            target = given.folder("home") / place.relative_to(view.home)
        elif confined and not any(map(place.is_relative_to, MACHINES_OWN)):
            target = self._mounts[place] = given.folder("carried") / place.relative_to("/")
        else:
            return None
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

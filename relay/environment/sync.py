"""Finds the commands that bring installed dependencies in line with changed manifests."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain, product
from pathlib import PurePosixPath

from relay.contracts.values import listing
from relay.workspace import names

PYTHON = "pyproject.toml"
NODE = "package.json"
DEEPEST = 10


@dataclass(frozen=True)
class Manager:
    marker: str
    """The file that marks the folder where it runs."""
    manifests: tuple[str, ...]
    command: str
    """`{pip}` stands for the virtualenv's installer."""
    installs_into: str | None = None


WITH_LOCK_FILE = (
    # Without --inexact, uv would remove the extras that the user chose to install.
    Manager("uv.lock", (PYTHON,), "uv sync --inexact", ".venv"),
    Manager("poetry.lock", (PYTHON,), "poetry install", ".venv"),
    Manager("pdm.lock", (PYTHON,), "pdm install", ".venv"),
    Manager("Pipfile.lock", ("Pipfile",), "pipenv sync --dev", ".venv"),
    Manager("pnpm-lock.yaml", (NODE, "pnpm-workspace.yaml"), "pnpm install", "node_modules"),
    Manager("yarn.lock", (NODE,), "yarn install", "node_modules"),
    Manager("bun.lock", (NODE,), "bun install", "node_modules"),
    Manager("bun.lockb", (NODE,), "bun install", "node_modules"),
    Manager("package-lock.json", (NODE,), "npm install", "node_modules"),
    Manager("npm-shrinkwrap.json", (NODE,), "npm install", "node_modules"),
    Manager("Cargo.lock", ("Cargo.toml",), "cargo fetch"),
    Manager("Gemfile.lock", ("Gemfile", "*.gemspec"), "bundle install", "vendor/bundle"),
    Manager("composer.lock", ("composer.json",), "composer install", "vendor"),
    Manager("mix.lock", ("mix.exs",), "mix deps.get", "deps"),
    Manager("go.mod", ("go.sum",), "go mod download"),
)
WITHOUT_LOCK_FILE = (
    Manager(PYTHON, ("setup.py", "setup.cfg"), "{pip} install -e .", ".venv"),
    Manager("setup.py", ("setup.cfg",), "{pip} install -e .", ".venv"),
    Manager(NODE, (), "npm install", "node_modules"),
    Manager("Cargo.toml", (), "cargo fetch"),
)


@dataclass(frozen=True)
class Step:
    folder: PurePosixPath
    command: str
    installs_into: str | None
    """The folder of the project that it changes, if any."""

    @property
    def program(self) -> str:
        return self.command.partition(" ")[0]

    @property
    def is_outside(self) -> bool:
        return ".." in self.folder.parts

    @property
    def line(self) -> str:
        """What to type in the project's top folder."""
        if not self.folder.parts:
            return self.command
        folder = str(self.folder) if self.is_outside else f"./{self.folder}"
        return f"(cd {shlex.quote(folder)} && {self.command})"


Exists = Callable[[str], bool]


def steps(changed: Sequence[str], exists: Exists) -> dict[Step, list[str]]:
    """Return each step with the `changed` manifests that it takes in.

    `exists` says whether a path is in the changed project, ignored ones included.
    """
    found: dict[Step, list[str]] = {}
    for path in filter(names.is_manifest, changed):
        if exists(path) and (step := _step(PurePosixPath(path), exists)):
            found.setdefault(step, []).append(path)
    return found


def advice(changed: Sequence[str], exists: Exists) -> str | None:
    """Return what to tell the user once these files have been written into their working tree."""
    if not (manifests := list(filter(names.is_manifest, changed))):
        return None
    lines = " && ".join(step.line for step in steps(manifests, exists))
    how = f": {lines}" if lines else "."
    return f"{listing(manifests)} changed. Sync your dependencies{how}"


def _step(manifest: PurePosixPath, exists: Exists) -> Step | None:
    if manifest.suffix == ".txt" and not manifest.name.startswith("constraints"):
        folder = next((f for f in manifest.parents if exists(str(f / ".venv"))), PurePosixPath())
        file = shlex.quote(f"./{manifest.relative_to(folder)}")
        return Step(folder, f"{_pip(folder, exists)} install -r {file}", str(folder / ".venv"))
    # A lock file further up goes first: a workspace has one, at its top, and many manifests.
    locked = product([*manifest.parents, *_above(exists)], WITH_LOCK_FILE)
    for folder, manager in chain(locked, product(manifest.parents, WITHOUT_LOCK_FILE)):
        reads = any(fnmatchcase(manifest.name, n) for n in (manager.marker, *manager.manifests))
        if reads and exists(str(folder / manager.marker)):
            command = manager.command.format(pip=_pip(folder, exists))
            into = manager.installs_into and str(folder / manager.installs_into)
            return Step(folder, command, into)
    return None


def _above(exists: Exists) -> list[PurePosixPath]:
    """The folders from the project's parent up to the top of its repository, if it has one."""
    folders = [PurePosixPath(*[".."] * depth) for depth in range(DEEPEST)]
    depths = (depth for depth, folder in enumerate(folders) if exists(str(folder / ".git")))
    return folders[1 : next(depths, 0) + 1]


def _pip(folder: PurePosixPath, exists: Exists) -> str:
    if exists(str(folder / ".venv/bin/pip")):
        return ".venv/bin/pip"
    return "uv pip" if exists(str(folder / ".venv")) else "pip"  # uv makes virtualenvs without pip

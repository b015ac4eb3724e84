"""Finds a copy's Cargo targets, to give one name to what cargo's messages name in several ways."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import Field

from relay.base import limits
from relay.contracts.values import Value

FOLDERS = {"bin": "src/bin", "test": "tests", "bench": "benches", "example": "examples"}
NOT_SEARCHED = ("target", "node_modules", "vendor")


@dataclass(frozen=True)
class Target:
    package: str
    folder: PurePosixPath
    """Of its package, in the workspace."""
    kind: str
    name: str
    path: str
    """Of its first source file, in its package."""

    @property
    def file(self) -> str:
        return os.path.normpath(self.folder / self.path)

    @property
    def crate(self) -> str:
        return self.name.replace("-", "_")


class Entry(Value):
    name: str = ""
    path: str = ""


class Manifest(Value):
    package: Entry
    lib: Entry = Field(default_factory=Entry)
    bin: tuple[Entry, ...] = ()
    test: tuple[Entry, ...] = ()
    bench: tuple[Entry, ...] = ()
    example: tuple[Entry, ...] = ()


def find_targets(copy: Path) -> list[Target]:
    targets: list[Target] = []
    for folder, folders, files in os.walk(copy):
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in NOT_SEARCHED)
        if "Cargo.toml" in files:
            with suppress(ValueError, OSError, RecursionError):  # cargo has said what is wrong
                text = read_source(Path(folder, "Cargo.toml"))
                manifest = Manifest.model_validate(tomllib.loads(text))
                targets += _targets(manifest, Path(folder), copy)
    return targets


def read_source(file: Path) -> str:
    """The start of a regular file, or nothing."""
    with suppress(OSError):
        if file.is_file() and not file.is_symlink():
            with file.open(encoding="utf-8-sig", errors="replace") as text:
                return text.read(limits.DOCUMENT)
    return ""


def module_file(copy: Path, target: Target, test: str) -> str:
    """The file of the innermost module on a test's path that has a file of its own."""
    file, folder = target.file, PurePosixPath(target.file).parent
    for module in test.split("::")[:-1]:
        folder /= module
        own = (name for name in (f"{folder}.rs", f"{folder}/mod.rs") if os.path.isfile(copy / name))
        file = next(own, file)
    return file


def has_doctests(copy: Path, target: Target) -> bool:
    return any(
        line.lstrip().startswith(("/// ```", "//! ```", "#![doc = include_str"))
        for folder, _, files in os.walk((copy / target.file).parent)
        for name in files
        if name.endswith(".rs")
        for line in read_source(Path(folder, name)).splitlines()
    )


def _targets(manifest: Manifest, folder: Path, copy: Path) -> Iterator[Target]:
    """As in "Target auto-discovery" of the Cargo Book."""
    package = manifest.package.name
    paths = {
        ("lib", manifest.lib.name or package): manifest.lib.path or "src/lib.rs",
        ("bin", package): "src/main.rs",
    }
    for kind, place in FOLDERS.items():
        for file in sorted(folder.glob(f"{place}/*.rs")):
            paths[kind, file.stem] = f"{place}/{file.name}"
        for file in sorted(folder.glob(f"{place}/*/main.rs")):
            paths[kind, file.parent.name] = f"{place}/{file.parent.name}/main.rs"
        for entry in getattr(manifest, kind):
            if entry.path:
                paths[kind, entry.name] = os.path.normpath(entry.path)
    for (kind, name), path in paths.items():
        target = Target(package, PurePosixPath(folder.relative_to(copy)), kind, name, path)
        if not target.file.startswith(("/", "../")) and os.path.isfile(folder / path):
            yield target

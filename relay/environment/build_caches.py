"""Keeps compilers' caches between runs.

Every run gets a copy of its own. Only a run of the user's own code replaces the original.
"""

import hashlib
import os
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic_core import to_json

from relay.base import limits, system
from relay.base.files import locked, remove
from relay.environment.context import Environment
from relay.sandbox.lending import copy_folder
from relay.workspace.copies import Copy

GO = f"{system.CACHES}/go-build"
# All of these find their entries by the content of the sources, and never by a file's time.
IN_HOME = (GO, *(f"{system.CACHES}/{name}" for name in ("golangci-lint", "staticcheck", "ccache")))
GO_UNUSED_SECONDS = 2 * 3600
"""Go renews the time of an entry that it uses, once that is an hour old."""
CARGO_NAME = re.compile(r"""\bname["']?\s*=\s*["']+([\w-]+)""")
CARGO_HASH = re.compile(r"-([0-9a-f]{16})\b")


def restore(environment: Environment, copy: Copy, taken: Collection[str]) -> list[str]:
    """Give `copy` the caches, but not at `taken` paths. Return those added to the project."""
    folder, added = _folder(environment), []
    if not folder.exists():
        return []
    with locked(folder / "lock", shared=True):
        (folder / "lock").touch()
        if (home := folder / "caches/home").exists():
            copy.scratch.mkdir(exist_ok=True)
            copy_folder(home, copy.scratch / "home")
        for kept in _cargo_targets(folder / "caches/project"):
            path = str(kept.relative_to(folder / "caches/project"))
            place = copy.path / path
            is_free = path not in taken and _is_real(place) and not place.exists()
            if is_free and place.with_name("Cargo.toml").exists():
                copy_folder(kept, place)
                added.append(path)
    return added


def keep(environment: Environment, copy: Copy, tree: str, started: float) -> None:
    """Take the caches out of `copy`, where only the user's own `tree` ran since `started`."""
    home = copy.scratch / "home"
    found = {f"home/{name}": home / name for name in IN_HOME}
    targets = [
        path
        for path in copy.untracked()
        if Path(path).name == "target" and (copy.path / path / "CACHEDIR.TAG").is_file()
    ]
    found |= {f"project/{path}": copy.path / path for path in targets}
    found = {name: place for name, place in found.items() if _is_real(place) and place.is_dir()}
    if not found:
        return
    for name, place in found.items():
        if name == f"home/{GO}":
            _trim_go(place, started)
        elif name.startswith("project/"):
            _trim_cargo(place, _own_crates(environment, tree))
    if sum(map(_size, found.values())) > limits.BUILD_CACHE:
        found = {}
    folder = _folder(environment)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / "lock"):
        (folder / "lock").touch()
        remove(new := folder / "new")
        new.mkdir()
        for name, place in found.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            place.rename(new / name)
        if (folder / "caches").exists():  # it is whole or absent, whenever this process dies
            (folder / "caches").rename(new / "old")
            remove(new / "old")
        new.rename(folder / "caches")


def _folder(environment: Environment) -> Path:
    """Runs with hidden tests have a cache of their own, since it holds those tests compiled."""
    origin = environment.origin
    key = [origin.root, origin.mirror, environment.sandbox.name, list(environment.hidden.paths)]
    name = hashlib.sha256(to_json(key)).hexdigest()[:16]
    return environment.settings.home.cache / "builds" / name


def _trim_go(cache: Path, started: float) -> None:
    """Drop what the run did not use, and expire test results as `go clean -testcache` does."""
    for entry in cache.glob("??/*"):
        if _is_real(entry.parent) and entry.lstat().st_mtime < started - GO_UNUSED_SECONDS:
            remove(entry)
    remove(cache / "testexpire.txt")
    (cache / "testexpire.txt").write_text(f"{time.time_ns()}\n")


def _trim_cargo(target: Path, own_crates: set[str]) -> None:
    """Keep only compiled dependencies, and rustc's incremental state, which goes by content.

    Cargo judges the project's own crates by their files' times, which differ from tree to tree.
    """
    kept = {target / "CACHEDIR.TAG", target / ".rustc_info.json"}
    for fingerprints in (*target.glob("*/.fingerprint"), *target.glob("*/*/.fingerprint")):
        units = (unit.name.rpartition("-") for unit in fingerprints.iterdir())
        hashes = {unit_hash for crate, _, unit_hash in units if crate not in own_crates}
        kept.add(fingerprints.with_name("incremental"))
        for name in (".fingerprint", "build", "deps"):
            entries = fingerprints.with_name(name).glob("*")
            kept.update(e for e in entries if hashes.intersection(CARGO_HASH.findall(e.name)))
    _keep_only(target, kept, {parent for path in kept for parent in path.parents})


def _keep_only(folder: Path, kept: set[Path], above_kept: set[Path]) -> None:
    for entry in set(folder.iterdir()) - kept:
        if entry in above_kept and not entry.is_symlink():
            _keep_only(entry, kept, above_kept)
        else:
            remove(entry)


def _own_crates(environment: Environment, tree: str) -> set[str]:
    """Every name in the tree's manifests. One too many only costs its compilation."""
    store = environment.store
    manifests = (e for path, e in store.entries(tree).items() if Path(path).name == "Cargo.toml")
    texts = (store.read(entry.blob).decode(errors="replace") for entry in manifests)
    return {name for text in texts for name in CARGO_NAME.findall(text)}


def _cargo_targets(top: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(top):
        if "CACHEDIR.TAG" in files:
            folders.clear()
            yield Path(parent)


def _size(folder: Path) -> int:
    walked = os.walk(folder)
    return sum(
        os.lstat(f"{parent}/{name}").st_size for parent, _, files in walked for name in files
    )


def _is_real(path: Path) -> bool:
    """Whether no link leads there."""
    return os.path.realpath(path) == str(path)

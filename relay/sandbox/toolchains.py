"""Finds what programs on PATH need in order to run, without exposing the folders around them."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from relay.base import system
from relay.sandbox.stores import LOCATION_VARIABLES, STORES

# What a sandbox needs of the submitter's environment to find and run its toolchains.
VARIABLES = (
    *("PATH", "USER", "LANG", "LC_ALL", "TZ", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_VERSION"),
    *("RBENV_VERSION", "JAVA_HOME", "GOROOT", "RUSTUP_TOOLCHAIN"),
    *("GOTOOLCHAIN", "GOFLAGS", "GOEXPERIMENT", "CGO_ENABLED", "RUSTFLAGS"),
    *("DEVELOPER_DIR", "SDKROOT"),
    *LOCATION_VARIABLES,
)
LINUX = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix/store")
MACOS = (
    *("/usr", "/bin", "/sbin", "/System", "/Library", "/Applications", "/nix/store"),
    *("/private/etc", "/private/var/db", "/private/var/select", "/private/var/run"),
    *("/opt/homebrew", "/opt/local"),
)
SYSTEM = tuple(map(Path, MACOS if system.MACOS else LINUX))
"""The folders that every sandbox can read."""
NEVER = (Path("/proc"), Path("/sys"), Path("/dev"), Path("/run"), Path("/mnt/c"))
# A folder that holds one of these beside `bin` is an installation, and is needed whole.
SIGNS_OF_INSTALLATION = ("pyvenv.cfg", "conda-meta", "include", "pkg/tool", "codex-package.json")
SHARED_BY_PROGRAMS = (".local", ".local/share", ".config", "Library", "Library/Application Support")
BESIDE_BIN = ("lib", "lib64", "libexec")


def readable_for(folders: Iterable[Path], programs: Iterable[Path], home: Path) -> list[Path]:
    """What to mount for these folders of programs, and for these single programs."""
    pending = [*folders, *(hop.parent for program in programs for hop in _link_chain(program))]
    direct = set(pending)
    seen: set[Path] = set()
    found: set[Path] = set()

    def follow(hops: Iterable[Path]) -> None:
        for hop in hops:
            if hop.parent.name == "bin" or "node_modules" in hop.parts:
                pending.append(hop.parent)
            elif os.path.isfile(hop):
                found.add(hop)

    for folder in filter(os.path.isdir, direct):
        if _beneath(folder, SYSTEM):
            follow(_links_out_of_system(folder, folder.stat().st_mtime_ns))
    while pending:
        folder = pending.pop()
        if folder in seen or _beneath(folder, (*SYSTEM, *NEVER)) or not os.path.isdir(folder):
            continue
        seen.add(folder)
        if is_too_wide(folder, home):
            continue
        found.update(_installation(folder, home))
        pending += interpreter_folders(folder.parent)
        found.update(
            home / store.default
            for store in STORES
            if store.holds_toolchains and os.path.lexists(folder / store.programs[0])
        )
        if folder in direct:
            follow(_link_targets(folder))
    return outermost(p for p in found if os.path.exists(p) and not _beneath(p, (*SYSTEM, *NEVER)))


def interpreter_folders(virtualenv: Path) -> list[Path]:
    """The `bin` folders on the way from a virtualenv to its real interpreter."""
    if not os.path.exists(virtualenv / "pyvenv.cfg"):
        return []
    folders = [hop.parent for hop in _link_chain(virtualenv / "bin" / "python")][1:]
    for line in (virtualenv / "pyvenv.cfg").read_text(errors="replace").splitlines():
        key, _, value = line.partition("=")
        if key.strip() == "home":
            folders.append(Path(value.strip()))
    return [folder for folder in folders if folder.is_absolute() and folder.name == "bin"]


def outermost(paths: Iterable[Path]) -> list[Path]:
    """The paths that are not inside another of them."""
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not _beneath(path, kept):
            kept.append(path)
    return kept


def _installation(folder: Path, home: Path) -> list[Path]:
    if "node_modules" in folder.parts:
        return [Path(*folder.parts[: folder.parts.index("node_modules") + 1])]
    prefix = folder.parent
    if is_too_wide(prefix, home):
        return [folder, *(prefix / name for name in BESIDE_BIN if prefix.name == ".local")]
    signs = any(os.path.exists(prefix / sign) for sign in SIGNS_OF_INSTALLATION)
    if folder.name == "shims" or (signs and not os.path.exists(prefix / ".git")):
        return [prefix]
    return [folder, *(prefix / name for name in BESIDE_BIN)]


def is_too_wide(folder: Path, home: Path) -> bool:
    """Whether a folder is too broad to mount, such as the home, its parents or ~/.config."""
    wide = (*(home / name for name in SHARED_BY_PROGRAMS), Path("/tmp"), Path("/private/tmp"))
    return home.resolve().is_relative_to(folder.resolve()) or folder in wide


@lru_cache(maxsize=32)
def _links_out_of_system(folder: Path, _modified: int) -> list[Path]:
    """Such as /usr/local/bin/go to /opt/go/bin/go. Cached, since /usr/bin has hundreds of links."""
    return [hop for hop in _link_targets(folder.resolve()) if not _beneath(hop, SYSTEM)]


def _link_targets(folder: Path) -> Iterator[Path]:
    try:
        with os.scandir(folder) as entries:
            links = [Path(entry.path) for entry in entries if entry.is_symlink()]
    except OSError:
        return
    for link in links:
        yield from _link_chain(link)[1:]


def _link_chain(path: Path) -> list[Path]:
    """`path`, and each name that its chain of links passes through."""
    hops = [path]
    while os.path.islink(path) and len(hops) < 40:
        path = Path(os.path.normpath(path.parent / path.readlink()))
        hops.append(path)
    return hops


def _beneath(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)

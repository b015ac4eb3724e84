"""Gives a copy its dependencies: what `setup` builds, and what `share` lends."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from relay.base import limits
from relay.base.errors import Unavailable
from relay.base.files import write_atomically
from relay.contracts.values import listing
from relay.environment.commands import CommandResult, run_command
from relay.environment.context import Environment
from relay.environment.sandbox_spec import build_sandbox_spec, user_home, workspace
from relay.workspace import names, sharing
from relay.workspace.copies import Copy

# Where package managers install to, outside the project.
HOME_STORES = (
    *(".m2/repository", "go/pkg/mod", ".cargo/registry", ".cargo/git", ".gem", ".nuget/packages"),
    *(".local/share/uv/python", ".local/share/virtualenvs", ".cache/pypoetry/virtualenvs"),
)
NODE_RECORDS = (".package-lock.json", ".modules.yaml", ".yarn-state.yml")


@dataclass
class Dependencies:
    read_only_mounts: dict[Path, Path] = field(default_factory=dict)
    """Folders to mount read-only, as the path in the sandbox to the path on this machine."""
    paths: set[str] = field(default_factory=set)
    """The paths added to the copy, which do not count as the agent's work."""
    from_workspace: bool = False
    products: list[str] = field(default_factory=list)
    """What `setup` built from the sources of `built_from`, such as dist/."""
    built_from: str | None = None


class SetupFailed(Unavailable):
    def __init__(self, result: CommandResult) -> None:
        check = result.as_check("")
        super().__init__(
            f"The setup command `{check.command}` failed ({check.ending}):\n{check.tail}"
        )
        self.result = result


@dataclass(frozen=True)
class FreshSetup:
    """Has `setup` run on this tree and in this folder, in place of the cache that tasks share."""

    tree: str
    folder: Path


def provide(environment: Environment, copy: Copy, fresh: FreshSetup | None = None) -> Dependencies:
    """Give `copy` its dependencies."""
    origin, config, found = environment.origin, environment.config, Dependencies()
    if config.setup:
        built = Copy(environment.store, fresh.folder if fresh else _cache_folder(environment))
        found.built_from, made = _run_setup(
            environment, built, fresh.tree if fresh else origin.trusted_tree
        )
        found.products = [
            p for p in made if not (sharing.is_shared(p, config.share) or names.is_inert(p))
        ]
        _take_from_setup(environment, built, made, copy, found)
    if environment.at_origin:
        _take_from_workspace(environment, copy, found, files_only=fresh is not None)
        if idle := sharing.unmatched(config.share, {*origin.shared, *found.paths}):
            environment.log(
                "warning",
                f"`share` in relay.toml names {listing(idle)}, which matches no ignored file or "
                "folder of the working tree.",
            )
    elif missing := [path for path in origin.shared if path not in found.paths]:
        environment.log(
            "warning",
            f"This runner works without {listing(missing)}, since `share` lends "
            "only on the task's own machine. With `setup` in relay.toml, any runner installs them.",
        )
    return found


def fingerprint(environment: Environment) -> list[str]:
    """A listing that changes when a lent file does, or packages are installed for the checks."""
    origin = environment.origin
    path = (origin.variables if environment.at_origin else os.environ).get("PATH", "")
    shared = [Path(origin.root, name) for name in origin.shared]
    prefixes = [*shared, *(Path(folder).parent for folder in path.split(":") if folder)]
    python = (p for prefix in prefixes for p in prefix.glob("lib/python*/site-packages/*-info"))
    files = (*shared, *(folder / name for folder in shared for name in NODE_RECORDS))
    return sorted([*map(str, python), *(f"{p} {p.stat().st_ctime}" for p in files if p.is_file())])


def _take_from_workspace(
    environment: Environment, copy: Copy, found: Dependencies, *, files_only: bool
) -> None:
    for path in environment.origin.shared:
        source = Path(environment.origin.root, path)
        wanted = source.is_file() or (source.is_dir() and not files_only)
        if not wanted or path in found.paths or not _make_room(copy, path):
            continue
        found.paths.add(path)
        if source.is_dir():
            found.read_only_mounts[source] = source
            found.from_workspace = True
        elif source.lstat().st_size > limits.FILE:
            found.read_only_mounts[source] = source
        else:
            shutil.copy2(source, copy.path / path, follow_symlinks=False)


def _cache_folder(environment: Environment) -> Path:
    """Return the cache folder for `setup`, named by a hash of its expected inputs."""
    origin, setup = environment.origin, environment.config.setup
    words = {word.removeprefix("./") for command in setup for word in command.split()}
    inputs = {
        path: entry.blob
        for path, entry in environment.store.entries(origin.trusted_tree).items()
        if names.is_manifest(path) or path in words or (path == "Makefile" and "make" in words)
    }
    places = [origin.root, str(workspace(environment)), origin.variables.get("PATH")]
    key = json.dumps([places, setup, inputs, environment.sandbox.name, *environment.hidden.paths])
    return environment.settings.home.cache / "setup" / hashlib.sha256(key.encode()).hexdigest()[:16]


def _run_setup(environment: Environment, copy: Copy, tree: str) -> tuple[str, list[str]]:
    """Run `setup` unless it has run. Return the tree that it ran on, and the paths it made."""
    done = copy.folder / "made.json"
    copy.folder.mkdir(parents=True, exist_ok=True)
    with environment.lock(copy.folder / "lock"):
        if not done.exists():
            copy.reset(environment.hidden.taken_from(tree))  # agents get what it builds
            with build_sandbox_spec(
                environment, copy, {}, environment.config.secrets.setup, installing=True
            ) as sandbox_spec:
                for command in environment.config.setup:
                    ran = run_command(
                        environment, sandbox_spec, command, environment.config.timeouts.setup
                    )
                    if ran.exit_code != 0:
                        raise SetupFailed(ran)
            made = [path for path in copy.untracked() if not names.is_tool_cache(path)]
            write_atomically(done, json.dumps([tree, made]).encode())
        tree, made = json.loads(done.read_bytes())
    return tree, made


def _take_from_setup(
    environment: Environment, built: Copy, made: list[str], copy: Copy, found: Dependencies
) -> None:
    root = workspace(environment)
    for path in filter(lambda path: _make_room(copy, path), made):
        source = built.path / path
        found.paths.add(path)
        if source.is_symlink() or source.is_file():
            shutil.copy2(source, copy.path / path, follow_symlinks=False)
        elif source.is_dir() and sharing.is_shared(path, environment.config.share):
            found.read_only_mounts[root / path] = source
        elif source.is_dir():  # build products, which a check may want to rebuild
            shutil.copytree(source, copy.path / path, symlinks=True)
    home = built.scratch / "home"
    for store in HOME_STORES:
        if os.path.realpath(home / store) == str(home / store) and any((home / store).glob("*")):
            found.read_only_mounts[user_home(environment) / store] = home / store


def _make_room(copy: Copy, path: str) -> bool:
    """Create the folders above `path`, and return whether it is free.

    It is not if it exists, or lies behind a file or a link that an agent could have planted.
    """
    place = copy.path / path
    if os.path.realpath(place.parent) != str(place.parent) or os.path.lexists(place):
        return False
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        return False
    return True

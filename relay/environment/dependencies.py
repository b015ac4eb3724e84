"""Gives a copy its dependencies: what `setup` builds, and what `share` lends."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from relay.base import limits
from relay.base.errors import DiskFull, Unavailable
from relay.base.files import write_atomically
from relay.contracts.config import Config
from relay.contracts.spec import Origin
from relay.contracts.values import listing
from relay.environment import build_caches, network, sync, tool_stores
from relay.environment.commands import CommandResult, run_command
from relay.environment.context import Environment
from relay.environment.sandbox_spec import build_sandbox_spec, user_variables, workspace
from relay.sandbox.spec import Lent, SandboxSpec
from relay.store.redaction import Redactor
from relay.workspace import names, sharing
from relay.workspace.copies import Copy

STORES = "stores"
NODE_RECORDS = (".package-lock.json", ".modules.yaml", ".yarn-state.yml")


@dataclass
class Dependencies:
    lent: dict[Path, Lent] = field(default_factory=dict)
    """By the path in the sandbox."""
    setup_stores: Path | None = None
    """What `setup` downloaded outside the project."""
    paths: set[str] = field(default_factory=set)
    """The paths added to the copy, which do not count as the agent's work."""
    from_workspace: bool = False
    products: list[str] = field(default_factory=list)
    """What `setup` built from the sources of `built_from`, such as dist/."""
    built_from: str | None = None

    def sandbox_spec(
        self, environment: Environment, copy: Copy, secrets: Sequence[str]
    ) -> AbstractContextManager[SandboxSpec]:
        return build_sandbox_spec(
            environment, copy, self.lent, secrets, setup_stores=self.setup_stores
        )


class SetupFailed(Unavailable):
    def __init__(self, result: CommandResult) -> None:
        check = result.as_check("")
        super().__init__(
            f"The setup command `{check.command}` failed ({check.ending}):\n{check.failing_part}"
        )
        self.result = result


@dataclass(frozen=True)
class FreshSetup:
    """Has `setup` run on this tree and in this folder, in place of the cache that tasks share."""

    tree: str
    folder: Path


def provide(
    environment: Environment,
    copy: Copy,
    fresh: FreshSetup | None = None,
    *,
    for_checks: bool = False,
) -> Dependencies:
    """Give `copy` its dependencies and build caches."""
    origin, config, found = environment.origin, environment.config, Dependencies()
    if config.setup:
        folder = fresh.folder if fresh else _cache_folder(environment)
        built = Copy(environment.store, folder, origin)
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
    if for_checks or not environment.hidden.paths:  # a cache may hold hidden tests, compiled
        found.paths.update(build_caches.restore(environment, copy, found.paths))
    return found


def is_users_own(origin: Origin) -> bool:
    """Whether the snapshot is the user's. A mirror's may be a fork's, which gets no branch."""
    return origin.mirror is None or origin.branch is not None


def setup_secrets(environment: Environment) -> list[str]:
    """The secrets for commands that install. A fork's get only those that relay.toml names."""
    secrets = environment.config.secrets
    given = network.withholding(user_variables(environment), secrets.names)
    implied = network.secret_names(given) if is_users_own(environment.origin) else []
    return [*secrets.setup, *implied]


def sync_steps(
    environment: Environment, copy: Copy, provided: Dependencies, changed: Sequence[str]
) -> dict[sync.Step, list[str]]:
    """The steps that can install what the `changed` manifests ask for, into throwaway folders."""
    if environment.config.setup or not environment.sandbox.confines:
        return {}
    root, path = Path(environment.origin.root), user_variables(environment).get("PATH")

    def exists(name: str) -> bool:
        is_users = name.startswith("../") or any(map((root / name).is_relative_to, provided.lent))
        return os.path.lexists((root if is_users else copy.path) / name)

    return {
        step: manifests
        for step, manifests in sync.steps(changed, exists).items()
        if not step.is_outside
        and (step.installs_into is None or root / step.installs_into in provided.lent)
        and ("/" in step.program or shutil.which(step.program, path=path))
    }


def install(environment: Environment, sandbox_spec: SandboxSpec, commands: Sequence[str]) -> None:
    """Run commands that install dependencies. Raises SetupFailed."""
    # Installers print their index's URL, and a token in it need not look like one.
    secrets = Redactor(sandbox_spec.variables[name] for name in setup_secrets(environment))
    redacting = replace(environment, redact=lambda text: environment.redact(secrets.known(text)))
    for command in commands:
        ran = run_command(redacting, sandbox_spec, command, environment.config.timeouts.setup)
        if ran.exit_code != 0:
            raise SetupFailed(ran)


def fingerprint(environment: Environment) -> list[str]:
    """A listing that changes when a lent file does, or packages are installed for the checks."""
    origin = environment.origin
    path = user_variables(environment).get("PATH", "")
    shared = [*(Path(origin.root, name) for name in origin.shared), *_installed_above(environment)]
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
            found.lent[source] = Lent((source,))
            found.from_workspace = True
        elif source.lstat().st_size > limits.FILE:
            found.lent[source] = Lent((source,))
        else:
            shutil.copy2(source, copy.path / path, follow_symlinks=False)
    for source in _installed_above(environment):
        found.lent[source] = Lent((source,))
        found.from_workspace = True


def _installed_above(environment: Environment) -> list[Path]:
    """A monorepo's `.venv` and `node_modules`, which its members use. The nearest come first."""
    origin, config = environment.origin, environment.config
    above = () if config.setup else Path(origin.root).parents[: origin.prefix.count("/")]
    usual = [name for name in Config().share if name in config.share]
    return [folder / name for folder in above for name in usual if (folder / name).is_dir()]


def _cache_folder(environment: Environment) -> Path:
    """Return the cache folder for `setup`, named by a hash of its expected inputs."""
    origin, config, setup = environment.origin, environment.config, environment.config.setup
    words = {word.removeprefix("./") for command in setup for word in command.split()}
    inputs = {
        path: entry.blob
        for path, entry in environment.store.entries(origin.trusted_tree).items()
        if names.is_manifest(path) or path in words or (path == "Makefile" and "make" in words)
    }
    places = [origin.root, origin.prefix, str(workspace(environment)), origin.variables.get("PATH")]
    given = [config.secrets.setup, config.mounts]  # a fork must not get what was built with these
    author = None if is_users_own(origin) else [origin.trusted_tree, given]
    sandbox = environment.sandbox.name
    key = json.dumps([places, setup, inputs, author, sandbox, *environment.hidden.paths])
    return environment.settings.home.cache / "setup" / hashlib.sha256(key.encode()).hexdigest()[:16]


def _run_setup(environment: Environment, copy: Copy, tree: str) -> tuple[str, list[str]]:
    """Run `setup` unless it has run. Return the tree that it ran on, and the paths it made."""
    done = copy.folder / "made.json"
    copy.folder.mkdir(parents=True, exist_ok=True)
    with environment.lock(copy.folder / "lock"):
        if not done.exists():
            copy.reset(environment.hidden.taken_from(tree))  # agents get what it builds
            with build_sandbox_spec(
                environment, copy, {}, setup_secrets(environment), installing=True
            ) as sandbox_spec:
                try:
                    install(environment, sandbox_spec, environment.config.setup)
                except (SetupFailed, DiskFull):
                    copy.discard()  # it is never used, and may be what filled the disk
                    raise
            tool_stores.collect(user_variables(environment), sandbox_spec, copy.folder / STORES)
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
            found.lent[root / path] = Lent((source,))
        elif source.is_dir():  # build products, which a check may want to rebuild
            shutil.copytree(source, copy.path / path, symlinks=True)
    found.setup_stores = built.folder / STORES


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

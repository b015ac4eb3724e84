"""Builds the sandbox for one command: its toolchains, dependencies, variables and network."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from relay.base.errors import Unavailable
from relay.base.home import PARTS
from relay.base.settings import secret_variable
from relay.environment.context import Environment
from relay.executors.registry import EXECUTORS
from relay.sandbox import proxy, toolchains
from relay.sandbox.spec import SandboxSpec
from relay.workspace.copies import Copy

# Test runners would otherwise watch for ever, and `uv run` would reinstall into a read-only .venv.
UNATTENDED = {"CI": "1", "UV_NO_SYNC": "1"}
PROGRAM_FOLDERS = ("bin", ".bin")
FALLBACK_MOUNT = Path("/relay-workspace")


def user_home(environment: Environment) -> Path:
    """Return the home folder that holds toolchains and mounts. The sandbox hides the rest of it."""
    return Path(environment.origin.user_home) if environment.at_origin else Path.home().resolve()


def workspace(environment: Environment) -> Path:
    """Return the copy's path in the sandbox.

    That is the workspace's own path, unless it overlaps this runner's system folders or tools, or
    contains its home.
    """
    root = Path(environment.origin.root)
    if environment.at_origin:
        return root
    home = user_home(environment)
    folders = [Path(f) for f in os.environ.get("PATH", os.defpath).split(":") if os.path.isabs(f)]
    agents = [e.program.configured(environment.settings) for e in EXECUTORS.values() if e.program]
    programs = map(Path, (sys.executable, *agents))
    tools = toolchains.readable_for(folders, filter(Path.is_absolute, programs), home)
    read_only = any(map(root.is_relative_to, (*toolchains.SYSTEM, *tools)))
    covers = any(needed.is_relative_to(root) for needed in (home, *tools))
    return FALLBACK_MOUNT / root.name if read_only or covers else root


@contextmanager
def build_sandbox_spec(
    environment: Environment,
    copy: Copy,
    read_only_mounts: Mapping[Path, Path],
    secrets: Sequence[str],
    *,
    installing: bool = False,
) -> Iterator[SandboxSpec]:
    config, settings = environment.config, environment.settings
    root, home, local = workspace(environment), user_home(environment), environment.at_origin
    variables = {"LANG": "C.UTF-8", **(environment.origin.variables if local else {})}
    variables |= {} if installing else UNATTENDED
    path = [
        Path(entry)
        for entry in (variables if local else os.environ).get("PATH", os.defpath).split(":")
    ]
    path = [folder for folder in path if folder.is_absolute()]
    # As under `uv run` or `npm run`, the project's own programs come first.
    own = [
        place / name
        for place, source in read_only_mounts.items()
        for name in PROGRAM_FOLDERS
        if place.parent == root and (source / name).is_dir()
    ]
    interpreters = [
        f for source in read_only_mounts.values() for f in toolchains.interpreter_folders(source)
    ]
    outside = [folder for folder in (*path, *interpreters) if not folder.is_relative_to(root)]
    sandbox_spec = SandboxSpec(
        copy=copy.path,
        workspace=root,
        scratch=copy.scratch,
        user_home=home,
        variables={
            **variables,
            "PATH": ":".join(map(str, (*own, *path))),
            **_secrets(environment, secrets),
        },
        readable=[
            *toolchains.readable_for(outside, [], home),
            *_mounts(config.mounts, home),
            *(source.resolve() for source in read_only_mounts.values() if source.is_symlink()),
        ],
        read_only_mounts=read_only_mounts,
        hidden=[settings.home.path / part for part in PARTS],
        key_files=settings.signing_key_files(),
        network=installing or environment.network,
        ports=config.forward,
    )
    if sandbox_spec.network or not config.hosts:
        yield sandbox_spec
        return
    with proxy.serving(config.hosts) as (port, pointers):
        yield replace(
            sandbox_spec,
            ports=[*sandbox_spec.ports, port],
            variables={**sandbox_spec.variables, **pointers},
        )


def _secrets(environment: Environment, names: Sequence[str]) -> dict[str, str]:
    variables, root = environment.settings.environment(), environment.origin.root
    handed = {n: variables[key] for n in names if (key := secret_variable(root, n)) in variables}
    known = {**variables, **handed}
    if missing := [name for name in names if name not in known]:
        raise Unavailable(
            f"relay.toml names the secret {missing[0]}, which the runner lacks. Set that variable."
        )
    return {name: known[name] for name in names}


def _mounts(mounts: Sequence[str], home: Path) -> list[Path]:
    paths = [Path(os.path.normpath(home / mount.removeprefix("~/"))) for mount in mounts]
    for path in paths:
        if not path.exists():
            raise Unavailable(f"relay.toml mounts {path}, which does not exist on the runner.")
    return paths

"""Builds the sandbox for one command: its toolchains, dependencies, variables and network."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from relay.base import system
from relay.base.errors import Unavailable
from relay.base.home import PARTS
from relay.base.settings import secret_variable
from relay.environment import network, tool_stores
from relay.environment.context import Environment
from relay.executors.registry import EXECUTORS
from relay.sandbox import proxy, toolchains
from relay.sandbox.caps.values import Caps
from relay.sandbox.spec import Lent, SandboxSpec
from relay.sandbox.stores import LOCATION_VARIABLES, PNPM
from relay.workspace.copies import Copy

# Test runners would otherwise watch for ever, and `uv run` would look for the package index.
UNATTENDED = {"CI": "1", "UV_NO_SYNC": "1"}
PROGRAM_FOLDERS = ("bin", ".bin")
FALLBACK_MOUNT = Path("/relay-workspace")


def user_home(environment: Environment) -> Path:
    """Return the home folder that holds toolchains and mounts. The sandbox hides the rest of it."""
    return Path(environment.origin.user_home) if environment.at_origin else Path.home().resolve()


def user_variables(environment: Environment) -> dict[str, str]:
    """Return the variables for toolchains and the network: the submitter's, or the runner's."""
    origin = environment.origin
    if environment.at_origin:
        return (
            network.variables(os.environ) | origin.variables if origin.mirror else origin.variables
        )
    own = {name: os.environ[name] for name in ("PATH", *LOCATION_VARIABLES) if name in os.environ}
    return own | network.variables(os.environ)


def workspace(environment: Environment) -> Path:
    """Return the copy's path in the sandbox.

    That is the workspace's own path, unless its repository overlaps this runner's system folders or
    tools, or contains its home.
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
    prefix = environment.origin.prefix
    top = (root, *root.parents)[prefix.count("/")]
    covers = any(needed.is_relative_to(top) for needed in (home, *tools))
    return FALLBACK_MOUNT / (prefix or root.name) if read_only or covers else root


@contextmanager
def build_sandbox_spec(
    environment: Environment,
    copy: Copy,
    lent: Mapping[Path, Lent],
    secrets: Sequence[str],
    *,
    setup_stores: Path | None = None,
    installing: bool = False,
) -> Iterator[SandboxSpec]:
    """`lent` are the project's folders. The stores outside it are found here."""
    config, settings, given = environment.config, environment.settings, user_variables(environment)
    root, home = workspace(environment), user_home(environment)
    online = installing or environment.network
    stores = tool_stores.find(given, home, setup_stores, network=online)
    pnpm_home = Path(stores.variables.get("PNPM_HOME", home / PNPM.default))
    path = [f for f in map(Path, given.get("PATH", os.defpath).split(":")) if f.is_absolute()]
    # As under `uv run` or `npm run`, the project's own programs come first.
    own = [
        place / name
        for place, folder in lent.items()
        for name in PROGRAM_FOLDERS
        if root.is_relative_to(place.parent) and (folder.top / name).is_dir()
    ]
    sources = [folder.top for folder in lent.values()]
    interpreters = [f for source in sources for f in toolchains.interpreter_folders(source)]
    outside = [folder for folder in (*path, *interpreters) if not folder.is_relative_to(root)]
    held_back = (*LOCATION_VARIABLES, *network.ROUTES)
    routes = network.routes(network.withholding(given, config.secrets.names)) if online else {}
    sandbox_spec = SandboxSpec(
        copy=copy.path,
        workspace=root,
        scratch=copy.scratch,
        user_home=home,
        variables={
            "LANG": system.UTF8_LOCALE,
            **{name: value for name, value in given.items() if name not in held_back},
            **routes,
            **({} if installing else _unattended(environment)),
            **stores.variables,
            **tool_stores.pnpm_variables(copy.path, lent.get(root / "node_modules"), pnpm_home),
            "PATH": ":".join(map(str, (*own, *path))),
            **_secrets(environment, secrets),
        },
        readable=[
            *toolchains.readable_for(outside, [], home),
            *network.certificate_files(given),
            *_mounts(config.mounts, home),
            *(source.resolve() for source in sources if source.is_symlink()),
        ],
        lent={**stores.lent, **lent},
        hidden=[settings.home.path / part for part in PARTS],
        key_files=settings.signing_key_files(),
        network=online,
        ports=config.forward,
        prefix=copy.prefix,
        caps=Caps.of(settings, config.caps),
        tracked=copy.tracked,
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


def _unattended(environment: Environment) -> dict[str, str]:
    """Where uv can reach the index and harm no folder of the user's, it may install."""
    may_install = environment.network and environment.sandbox.confines
    return {n: v for n, v in UNATTENDED.items() if not (may_install and n == "UV_NO_SYNC")}


def _secrets(environment: Environment, names: Sequence[str]) -> dict[str, str]:
    variables, root = environment.settings.environment(), environment.origin.root
    handed = {n: variables[key] for n in names if (key := secret_variable(root, n)) in variables}
    known = {**variables, **handed}
    if missing := [name for name in names if name not in known]:
        raise Unavailable(
            f"The task needs the secret {missing[0]}, which the runner lacks. Set that variable."
        )
    return {name: known[name] for name in names}


def _mounts(mounts: Sequence[str], home: Path) -> list[Path]:
    paths = [Path(os.path.normpath(home / mount.removeprefix("~/"))) for mount in mounts]
    for path in paths:
        if not path.exists():
            raise Unavailable(f"relay.toml mounts {path}, which does not exist on the runner.")
    return paths

"""Lends the user's stores of packages and toolchains, under those that `setup` has filled."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from relay.base.files import remove
from relay.sandbox import lending, toolchains
from relay.sandbox.spec import Fallback, Lent, SandboxSpec
from relay.sandbox.stores import PNPM_STORE_VARIABLES, STORES, ToolStore

PNPM_STORE = re.compile(r"""^\s*"?storeDir"?: ["']?(/.+)/v\d+["']?,?\r?$""", re.MULTILINE)


@dataclass
class LentStores:
    lent: dict[Path, Lent] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """Those by which the programs find them."""


def find(
    variables: Mapping[str, str], home: Path, from_setup: Path | None, *, network: bool
) -> LentStores:
    """`variables` and `home` are the user's. `from_setup` is a folder that `collect` has filled."""
    found = LentStores()
    for store in STORES:
        own = _users(store, variables, home)
        if own and store.variable and not store.relocatable:
            found.variables[store.variable] = str(own)
        for part, place in _places(store, own, home):
            made = [from_setup / store.default / part] if from_setup else []
            layers = tuple(filter(os.path.exists, [*([own / part] if own else []), *made]))
            if not layers:
                continue
            if layers[-1] in made:
                fallback = Fallback.COPY
            elif network and not store.holds_toolchains:
                fallback = Fallback.EMPTY
            else:
                fallback = Fallback.READ_ONLY
            found.lent[place] = Lent(layers, fallback)
    return found


def collect(variables: Mapping[str, str], sandbox_spec: SandboxSpec, target: Path) -> None:
    """Move what the sandbox's commands have added to the stores into `target`."""
    home, private_home = sandbox_spec.user_home, sandbox_spec.folder("home")
    remove(target)
    for store in STORES:
        for part, place in _places(store, _users(store, variables, home), home):
            if place in sandbox_spec.lent:
                written = lending.private_folder(sandbox_spec, place)
            elif place.is_relative_to(home):
                written = private_home / place.relative_to(home)
            else:
                continue
            if os.path.realpath(written) == str(written) and any(written.glob("*")):
                kept = target / store.default / part
                kept.parent.mkdir(parents=True, exist_ok=True)
                written.rename(kept)


def pnpm_variables(copy: Path, node_modules: Lent | None, pnpm_home: Path) -> dict[str, str]:
    """Name the store that node_modules was installed from, or pnpm refuses to add to it.

    By itself pnpm would make one in the project, since it cannot link from another mount.
    """
    record = node_modules.top / ".modules.yaml" if node_modules else None
    if record and record.is_file() and (m := PNPM_STORE.search(record.read_text(errors="replace"))):
        store = m[1]
    elif (copy / "pnpm-lock.yaml").exists():
        store = str(pnpm_home / "store")
    else:
        return {}
    return dict.fromkeys(PNPM_STORE_VARIABLES, store)


def _users(store: ToolStore, variables: Mapping[str, str], home: Path) -> Path | None:
    """The user's own store, if they have one and its program."""
    own, path = store.location(variables, home), variables.get("PATH", os.defpath)
    usable = os.path.exists(own) and not toolchains.is_too_wide(own, home)
    return own if usable and any(shutil.which(p, path=path) for p in store.programs) else None


def _places(store: ToolStore, own: Path | None, home: Path) -> Iterator[tuple[str, Path]]:
    top = own if own and not store.relocatable else home / store.default
    return ((part, top / part) for part in store.parts)

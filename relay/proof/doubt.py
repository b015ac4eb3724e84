"""Says when passing checks may have exercised something older than the tree under test."""

import filecmp
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from relay.contracts.values import listing
from relay.environment.dependencies import Dependencies
from relay.sandbox.spec import SandboxSpec
from relay.workspace import names

# The endings of compiled files, and those of their sources.
COMPILED_FROM = {
    (".mo",): (".po",),
    (".so", ".a", ".node", ".wasm"): (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".rs"),
}


def has_stale_build(provided: Dependencies, tree: str) -> bool:
    return bool(provided.products) and provided.built_from != tree


def find(
    tree: str,
    changed: Sequence[str],
    provided: Dependencies,
    sandbox_spec: SandboxSpec,
    syncable: Collection[str],
) -> str | None:
    """Call it once the checks have run.

    `changed` are the files of `tree` that differ from what the dependencies were made for.
    `syncable` are the manifests among them for which Relay knows how to install.
    """
    if stale := _stale_lent_files(changed, provided, sandbox_spec):
        return stale
    if provided.built_from == tree:
        return None
    active = [Path(place) for place in filter(None, [sandbox_spec.variables.get("VIRTUAL_ENV")])]
    manifests = list(filter(names.is_manifest, changed))
    if manifests and (provided.built_from or provided.from_workspace or active):
        can_install = provided.built_from or all(path in syncable for path in manifests)
        remedy = "`network` granted" if can_install else "`setup` in relay.toml"
        return (
            f"They ran on dependencies from before {listing(manifests)} changed. "
            f"With {remedy}, Relay installs them afresh."
        )
    if has_stale_build(provided, tree):
        return (
            f"`setup` built {listing(provided.products)} from older sources. "
            "With `network` granted, "
            "Relay builds afresh. Name in `share` what does not depend on the sources."
        )
    environments = (*(folder.top for folder in provided.lent.values()), *active)
    installed = [f for place in environments for f in place.glob("lib/python*/site-packages")]
    for path in changed:
        module = path.removeprefix("src/")
        is_source = module.endswith(".py") and not names.is_test(module)
        if is_source and any((folder / module).exists() for folder in installed):
            return f"The virtualenv has its own copy of {path}. Install the project with `-e`."
    return None


def _stale_lent_files(
    changed: Sequence[str], provided: Dependencies, sandbox_spec: SandboxSpec
) -> str | None:
    """Find compiled files of the working tree whose sources changed, and that no check rebuilt."""
    root, copy = sandbox_spec.workspace, sandbox_spec.copy

    def is_as_lent(path: str) -> bool:
        return root / path in provided.lent or _modified(copy / path) == _modified(root / path)

    def went_into(source: str, built: list[str]) -> bool:
        """As under `relay prove`, where the author may have built the change."""
        own, checked = root / source, copy / source
        same = own.is_file() and checked.is_file() and filecmp.cmp(own, checked, shallow=False)
        return same and any(_modified(root / path) >= _modified(own) for path in built)

    for products, endings in COMPILED_FROM.items():
        built = sorted(p for p in provided.paths if p.endswith(products) and (root / p).is_file())
        if not built or not all(map(is_as_lent, built)):
            continue
        if sources := [p for p in changed if p.endswith(endings) and not went_into(p, built)]:
            return (
                f"`share` lent {listing(built)}, built before {listing(sources)} changed. "
                "Add the build to the checks."
            )
    return None


def _modified(path: Path) -> int:
    return path.lstat().st_mtime_ns if os.path.lexists(path) else 0

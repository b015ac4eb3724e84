"""Says when passing checks may have exercised something older than the tree under test."""

from collections.abc import Collection, Sequence
from pathlib import Path

from relay.contracts.values import listing
from relay.environment.dependencies import Dependencies
from relay.sandbox.spec import SandboxSpec
from relay.workspace import names


def has_stale_build(provided: Dependencies, tree: str) -> bool:
    return bool(provided.products) and provided.built_from != tree


def find(
    tree: str,
    changed: Sequence[str],
    provided: Dependencies,
    sandbox_spec: SandboxSpec,
    syncable: Collection[str],
) -> str | None:
    """`changed` are the files of `tree` that differ from what the dependencies were made for.

    `syncable` are the manifests among them for which Relay knows how to install.
    """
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

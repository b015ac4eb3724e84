"""Turns a changed tree into a workflow's `Work`: what is in scope, its patch, and what to flag."""

from collections.abc import Callable, Sequence

from relay.base.files import printable
from relay.contracts.result import Dropped, Work
from relay.contracts.spec import WorkflowSpec
from relay.proof.files import SortedChange
from relay.store.redaction import Redactor
from relay.workspace import changes, names, patches
from relay.workspace.git import Store

Put = Callable[[str, bytes], str]
"""Stores an artifact of some kind, and returns its reference."""


def in_scope(
    store: Store,
    spec: WorkflowSpec,
    changed_tree: str,
    redactor: Redactor,
    put: Put,
    dropped_before: Sequence[Dropped] = (),
) -> Work:
    """Drop the changes that are out of scope, and describe the rest. Upload its tree next."""
    base, graph_tree = spec.origin.tree, spec.origin.graph_tree
    tree, kept, dropped = changes.confine(
        store, base, changed_tree, spec.boundary, redactor.login_tokens
    )
    since_setup = changes.between(store, graph_tree, tree) if graph_tree else kept
    # These lists are only reported, also in the receipt, which cannot be redacted later.
    hide = redactor.known
    dropped = [entry.but(path=hide(entry.path)) for entry in (*dropped_before, *dropped)]
    change = SortedChange(store, base, tree, spec.checks, spec.config, spec.named)
    flagged = [entry.but(path=hide(entry.path)) for entry in change.flagged()]
    changed = tuple(printable(change.path) for change in kept)
    patch = changes.patch(store, base, tree)
    old_names = {printable(file.old_path) for file in patches.files(patch) if file.old_path}
    return Work(
        tree=tree,
        patch=put("patch", patch),
        changed=changed,
        redacted=redacted if (redacted := tuple(map(hide, changed))) != changed else None,
        listed=tuple(hide(name) for name in changed if name not in old_names)
        if old_names
        else None,
        dropped=tuple(dict.fromkeys(dropped)),
        flagged=tuple(flagged),
        manifests=tuple(
            printable(change.path) for change in since_setup if names.is_manifest(change.path)
        ),
    )

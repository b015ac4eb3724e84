"""Recomputes a receipt from what is stored, trusting no cache."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from relay.base.errors import NotFound, Refused
from relay.base.files import printable
from relay.contracts.receipt import Receipt, seal, version_of
from relay.reviews.audit import audit_run
from relay.store.audit import Audit, Finding, check_artifacts, is_pruned, read_artifact
from relay.store.database import Database
from relay.workflows import outcome
from relay.workflows import store as workflow_store
from relay.workspace import changes, packs, working_tree
from relay.workspace.git import GitFailed, Store


def audit(database: Database, machine: str, run_id: str, given: Mapping[str, Any] | None) -> Audit:
    """Check the workflow's stored receipt, and that `given`, if any, is the same."""
    with database.begin() as connection:
        found = workflow_store.load(connection, run_id)
    if (stored := found.receipt) is None:
        raise Refused(f"{run_id} is {found.state.status}. It gets its receipt when it ends.")
    receipt, origin = outcome.receipt(found.spec, found.state), found.spec.origin
    rebuilt = receipt.sealed(version_of(stored, run_id))
    findings = [
        Finding("seal", all(r.get("sha256") == seal(r) for r in (stored, given or stored))),
        Finding("workflow record", stored == rebuilt and (given is None or given == stored)),
    ]
    record_holds = all(finding.ok for finding in findings)
    findings += _artifacts(database, receipt)
    if is_pruned(database, run_id, record_holds):
        return Audit(run_id, findings[:2], None)
    changed_since = None
    with tempfile.TemporaryDirectory(prefix="relay-verify-") as folder:
        store = Store(Path(folder))
        work = found.state.work
        findings.append(Finding("base tree", _restore_tree(database, store, receipt.base_tree)))
        if work:
            name = "delivered tree" if receipt.delivered_tree == work.tree else "changed tree"
            findings.append(Finding(name, _restore_tree(database, store, work.tree)))
            patched = _apply_patch(store, receipt.base_tree, read_artifact(database, work.patch))
            findings.append(Finding(f"patch gives the {name}", patched == work.tree))
        if receipt.review:
            findings.append(
                Finding("review", audit_run(database, machine, receipt.review.run_id, None).ok)
            )
        findings += [
            Finding(f"node {node.node_id}", _has_seal(database, node.run_id, node.receipt_sha256))
            for node in receipt.nodes
            if node.run_id and node.receipt_sha256
        ]
        if earlier := receipt.amends:
            holds = _has_seal(database, earlier.run_id, earlier.receipt_sha256)
            findings.append(Finding(f"receipt of the amended {earlier.run_id}", holds))
        if work and receipt.delivered_tree not in (None, work.tree):
            findings.append(_written_unchecked(database, store, receipt))
        elif receipt.delivered_tree:
            findings.append(
                Finding(
                    "delivered tree is the verified tree",
                    receipt.delivered_tree == receipt.verified_tree,
                )
            )
        if (
            work
            and receipt.delivery == "apply"
            and origin.machine == machine
            and all(f.ok for f in findings)
        ):
            delivered = changes.between(store, origin.tree, work.tree)
            root = Path(origin.root)
            changed_since = [
                printable(c.path)
                for c in delivered
                if working_tree.entry_in_tree(root, c.path) != c.new
            ]
    if is_pruned(database, run_id, record_holds):  # while it was being read
        return Audit(run_id, findings[:2], None)
    return Audit(run_id, findings, changed_since)


def _written_unchecked(database: Database, store: Store, receipt: Receipt) -> Finding:
    """If other files kept changing during a landing, those alone may differ from the checked."""
    name = "delivered tree is NOT the verified tree, but has its version of every changed file"
    base, checked, written = receipt.base_tree, receipt.verified_tree, receipt.delivered_tree
    if not (
        checked
        and written
        and all(_restore_tree(database, store, t) for t in (base, checked, written))
    ):
        return Finding(name, False)
    own, later = (changes.between(store, *pair) for pair in ((base, checked), (checked, written)))
    return Finding(name, {c.path for c in own}.isdisjoint(c.path for c in later))


def _has_seal(database: Database, run_id: str, sha256: str) -> bool:
    """Whether the receipt rebuilt from the workflow's state has this hash."""
    with database.begin() as connection:
        found = workflow_store.load(connection, run_id)
    version = version_of(found.receipt or {}, run_id)
    return bool(outcome.receipt(found.spec, found.state).sealed(version)["sha256"] == sha256)


def _artifacts(database: Database, receipt: Receipt) -> Iterator[Finding]:
    hashes = [("contract", receipt.contract_sha256), ("patch", receipt.patch_sha256)]
    hashes += [(f"output of `{check.command}`", check.output_sha256) for check in receipt.checks]
    return check_artifacts(database, receipt.run_id, hashes)


def _restore_tree(database: Database, store: Store, tree: str) -> bool:
    """Download `tree` into `store`, and return whether all of its objects are there."""
    try:
        packs.download(database, store, tree)
        store.git.run("rev-list", "--objects", "--quiet", tree)
    except (NotFound, GitFailed):
        return False
    return True


def _apply_patch(store: Store, base: str, patch: bytes | None) -> str | None:
    """Return the tree that `patch` makes of `base`; None if it is missing or does not apply."""
    try:
        return None if patch is None else changes.patched(store, base, patch)
    except GitFailed:
        return None

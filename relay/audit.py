"""Recomputes a receipt from what is stored, trusting no cache."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay.contracts.receipt import Receipt, seal
from relay.errors import NotFound, Refused
from relay.files import printable
from relay.machines import outcome
from relay.store import artifacts, workflows
from relay.store.database import Database
from relay.workspace import apply, changes, packs
from relay.workspace.git import GitFailed, Store


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool


@dataclass(frozen=True)
class Audit:
    run_id: str
    findings: list[Finding]
    changed_since: list[str] | None
    """Delivered files that differ now. None where nothing was applied to a workspace here."""

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)


def audit(database: Database, machine: str, run_id: str, given: Mapping[str, Any] | None) -> Audit:
    """Check the workflow's stored receipt, and that `given`, if any, is the same."""
    with database.begin() as connection:
        found = workflows.load(connection, run_id)
    if (stored := found.receipt) is None:
        raise Refused(f"{run_id} is {found.state.status}. It gets its receipt when it ends.")
    receipt, origin = outcome.receipt(found.terms, found.state), found.terms.origin
    rebuilt = receipt.sealed()
    findings = [
        Finding("seal", all(r.get("sha256") == seal(r) for r in (stored, given or stored))),
        Finding("workflow record", stored == rebuilt and (given is None or given == stored)),
        *_artifacts(database, receipt),
    ]
    changed_since = None
    with tempfile.TemporaryDirectory(prefix="relay-verify-") as folder:
        store = Store(Path(folder))
        work = found.state.work
        findings.append(Finding("base tree", _is_whole(database, store, receipt.base_tree)))
        if work:
            name = "delivered tree" if receipt.delivered_tree else "changed tree"
            findings.append(Finding(name, _is_whole(database, store, work.tree)))
            patched = _patched(store, receipt.base_tree, _read(database, work.patch))
            findings.append(Finding(f"patch gives the {name}", patched == work.tree))
        if receipt.delivered_tree:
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
                printable(c.path) for c in delivered if apply.standing(root, c.path) != c.new
            ]
    return Audit(run_id, findings, changed_since)


def _artifacts(database: Database, receipt: Receipt) -> Iterator[Finding]:
    hashes = [("contract", receipt.contract_sha256), ("patch", receipt.patch_sha256)]
    hashes += [(f"output of `{check.command}`", check.output_sha256) for check in receipt.checks]
    for name, sha256 in hashes:
        if sha256:
            data = _read(database, f"{artifacts.SCHEME}{receipt.run_id}/{sha256}")
            yield Finding(name, data is not None and hashlib.sha256(data).hexdigest() == sha256)


def _read(database: Database, reference: str) -> bytes | None:
    try:
        with database.begin() as connection:
            return artifacts.get(connection, reference, private=True)
    except NotFound:
        return None


def _is_whole(database: Database, store: Store, tree: str) -> bool:
    try:
        packs.download(database, store, tree)
        store.git.run("rev-list", "--objects", "--quiet", tree)
    except (NotFound, GitFailed):
        return False
    return True


def _patched(store: Store, base: str, patch: bytes | None) -> str | None:
    if not patch:
        return None if patch is None else base
    try:
        with store.scratch() as git:
            git.run("read-tree", base)
            git.run("apply", "--cached", "--whitespace=nowarn", stdin=patch)
            return git.text("write-tree")
    except GitFailed:
        return None

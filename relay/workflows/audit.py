"""Recomputes a receipt from what is stored, trusting no cache."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay.base.errors import NotFound, Refused
from relay.base.files import printable
from relay.contracts.conversation import Manifest
from relay.contracts.receipt import Receipt, digest_of, seal
from relay.contracts.review import Report
from relay.reviews import evidence, runs
from relay.reviews import store as review_store
from relay.reviews.diffs import DIFF_NAME
from relay.store import artifacts
from relay.store.database import Database
from relay.store.redaction import Redactor
from relay.workflows import outcome
from relay.workflows import store as workflow_store
from relay.workspace import changes, packs, working_tree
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
        found = workflow_store.load(connection, run_id)
    if (stored := found.receipt) is None:
        raise Refused(f"{run_id} is {found.state.status}. It gets its receipt when it ends.")
    receipt, origin = outcome.receipt(found.terms, found.state), found.terms.origin
    rebuilt = receipt.sealed()
    findings = [
        Finding("seal", all(r.get("sha256") == seal(r) for r in (stored, given or stored))),
        Finding("workflow record", stored == rebuilt and (given is None or given == stored)),
    ]
    record_holds = all(finding.ok for finding in findings)
    findings += _artifacts(database, receipt)
    if _is_pruned(database, run_id, record_holds):
        return Audit(run_id, findings[:2], None)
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
        if receipt.review:
            findings.append(
                Finding("review", audit_run(database, machine, receipt.review.run_id, None).ok)
            )
        findings += [
            Finding(f"node {node.node_id}", _is_sealed(database, node.run_id, node.receipt_sha256))
            for node in receipt.nodes
            if node.run_id and node.receipt_sha256
        ]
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
                printable(c.path) for c in delivered if working_tree.standing(root, c.path) != c.new
            ]
    if _is_pruned(database, run_id, record_holds):  # while it was being read
        return Audit(run_id, findings[:2], None)
    return Audit(run_id, findings, changed_since)


def audit_run(
    database: Database, machine: str, run_id: str, given: Mapping[str, Any] | None
) -> Audit:
    """Check a run's hashes, and its findings against the stored files once more."""
    with database.begin() as connection:
        stored = review_store.load_run(connection, run_id)
        request, outcome = stored.request, stored.progress.outcome
        if not stored.progress.status.final:
            raise Refused(
                f"{run_id} is {stored.progress.status}. Its receipt is whole when it ends."
            )
    manifest = request.manifest
    hashes = [
        ("prompt", request.prompt_sha256),
        *((f.relative_path, f.sha256) for f in manifest.files),
    ]
    hashes += [("answer", digest_of(outcome.answer))] if outcome.answer else []
    findings = [
        Finding("manifest", Manifest.of(manifest.workspace_root, manifest.files) == manifest)
    ]
    findings += _stored(database, stored.conversation_id, hashes)
    if _is_pruned(database, stored.conversation_id, findings[0].ok):
        return Audit(run_id, findings[:1], None)
    if all(finding.ok for finding in findings):
        with database.begin() as connection:
            if given is not None:
                findings.append(
                    Finding(
                        "receipt",
                        given == runs.show(connection, run_id, Redactor()).receipt.document(),
                    )
                )
            if outcome.report and outcome.answer:
                answer = artifacts.get(connection, outcome.answer, private=True).decode()
                again = evidence.report(answer, runs.citable(connection, stored)).with_caveats(
                    *outcome.report.caveats
                )
                findings.append(
                    Finding("verdict and evidence", _substance(again) == _substance(outcome.report))
                )
    changed = [
        f.relative_path
        for f in manifest.files
        if f.relative_path != DIFF_NAME and _sha256_on_disk(f.path) != f.sha256
    ]
    return Audit(run_id, findings, changed if request.machine == machine else None)


def _is_sealed(database: Database, run_id: str, sha256: str) -> bool:
    with database.begin() as connection:
        found = workflow_store.load(connection, run_id)
    return bool(outcome.receipt(found.terms, found.state).sealed()["sha256"] == sha256)


def _is_pruned(database: Database, owner: str, record_holds: bool) -> bool:
    """A sound record whose files were pruned gets no verdict either way, but an error."""
    try:
        with database.begin() as connection:
            artifacts.check_kept(connection, owner)
    except artifacts.Pruned as error:
        if record_holds:
            raise artifacts.Pruned(
                f"The record is in order, but its hashes cannot be recomputed. {error}"
            ) from None
        return True
    return False


def _substance(report: Report) -> object:
    """What redaction leaves alone."""
    places = [
        (f.severity, f.evidence_status, f.evidence.line_start, f.evidence.line_end)
        for f in report.findings
    ]
    return report.verdict, places


def _sha256_on_disk(path: str) -> str | None:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if Path(path).is_file() else None


def _artifacts(database: Database, receipt: Receipt) -> Iterator[Finding]:
    hashes = [("contract", receipt.contract_sha256), ("patch", receipt.patch_sha256)]
    hashes += [(f"output of `{check.command}`", check.output_sha256) for check in receipt.checks]
    return _stored(database, receipt.run_id, hashes)


def _stored(
    database: Database, owner: str, hashes: Sequence[tuple[str, str | None]]
) -> Iterator[Finding]:
    for name, sha256 in hashes:
        if sha256:
            data = _read(database, artifacts.named(owner, sha256))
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

"""`relay verify` for a review: recomputes its hashes and checks its evidence again."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from relay.base.errors import NotFound, Refused
from relay.contracts.conversation import Manifest
from relay.contracts.receipt import digest_of
from relay.contracts.review import Report
from relay.reviews import comparison, evidence, runs, snapshots
from relay.reviews import store as review_store
from relay.reviews.diffs import DIFF_NAME
from relay.reviews.reproduction import answer as reproduction
from relay.reviews.views import show
from relay.store import artifacts
from relay.store.audit import Audit, Finding, check_artifacts, is_pruned
from relay.store.database import Database
from relay.store.redaction import Redactor
from relay.workspace import packs
from relay.workspace.git import GitFailed, Store

FIRST_RECEIPT_FIELDS = {
    *("provider", "model", "transportVersion", "promptSha256", "attachments", "resultSha256"),
    *("startedAt", "completedAt", "conversationId", "runId", "providerConversationId"),
    *("providerRunId", "tokens"),
}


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
    hashes += [("earlier findings", request.history_sha256)] if request.history_sha256 else []
    hashes += [(file.path, digest_of(file.artifact)) for file in outcome.cited]
    hashes += [("answer", digest_of(outcome.answer))] if outcome.answer else []
    findings = [
        Finding("manifest", Manifest.of(manifest.workspace_root, manifest.files) == manifest)
    ]
    findings += check_artifacts(database, stored.conversation_id, hashes)
    if is_pruned(database, stored.conversation_id, findings[0].ok):
        return Audit(run_id, findings[:1], None)
    findings += _check_snapshot(database, stored)
    if all(finding.ok for finding in findings):
        with database.begin() as connection:
            if given is not None:
                receipt = show(connection, run_id, Redactor()).receipt
                findings.append(Finding("receipt", _matches(given, receipt.document())))
            if outcome.report and outcome.answer:
                answer = artifacts.get(connection, outcome.answer, private=True).decode()
                files = runs.citable_files(connection, stored)
                again = comparison.compared(
                    evidence.report(answer, files),
                    answer,
                    files,
                    runs.history_of(connection, stored),
                    arrived=not outcome.caveats,
                ).with_caveats(*outcome.report.caveats)
                findings.append(
                    Finding(
                        "verdict and evidence",
                        _unredacted_fields(again) == _unredacted_fields(outcome.report),
                    )
                )
                if request.reproduce:
                    findings.append(Finding("tests", reproduction.holds(answer, outcome.report)))
    changed = [
        f.relative_path
        for f in manifest.files
        if f.relative_path != DIFF_NAME and _sha256_on_disk(Path(f.path)) != f.sha256
    ]
    changed += [
        file.path
        for file in outcome.cited
        if _sha256_on_disk(Path(manifest.workspace_root, file.path)) != digest_of(file.artifact)
    ]
    return Audit(run_id, findings, changed if request.machine == machine else None)


def _check_snapshot(database: Database, stored: review_store.StoredRun) -> Iterator[Finding]:
    """Rebuild from the database alone what the reviewer could read, and find the cited files."""
    with database.begin() as connection:
        tree = runs.with_files(connection, stored).readable_tree
    if tree is None:
        return
    cited = {file.path: digest_of(file.artifact) for file in stored.progress.outcome.cited}
    with tempfile.TemporaryDirectory(prefix="relay-verify-") as folder:
        try:
            packs.download(database, store := Store(Path(folder)), tree)
            found = snapshots.read(store, tree, cited)
        except (NotFound, GitFailed):
            yield Finding("snapshot", False)
        else:
            hashes = {path: hashlib.sha256(data).hexdigest() for path, data in found.items()}
            yield Finding("snapshot", hashes == cited)


def _matches(given: Mapping[str, Any], rebuilt: Mapping[str, Any]) -> bool:
    """Compare a saved receipt with the rebuilt one, ignoring later fields that it lacks.

    A run's receipt has no version.
    """
    required = {*FIRST_RECEIPT_FIELDS, "snapshot", "waived"}  # no older run has those two
    return given == {k: v for k, v in rebuilt.items() if k in required or k in given}


def _unredacted_fields(report: Report) -> object:
    """Return the parts of a report that redaction never changes, so they can be compared."""
    places = [
        (f.severity, f.evidence_status, f.evidence.line_start, f.evidence.line_end)
        for f in report.findings
    ]
    fixed = [finding.id for finding in report.since.fixed] if report.since else []
    return report.verdict, places, fixed


def _sha256_on_disk(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None

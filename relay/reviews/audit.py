"""`relay verify` for a review: recomputes its hashes and checks its evidence again."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relay.base.errors import Refused
from relay.contracts.conversation import Manifest
from relay.contracts.receipt import digest_of
from relay.contracts.review import Report
from relay.reviews import evidence, runs
from relay.reviews import store as review_store
from relay.reviews.diffs import DIFF_NAME
from relay.reviews.views import show
from relay.store import artifacts
from relay.store.audit import Audit, Finding, check_artifacts, is_pruned
from relay.store.database import Database
from relay.store.redaction import Redactor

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
    hashes += [("answer", digest_of(outcome.answer))] if outcome.answer else []
    findings = [
        Finding("manifest", Manifest.of(manifest.workspace_root, manifest.files) == manifest)
    ]
    findings += check_artifacts(database, stored.conversation_id, hashes)
    if is_pruned(database, stored.conversation_id, findings[0].ok):
        return Audit(run_id, findings[:1], None)
    if all(finding.ok for finding in findings):
        with database.begin() as connection:
            if given is not None:
                receipt = show(connection, run_id, Redactor()).receipt
                findings.append(Finding("receipt", _matches(given, receipt.document())))
            if outcome.report and outcome.answer:
                answer = artifacts.get(connection, outcome.answer, private=True).decode()
                again = evidence.report(
                    answer, runs.citable_files(connection, stored)
                ).with_caveats(*outcome.report.caveats)
                findings.append(
                    Finding(
                        "verdict and evidence",
                        _unredacted_fields(again) == _unredacted_fields(outcome.report),
                    )
                )
    changed = [
        f.relative_path
        for f in manifest.files
        if f.relative_path != DIFF_NAME and _sha256_on_disk(f.path) != f.sha256
    ]
    return Audit(run_id, findings, changed if request.machine == machine else None)


def _matches(given: Mapping[str, Any], rebuilt: Mapping[str, Any]) -> bool:
    """Compare a saved receipt with the rebuilt one, ignoring later fields that it lacks.

    A run's receipt has no version.
    """
    return given == {k: v for k, v in rebuilt.items() if k in FIRST_RECEIPT_FIELDS or k in given}


def _unredacted_fields(report: Report) -> object:
    """Return the parts of a report that redaction never changes, so they can be compared."""
    places = [
        (f.severity, f.evidence_status, f.evidence.line_start, f.evidence.line_end)
        for f in report.findings
    ]
    return report.verdict, places


def _sha256_on_disk(path: str) -> str | None:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if Path(path).is_file() else None

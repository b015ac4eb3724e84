"""A run as people and programs see it, with the field names of GPT-Control."""

from datetime import datetime

from sqlalchemy import Connection

from relay.contracts.conversation import (
    Kind,
    Manifest,
    ManifestFile,
    Snapshot,
    Transport,
)
from relay.contracts.cost import CostSummary
from relay.contracts.receipt import digest_of
from relay.contracts.review import NO_REVIEW, Report
from relay.contracts.values import Record, timestamp
from relay.contracts.wait import Wait
from relay.contracts.waivers import UnreadFile
from relay.reviews import dismissals, reports
from relay.reviews import store as review_store
from relay.reviews.machine import RunStatus
from relay.store import artifacts
from relay.store.redaction import Redactor


class RunReceipt(Record):
    provider: Transport
    model: str | None
    transport_version: str | None
    prompt_sha256: str
    attachments: tuple[ManifestFile, ...]
    snapshot: Snapshot | None = None
    waived: tuple[UnreadFile, ...] | None = None
    result_sha256: str | None
    started_at: str
    completed_at: str | None
    conversation_id: str
    run_id: str
    provider_conversation_id: str | None
    provider_run_id: str | None
    tokens: int
    cost: CostSummary | None


class Run(Record):
    """One turn of a conversation."""

    version: int = 1
    id: str
    conversation_id: str
    kind: Kind
    status: RunStatus
    prompt_sha256: str
    attachment_manifest: Manifest
    baseline_message_count: int | None
    provider_run_id: str | None
    result_text: str | None
    unparsable_text: str | None
    result: Report | None
    artifact_urls: tuple[str, ...] | None
    artifact_paths: tuple[str, ...] | None
    receipt: RunReceipt
    error: str | None
    error_code: str | None
    retryable: bool | None
    created_at: str
    updated_at: str
    completed_at: str | None
    waiting_for: Wait | None = None

    @property
    def report(self) -> Report:
        """The review; or, if there is none, an inconclusive one that says why."""
        cause = f"The run's status is `{self.status}`. {self.error or ''}".strip()
        return self.result or Report(verdict="inconclusive", summary=NO_REVIEW, caveats=(cause,))

    def brief(self) -> dict[str, object]:
        """What `gpt_consult` and `gpt_chat` return."""
        whole = self.document()
        names = {
            "id": "runId",
            "result": "report",
            "attachmentManifest": "manifest",
            "artifactPaths": "artifacts",
        }
        trouble = ("error", "errorCode", "retryable")
        kept = ("conversationId", "status", "waitingFor", "receipt", *trouble, *names)
        text = () if self.result else ("resultText",)
        return {names.get(key, key): whole[key] for key in (*kept, *text) if key in whole}


def show(
    connection: Connection, run_id: str, redactor: Redactor, waiting_for: Wait | None = None
) -> Run:
    stored = review_store.load_run(connection, run_id)
    request, progress, outcome = stored.request, stored.progress, stored.progress.outcome
    trouble, mark = progress.trouble, progress.mark

    def text(reference: str | None) -> str | None:
        return reference and redactor.text(
            artifacts.get(connection, reference, private=True).decode()
        )

    def time(moment: datetime | None) -> str | None:
        return timestamp(moment) if moment else None

    provider_run_id = outcome.provider_run_id or (mark.provider_run_id if mark else None)
    spec = review_store.load(connection, stored.conversation_id).spec
    dismissed = dismissals.of_project(connection, spec.project or "") if outcome.report else []
    receipt = RunReceipt(
        provider=spec.transport,
        model=outcome.model,
        transport_version=progress.version,
        prompt_sha256=request.prompt_sha256,
        attachments=request.manifest.files,
        snapshot=request.snapshot,
        waived=tuple(file for file in request.unread if file.waived_by) or None,
        result_sha256=outcome.answer and digest_of(outcome.answer),
        started_at=timestamp(stored.started_at or stored.created_at),
        completed_at=time(stored.completed_at),
        conversation_id=stored.conversation_id,
        run_id=run_id,
        provider_conversation_id=outcome.provider_conversation_id,
        provider_run_id=provider_run_id,
        tokens=progress.tokens,
        cost=progress.cost.summary(progress.tokens),
    )
    return Run(
        id=run_id,
        conversation_id=stored.conversation_id,
        kind=request.kind,
        status=progress.status,
        prompt_sha256=request.prompt_sha256,
        attachment_manifest=request.manifest,
        baseline_message_count=mark.baseline_message_count if mark else None,
        provider_run_id=provider_run_id,
        result_text=text(outcome.answer),
        unparsable_text=text(progress.unparsable),
        result=reports.of_run(connection, stored, dismissed),
        artifact_urls=outcome.image_urls or None,
        artifact_paths=outcome.image_paths or None,
        receipt=receipt,
        error=trouble.message if trouble else None,
        error_code=trouble.code if trouble else None,
        retryable=trouble.retryable if trouble else None,
        created_at=timestamp(stored.created_at),
        updated_at=timestamp(stored.updated_at),
        completed_at=receipt.completed_at,
        waiting_for=waiting_for,
    )

"""Stores a run with all that it will send, and shows one as GPT-Control's records do."""

import hashlib
import uuid
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from relay.base.errors import Refused
from relay.contracts.conversation import (
    ConversationTerms,
    Kind,
    Manifest,
    ManifestFile,
    Record,
    Request,
    Transport,
)
from relay.contracts.receipt import digest_of
from relay.contracts.review import Report
from relay.contracts.values import listing, timestamp
from relay.engine import subjects
from relay.engine.steps import Engine, Transaction
from relay.reviews import prompt
from relay.reviews import store as review_store
from relay.reviews.attachments import Bundle
from relay.reviews.machine import RunStatus, RunSubmitted
from relay.store import artifacts, owners
from relay.store.redaction import Redactor


@dataclass(frozen=True)
class Parcel:
    """A prompt and its files, ready for any transport."""

    kind: Kind
    prompt: str
    bundle: Bundle
    manifest: Manifest

    @classmethod
    def of(cls, kind: Kind, text: str, bundle: Bundle) -> "Parcel":
        manifest = bundle.manifest
        whole = prompt.compose(text, bundle, manifest) if kind == "consult" else text
        return cls(kind, whole, bundle, manifest)

    def request(self, machine: str, base_urls: dict[str, str], **options: object) -> Request:
        return Request(
            kind=self.kind,
            prompt_sha256=hashlib.sha256(self.prompt.encode()).hexdigest(),
            manifest=self.manifest,
            context=tuple(a.name for a in self.bundle.attachments if not a.essential),
            omissions=self.bundle.omissions,
            machine=machine,
            base_urls=base_urls,
        ).but(**options)


class RunReceipt(Record):
    provider: Transport
    model: str | None
    transport_version: str | None
    prompt_sha256: str
    attachments: tuple[ManifestFile, ...]
    result_sha256: str | None
    started_at: str
    completed_at: str | None
    conversation_id: str
    run_id: str
    provider_conversation_id: str | None
    provider_run_id: str | None
    tokens: int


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

    @property
    def report(self) -> Report:
        """The review; or, if there is none, an inconclusive one that says why."""
        cause = f"The run's status is `{self.status}`. {self.error or ''}".strip()
        return self.result or Report(
            verdict="inconclusive", summary="No review was given.", caveats=(cause,)
        )

    def brief(self) -> dict[str, object]:
        """What `gpt_consult` and `gpt_chat` return."""
        whole = self.document()
        names = {
            "id": "runId",
            "result": "report",
            "attachmentManifest": "manifest",
            "artifactPaths": "artifacts",
        }
        kept = ("conversationId", "status", "receipt", "error", "errorCode", "retryable", *names)
        text = () if self.result else ("resultText",)
        return {names.get(key, key): whole[key] for key in (*kept, *text) if key in whole}


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def earlier(connection: Connection, key: str | None, request: Request) -> str | None:
    """The run that was submitted under this key. Its verdict must not pass for other files'."""
    if key is None or (found := review_store.run_with_key(connection, key)) is None:
        return None
    if found.request.identity != request.identity:
        raise Refused(
            f"That idempotency key belongs to {found.progress.id}, which has another question, "
            "other files or other settings. Look at that run, or use a new key."
        )
    return found.progress.id


def submit(
    engine: Engine,
    terms: ConversationTerms,
    parcel: Parcel,
    request: Request,
    *,
    api_confirmed: bool,
    key: str | None = None,
    workflow_id: str | None = None,
) -> str:
    """Queue a run, opening its conversation if that is new."""
    with engine.database.begin() as connection:
        if run_id := earlier(connection, key, request):
            return run_id
        run_id = new_id("run")
        review_store.add(connection, terms)
        owners.lock(connection, terms.id)
        artifacts.put(connection, terms.id, "prompt", parcel.prompt.encode())
        for attachment in parcel.bundle.attachments:
            artifacts.put(connection, terms.id, "attachment", attachment.data)
        review_store.add_run(connection, terms.id, run_id, request, key, workflow_id)
        transaction = Transaction(connection, subjects.load(connection, terms.id))
        engine.advance(
            transaction,
            RunSubmitted(run_id=run_id, api_confirmed=api_confirmed),
            "submission",
            run_id,
        )
    engine.ring(transaction)
    return run_id


def show(connection: Connection, run_id: str, redactor: Redactor) -> Run:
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
    receipt = RunReceipt(
        provider=review_store.load(connection, stored.conversation_id).terms.transport,
        model=outcome.model,
        transport_version=progress.version,
        prompt_sha256=request.prompt_sha256,
        attachments=request.manifest.files,
        result_sha256=outcome.answer and digest_of(outcome.answer),
        started_at=timestamp(stored.started_at or stored.created_at),
        completed_at=time(stored.completed_at),
        conversation_id=stored.conversation_id,
        run_id=run_id,
        provider_conversation_id=outcome.provider_conversation_id,
        provider_run_id=provider_run_id,
        tokens=progress.tokens,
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
        result=outcome.report,
        artifact_urls=outcome.image_urls or None,
        artifact_paths=outcome.image_paths or None,
        receipt=receipt,
        error=trouble.message if trouble else None,
        error_code=trouble.code if trouble else None,
        retryable=trouble.retryable if trouble else None,
        created_at=timestamp(stored.created_at),
        updated_at=timestamp(stored.updated_at),
        completed_at=receipt.completed_at,
    )


def files(connection: Connection, conversation_id: str, manifest: Manifest) -> dict[str, bytes]:
    """The very bytes that the manifest hashes."""
    return {
        file.relative_path: artifacts.get(
            connection, artifacts.named(conversation_id, file.sha256), private=True
        )
        for file in manifest.files
    }


def citable(connection: Connection, stored: review_store.StoredRun) -> dict[str, bytes]:
    """What a finding may cite: each file as the conversation had last been sent it."""
    found: dict[str, bytes] = {}
    for run in review_store.runs_until(connection, stored):
        if run.progress.id == stored.progress.id or run.progress.outcome.answer:
            found |= files(connection, stored.conversation_id, run.request.manifest)
    return found


def unseen(connection: Connection, stored: review_store.StoredRun) -> tuple[str, ...]:
    """Caveats on the files that a turn is about: its own, or else those that were sent last."""
    caveats: tuple[str, ...] = ()
    for run in review_store.runs_until(connection, stored):
        omissions, outcome = run.request.omissions, run.progress.outcome
        if not run.request.manifest.files:
            continue
        caveats = (
            *([f"Not sent: {listing(omissions, 100)}."] if omissions else []),
            *outcome.caveats,
        )
        if not (outcome.answer or run.progress.id == stored.progress.id):
            caveats = (f"The files of {run.progress.id} may never have arrived. Send them again.",)
    return caveats

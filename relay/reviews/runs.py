"""Submits a run with all that it will send, waits for it, and reads back its files."""

import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from relay.base.errors import Refused
from relay.contracts.conversation import (
    ConversationSpec,
    Kind,
    Manifest,
    Request,
)
from relay.contracts.history import History
from relay.contracts.review import Finding
from relay.contracts.values import listing
from relay.engine.batch import Batch
from relay.engine.commits import Change
from relay.engine.context import JobContext
from relay.engine.outbox import JobClaim
from relay.engine.steps import Engine
from relay.reviews import prompt, snapshots
from relay.reviews import store as review_store
from relay.reviews.attachments import Bundle
from relay.reviews.machine import ConversationState, RunSubmitted
from relay.reviews.subject import ConversationSubject
from relay.reviews.views import Run, show
from relay.store import artifacts
from relay.workspace import packs
from relay.workspace.git import store_of


@dataclass(frozen=True)
class PackedPrompt:
    """A prompt and its files, ready for any transport."""

    kind: Kind
    question: str
    prompt: str
    bundle: Bundle
    manifest: Manifest
    work: str | None = None
    history: History | None = None
    as_released: "PackedPrompt | None" = None
    """What the first release made of the same diff. Only a request with a key needs it."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.prompt.encode()).hexdigest()

    @classmethod
    def of(cls, kind: Kind, text: str, bundle: Bundle) -> "PackedPrompt":
        manifest = bundle.manifest
        whole = prompt.compose(text, bundle, manifest) if kind == "consult" else text
        return cls(kind, text, whole, bundle, manifest)

    def after(self, work: str | None, history: History, shown: Sequence[Finding]) -> "PackedPrompt":
        """This review as the next of `work`, with the earlier findings in its prompt."""
        whole = prompt.compose(self.question, self.bundle, self.manifest, shown)
        return replace(self, prompt=whole, work=work, history=history)

    @property
    def history_data(self) -> bytes | None:
        is_empty = self.history in (None, History())
        return self.history.model_dump_json().encode() if self.history and not is_empty else None

    def request(self, machine: str, base_urls: dict[str, str], **options: object) -> Request:
        released = self.as_released
        history = self.history_data
        return Request(
            kind=self.kind,
            prompt_sha256=self.sha256,
            question_sha256=hashlib.sha256(self.question.encode()).hexdigest(),
            manifest=self.manifest,
            context=tuple(a.name for a in self.bundle.attachments if not a.essential),
            omissions=self.bundle.omissions,
            unread=self.bundle.unread,
            as_released=(released.sha256, released.manifest.sha256) if released else None,
            snapshot=self.bundle.snapshot,
            reproduce=self.bundle.reproduce,
            work=self.work,
            history_sha256=hashlib.sha256(history).hexdigest() if history else None,
            machine=machine,
            base_urls=base_urls,
        ).but(**options)


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def find_repeat(connection: Connection, key: str | None, request: Request) -> str | None:
    """Return the id of the run submitted under `key`, if any.

    A different request is refused, so that a verdict never passes for that of other files.
    """
    if key is None or (found := review_store.run_with_key(connection, key)) is None:
        return None
    if not request.repeats(found.request):
        raise Refused(
            f"That idempotency key belongs to {found.progress.id}, which has another question, "
            "other files or other settings. Look at that run, or use a new key."
        )
    return found.progress.id


def submit(
    engine: Engine,
    spec: ConversationSpec,
    packed: PackedPrompt,
    request: Request,
    *,
    api_confirmed: bool,
    key: str | None = None,
    workflow_id: str | None = None,
    claim: JobClaim | None = None,
) -> str:
    """Queue a run, opening its conversation if that is new. Raises Fenced for a stale `claim`."""
    if request.snapshot:
        store, root = store_of(engine.settings.home), Path(request.manifest.workspace_root)
        whole = bool(request.reproduce or workflow_id)  # tests need it, and a task has stored it
        snapshots.upload(engine.database, store, root, request.snapshot, whole=whole)
        if request.reproduce:
            origin = request.reproduce.origin
            packs.upload_origin(engine.database, store, origin, request.snapshot.tree)

    def plan(batch: Batch) -> str:
        if run_id := find_repeat(batch.connection, key, request):
            return run_id
        if claim:
            batch.changes.append(Change(claim.owner, fence=claim.fence))
        run_id = new_id("run")
        update = batch.find(spec.id) or batch.add(
            ConversationSubject(spec.id, spec, ConversationState()), review_store.new_row(spec)
        )
        update.change.attach("prompt", packed.prompt.encode())
        if history := packed.history_data:
            update.change.attach("prompt", history)
        for attachment in packed.bundle.attachments:
            update.change.attach("attachment", attachment.data)
        update.change.write(review_store.new_run_row(spec.id, run_id, request, key, workflow_id))
        submitted = RunSubmitted(run_id=run_id, api_confirmed=api_confirmed)
        batch.apply(update, submitted, "submission", run_id)
        return run_id

    run_id = engine.commit(plan)
    assert run_id
    return run_id


def wait_for(job: JobContext[Any], run_id: str) -> Run | None:
    """Return the run if it has ended. Otherwise return None, and requeue `job` until it does."""

    def ended(connection: Connection) -> Run | None:
        shown = show(connection, run_id, job.engine.redactor)
        return shown if shown.status.final else None

    stored = job.query(lambda connection: review_store.load_run(connection, run_id))
    return job.wait_for([stored.conversation_id], ended)


def files(connection: Connection, conversation_id: str, manifest: Manifest) -> dict[str, bytes]:
    """Return the stored bytes of each file in the manifest, by relative path."""
    return {
        file.relative_path: artifacts.get(
            connection, artifacts.named(conversation_id, file.sha256), private=True
        )
        for file in manifest.files
    }


def citable_files(connection: Connection, stored: review_store.StoredRun) -> dict[str, bytes]:
    """Return the files that a finding may cite, each as last sent in the conversation."""
    found: dict[str, bytes] = {}
    for run in review_store.runs_until(connection, stored):
        if run.progress.id == stored.progress.id or run.progress.outcome.answer:
            found |= files(connection, stored.conversation_id, run.request.manifest)
            found |= {
                file.path: artifacts.get(connection, file.artifact, private=True)
                for file in run.progress.outcome.cited
            }
    return found


def history_of(connection: Connection, stored: review_store.StoredRun) -> History:
    """Return what the run's review is compared with."""
    if (sha256 := stored.request.history_sha256) is None:
        return History()
    name = artifacts.named(stored.conversation_id, sha256)
    return History.model_validate_json(artifacts.get(connection, name, private=True))


def with_files(connection: Connection, stored: review_store.StoredRun) -> Request:
    """Return this run's request, or for a follow-up without files, the last one that had any."""
    requests = (run.request for run in reversed(review_store.runs_until(connection, stored)))
    return next((r for r in requests if r.manifest.files or r.snapshot), stored.request)


def file_caveats(connection: Connection, stored: review_store.StoredRun) -> tuple[str, ...]:
    """Return caveats on files the reviewer may have missed: this run's, else the last sent."""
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

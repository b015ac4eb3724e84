"""Stores a run with all that it will send, and shows one as GPT-Control's records do."""

import hashlib
import uuid
from dataclasses import dataclass

from sqlalchemy import Connection

from relay.base.errors import Refused
from relay.contracts.conversation import (
    ConversationSpec,
    Kind,
    Manifest,
    Request,
)
from relay.contracts.values import listing
from relay.engine import subjects
from relay.engine.steps import Engine, Transaction
from relay.reviews import prompt
from relay.reviews import store as review_store
from relay.reviews.attachments import Bundle
from relay.reviews.machine import RunSubmitted
from relay.store import artifacts, owners


@dataclass(frozen=True)
class Parcel:
    """A prompt and its files, ready for any transport."""

    kind: Kind
    question: str
    prompt: str
    bundle: Bundle
    manifest: Manifest

    @classmethod
    def of(cls, kind: Kind, text: str, bundle: Bundle) -> "Parcel":
        manifest = bundle.manifest
        whole = prompt.compose(text, bundle, manifest) if kind == "consult" else text
        return cls(kind, text, whole, bundle, manifest)

    def request(self, machine: str, base_urls: dict[str, str], **options: object) -> Request:
        return Request(
            kind=self.kind,
            prompt_sha256=hashlib.sha256(self.prompt.encode()).hexdigest(),
            question_sha256=hashlib.sha256(self.question.encode()).hexdigest(),
            manifest=self.manifest,
            context=tuple(a.name for a in self.bundle.attachments if not a.essential),
            omissions=self.bundle.omissions,
            machine=machine,
            base_urls=base_urls,
        ).but(**options)


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def earlier(connection: Connection, key: str | None, request: Request) -> str | None:
    """The run that was submitted under this key. Its verdict must not pass for other files'."""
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
        review_store.add(connection, spec)
        owners.lock(connection, spec.id)
        artifacts.put(connection, spec.id, "prompt", parcel.prompt.encode())
        for attachment in parcel.bundle.attachments:
            artifacts.put(connection, spec.id, "attachment", attachment.data)
        review_store.add_run(connection, spec.id, run_id, request, key, workflow_id)
        transaction = Transaction(connection, subjects.load(connection, spec.id))
        engine.advance(
            transaction,
            RunSubmitted(run_id=run_id, api_confirmed=api_confirmed),
            "submission",
            run_id,
        )
    engine.ring(transaction)
    return run_id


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

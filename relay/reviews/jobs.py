"""One turn of a conversation: send the manifest, keep the answer, check its evidence."""

import itertools
from pathlib import Path

from sqlalchemy import Connection

from relay.base.errors import Fenced, InvalidInput, NeedsUser, NoAnswer, RelayError, TryLater
from relay.contracts.conversation import Mark, Thread
from relay.contracts.values import clip
from relay.engine import outbox
from relay.engine.context import Hold
from relay.engine.heartbeat import Keeper
from relay.reviews import evidence, machine, prompt, runs
from relay.reviews import store as review_store
from relay.reviews.store import Conversation, StoredRun
from relay.store import artifacts
from relay.transports import registry
from relay.transports.base import Attachment, Provider, Reply, Turn
from relay.workflows import store as workflow_store

LOCK_RETRY_SECONDS = 0.25
IN_DOUBT = (
    "A worker was lost while the request went out, so it may have been sent and billed. "
    "Relay does not send it again; submit it anew if you want to."
)


def run(hold: Hold, keeper: Keeper) -> None:
    def load(connection: Connection) -> tuple[Conversation, StoredRun]:
        found = review_store.load(connection, hold.ticket.owner)
        outbox.fence(connection, hold.ticket)
        return found, review_store.load_run(connection, found.state.queue[0].id)

    talk, stored = hold.query(load)
    if not keeper.lock(hold.ticket, contested=talk.state.contested):
        return hold.query(
            lambda connection: outbox.requeue(connection, hold.ticket, LOCK_RETRY_SECONDS)
        )
    if stored.workflow_id and _has_ended(hold, stored.workflow_id):
        cancelled = machine.RunCancelled(by=stored.workflow_id, run_id=stored.progress.id)
        return hold.report(cancelled)
    # On any machine: files that were meant for a local server must not go to the runner's own.
    settings = hold.settings.with_base_urls(stored.request.base_urls)
    provider = registry.provider(talk.terms.transport, settings)
    try:
        if stored.progress.mark and not stored.progress.mark.accepted:
            raise NeedsUser(IN_DOUBT)
        hold.report(machine.RunStarted(version=provider.version()))
        reply = provider.ask(_turn(hold, talk, stored))
        if not (reply.text.strip() or reply.image_paths):
            raise NoAnswer("The answer is empty.", tokens=reply.tokens, retryable=True)
    except Fenced:
        _abandon_if_cancelled(hold, provider, stored)
        raise
    except TryLater:
        raise
    except RelayError as error:
        said = _keep(hold, error.text) if isinstance(error, NoAnswer) and error.text else None
        trouble = machine.Trouble(message=str(error), code=error.code, retryable=error.retryable)
        tokens = error.tokens if isinstance(error, NoAnswer) else 0
        return hold.report(machine.RunFailed(trouble=trouble, answer=said, tokens=tokens))
    return hold.report(_answered(hold, stored, reply))


def _has_ended(hold: Hold, workflow_id: str) -> bool:
    return (
        hold.query(lambda connection: workflow_store.load(connection, workflow_id)).state.ending
        is not None
    )


def _turn(hold: Hold, talk: Conversation, stored: StoredRun) -> Turn:
    request, progress, records = stored.request, stored.progress, itertools.count()
    if progress.unparsable:
        text, files = (
            prompt.repair(hold.get(progress.unparsable).decode(), progress.problem or ""),
            {},
        )
    else:
        text = hold.get(artifacts.named(talk.terms.id, request.prompt_sha256)).decode()
        files = hold.query(
            lambda connection: runs.files(connection, talk.terms.id, request.manifest)
        )

    def record(thread: Thread | None, mark: Mark | None) -> None:
        hold.report(machine.RunMarked(thread=thread, mark=mark), key=f"mark {next(records)}")

    return Turn(
        run_id=progress.id,
        conversation_id=talk.terms.id,
        kind=request.kind,
        prompt=text,
        attachments=[
            Attachment(name, data, name not in request.context) for name, data in files.items()
        ],
        stopped=hold.stopped,
        record=record,
        schema=prompt.SCHEMA if request.kind == "consult" else None,
        model=request.model,
        timeout=request.timeout,
        thread=talk.state.thread,
        transcript=hold.get(talk.state.session_file) if talk.state.session_file else None,
        mark=progress.mark,
        output_dir=Path(request.output_dir) if request.output_dir else None,
    )


def _answered(hold: Hold, stored: StoredRun, reply: Reply) -> machine.RunAnswered:
    report, problem = None, None
    caveats = (*stored.progress.outcome.caveats, *reply.caveats)  # a repair mends none of them
    if stored.request.kind == "consult":
        try:
            files = hold.query(lambda connection: runs.citable(connection, stored))
            unseen = hold.query(lambda connection: runs.unseen(connection, stored))
            report = evidence.report(reply.text, files).with_caveats(
                *dict.fromkeys((*unseen, *caveats))
            )
        except InvalidInput as error:
            problem = clip(str(error), 1000)
    outcome = machine.Outcome(
        answer=_keep(hold, reply.text),
        report=report,
        caveats=caveats,
        provider_conversation_id=reply.thread.id if reply.thread else None,
        provider_run_id=reply.provider_run_id,
        model=reply.model,
        image_urls=reply.image_urls,
        image_paths=reply.image_paths,
    )
    session_file = hold.put("session", reply.transcript) if reply.transcript else None
    return machine.RunAnswered(
        outcome=outcome,
        problem=problem,
        thread=reply.thread,
        session_file=session_file,
        tokens=reply.tokens,
    )


def _keep(hold: Hold, text: str) -> str:
    return hold.put("answer", text.encode(errors="replace"))


def _abandon_if_cancelled(hold: Hold, provider: Provider, stored: StoredRun) -> None:
    """A job that only changed hands must leave the answer alone, for its successor to fetch."""
    now = hold.query(
        lambda connection: review_store.load_run(connection, stored.progress.id)
    ).progress
    if now.status is machine.RunStatus.CANCELLED and now.mark:
        talk = hold.query(lambda connection: review_store.load(connection, stored.conversation_id))
        provider.abandon(talk.state.thread, now.mark)

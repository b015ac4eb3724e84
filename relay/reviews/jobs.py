"""One turn of a conversation: send the manifest, keep the answer, check its evidence."""

from pathlib import Path

from relay.base.errors import Fenced, InvalidInput, NeedsUser, NoAnswer, RelayError, TryLater
from relay.contracts.conversation import Mark, Thread
from relay.contracts.cost import Cost
from relay.contracts.review import Finding, Report
from relay.contracts.values import clip
from relay.engine.context import JobContext
from relay.reviews import comparison, evidence, machine, prompt, runs, snapshot_access
from relay.reviews import store as review_store
from relay.reviews.reproduction import answer as reproduction
from relay.reviews.store import StoredRun
from relay.reviews.subject import ConversationSubject
from relay.store import artifacts
from relay.transports import registry
from relay.transports.base import Attachment, Reply, TransportClient, Turn

LOCK_RETRY_SECONDS = 0.25
IN_DOUBT = (
    "A worker was lost while the request went out, so it may have been sent and billed. "
    "Relay does not send it again; submit it anew if you want to."
)
TurnJob = JobContext[ConversationSubject]


def run(context: TurnJob) -> None:
    conversation = context.subject
    stored = context.query(
        lambda connection: review_store.load_run(connection, conversation.state.queue[0].id)
    )
    if not context.heartbeat.lock(context.claim, contested=conversation.state.contested):
        return context.requeue(LOCK_RETRY_SECONDS)
    if stored.workflow_id and _has_ended(context, stored.workflow_id):
        cancelled = machine.RunCancelled(by=stored.workflow_id, run_id=stored.progress.id)
        return context.report(cancelled)
    # On any machine: files that were meant for a local server must not go to the runner's own.
    settings = context.settings.with_base_urls(stored.request.base_urls)
    client = registry.client(conversation.spec.transport, settings)
    try:
        if stored.progress.mark and not stored.progress.mark.accepted:
            raise NeedsUser(IN_DOUBT)
        context.report(machine.RunStarted(version=client.version()))
        reply = client.ask(_turn(context, conversation, stored))
        if not (reply.text.strip() or reply.image_paths):
            raise NoAnswer(
                "The answer is empty.", tokens=reply.tokens, cost=reply.cost, retryable=True
            )
    except Fenced:
        _abandon_if_cancelled(context, client, stored)
        raise
    except TryLater:
        raise
    except RelayError as error:
        said = (
            _store_answer(context, error.text)
            if isinstance(error, NoAnswer) and error.text
            else None
        )
        trouble = machine.RunError(message=str(error), code=error.code, retryable=error.retryable)
        failed = machine.RunFailed(trouble=trouble, answer=said)
        if isinstance(error, NoAnswer):
            failed = failed.but(tokens=error.tokens, cost=error.cost or Cost())
        return context.report(failed)
    return context.report(_answered(context, stored, reply))


def _has_ended(context: TurnJob, workflow_id: str) -> bool:
    return context.retry_on_outage(lambda: context.engine.load(workflow_id)).has_ended


def _turn(context: TurnJob, conversation: ConversationSubject, stored: StoredRun) -> Turn:
    request, progress = stored.request, stored.progress
    history = context.query(lambda connection: runs.history_of(connection, stored))
    schema = prompt.review_schema(tests=bool(request.reproduce), earlier=bool(history.shown))
    if progress.unparsable:
        text, files = (
            prompt.repair(
                context.get(progress.unparsable).decode(), progress.problem or "", schema
            ),
            {},
        )
    else:
        text = context.get(artifacts.named(conversation.spec.id, request.prompt_sha256)).decode()
        files = context.query(
            lambda connection: runs.files(connection, conversation.spec.id, request.manifest)
        )

    def record(thread: Thread | None, mark: Mark | None) -> None:
        context.report(machine.RunMarked(thread=thread, mark=mark))

    def save_unfinished(reply: Reply) -> None:
        unfinished = None
        if reply.thread and reply.transcript:
            file = context.put("session", reply.transcript)
            unfinished = machine.Unfinished(thread=reply.thread, session_file=file)
        context.report(
            machine.RunInterrupted(unfinished=unfinished, tokens=reply.tokens, cost=reply.cost)
        )

    session = progress.unfinished or conversation.state
    return Turn(
        run_id=progress.id,
        conversation_id=conversation.spec.id,
        kind=request.kind,
        prompt=text,
        attachments=[
            Attachment(name, data, name not in request.context) for name, data in files.items()
        ],
        write_snapshot=snapshot_access.writer(context, stored, files),
        stopped=context.stopped,
        record=record,
        schema=schema if request.kind == "consult" else None,
        model=request.model,
        timeout=request.timeout,
        thread=session.thread,
        transcript=context.get(session.session_file) if session.session_file else None,
        mark=progress.mark,
        output_dir=Path(request.output_dir) if request.output_dir else None,
        save_unfinished=save_unfinished,
        unfinished=progress.unfinished is not None,
    )


def _answered(context: TurnJob, stored: StoredRun, reply: Reply) -> machine.RunAnswered:
    report, problem, cited = None, None, {}
    caveats = (*stored.progress.outcome.caveats, *reply.caveats)  # a repair mends none of them
    if stored.request.kind == "consult":
        try:
            history = context.query(lambda connection: runs.history_of(connection, stored))
            cited = snapshot_access.cited_files(context, stored, reply.text, history.files)
            files = context.query(lambda connection: runs.citable_files(connection, stored)) | cited
            unseen = context.query(lambda connection: runs.file_caveats(connection, stored))
            report = _redact_invented_files(context, evidence.report(reply.text, files))
            sent = context.query(lambda connection: runs.with_files(connection, stored))
            report = report.but(unread=sent.unread or None)
            if stored.request.reproduce:
                report = reproduction.paired(report, reply.text)
            report = comparison.compared(report, reply.text, files, history, arrived=not caveats)
            report = reproduction.within_limits(report)
            report = report.with_caveats(*dict.fromkeys((*unseen, *caveats)))
        except InvalidInput as error:
            problem = clip(str(error), 1000)
    outcome = machine.Outcome(
        answer=_store_answer(context, reply.text),
        report=report,
        cited=tuple(
            machine.CitedFile(path=path, artifact=context.put("attachment", data))
            for path, data in cited.items()
        ),
        caveats=caveats,
        provider_conversation_id=reply.thread.id if reply.thread else None,
        provider_run_id=reply.provider_run_id,
        model=reply.model,
        image_urls=reply.image_urls,
        image_paths=reply.image_paths,
    )
    session_file = context.put("session", reply.transcript) if reply.transcript else None
    return machine.RunAnswered(
        outcome=outcome,
        problem=problem,
        thread=reply.thread,
        session_file=session_file,
        tokens=reply.tokens,
        cost=reply.cost,
    )


def _redact_invented_files(context: TurnJob, report: Report) -> Report:
    """An unsupported finding may cite no real file, so that name is the model's free text."""

    def redacted(finding: Finding) -> Finding:
        file = context.engine.redactor.text(finding.evidence.file)
        return finding.but(evidence=finding.evidence.but(file=file))

    return report.but(findings=tuple(f if f.supported else redacted(f) for f in report.findings))


def _store_answer(context: TurnJob, text: str) -> str:
    return context.put("answer", text.encode(errors="replace"))


def _abandon_if_cancelled(context: TurnJob, client: TransportClient, stored: StoredRun) -> None:
    """Abandon a cancelled run at the provider.

    If the job only moved to another worker, the answer is left for that worker to fetch.
    """
    now = context.query(
        lambda connection: review_store.load_run(connection, stored.progress.id)
    ).progress
    if now.status is machine.RunStatus.CANCELLED and now.mark:
        conversation = context.query(
            lambda connection: review_store.load(connection, stored.conversation_id)
        )
        client.abandon(conversation.state.thread, now.mark)

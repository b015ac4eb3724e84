"""The system job that tells one channel of an Attention, or of a workflow's end."""

from sqlalchemy import Connection

from relay.base.errors import (
    InvalidInput,
    NewerFormat,
    NotFound,
    TryLater,
    Unavailable,
    UnreadableRecord,
)
from relay.contracts import events
from relay.contracts.channel import Channel, News, Notice
from relay.contracts.cost import spending
from relay.contracts.values import clip, timestamp
from relay.engine import views as engine_views
from relay.engine.batch import Batch
from relay.engine.retries import RETRY_DELAYS
from relay.engine.routing import CONTROL
from relay.engine.steps import Engine
from relay.store import registry
from relay.store.redaction import Redactor
from relay.triggers import channels, subject
from relay.triggers import store as trigger_store
from relay.triggers.context import SystemJob
from relay.triggers.machine import (
    ProblemReported,
    Recovered,
    SystemJobSpec,
    is_system_job,
    system_job_id,
)
from relay.workflows import store as workflow_store
from relay.workflows.rules import evidence
from relay.workflows.state import State, Status

TITLE_LENGTH, MESSAGE_LENGTH, SENTENCE_LENGTH = 100, 1500, 600
QUIET_FAILURES = 3


def run(job: SystemJob) -> None:
    name, news, engine = job.spec.name.partition(":")[0], job.input(News), job.engine
    try:
        entry = job.query(lambda c: registry.get(c, registry.Kind.CHANNEL, name))
        notice = job.query(lambda connection: _compose(connection, news, engine))
    except NotFound as error:
        return job.finish(str(error))
    if notice is None:
        return job.finish("It was answered before anyone was told.")
    try:
        if news.occasion not in (channel := entry.read(Channel)).occasions:
            return job.finish("The channel does not want it.")
        channels.send(channel, notice, job.settings.environment())
    except NewerFormat:
        raise
    except (Unavailable, InvalidInput, UnreadableRecord) as error:
        if job.state.setbacks >= QUIET_FAILURES:
            reason = f"{error} `relay notify test {name}` tries it."
            job.commit(
                lambda batch: _set_channel_health(batch, name, ProblemReported(reason=reason))
            )
        if job.state.setbacks >= len(RETRY_DELAYS):
            return job.finish(f"Not sent: {error}")
        raise TryLater(str(error)) from None
    job.commit(lambda batch: _set_channel_health(batch, name, Recovered()))
    return job.finish("Sent.")


def resolve(engine: Engine, connection: Connection, name: str) -> None:
    """Resolve the channel's Attention, if it has one, in the caller's transaction."""
    engine.commit(lambda batch: _set_channel_health(batch, name, Recovered()), within=connection)


def _set_channel_health(batch: Batch, name: str, event: events.Event) -> None:
    """Open or resolve a channel's Attention. It has only one, however many notices fail."""
    spec = SystemJobSpec(
        id=system_job_id(registry.Kind.CHANNEL, name),
        title=f"The channel {name}",
        queue=CONTROL,
        standing=True,
    )
    found = trigger_store.find(batch.connection, spec.id)
    if bool(found and found.state.attention) != isinstance(event, ProblemReported):
        subject.put(batch, spec, event)


def _compose(connection: Connection, news: News, engine: Engine) -> Notice | None:
    def title(words: str, found: workflow_store.Workflow) -> str:
        objective = " ".join(engine.redactor.text(found.spec.objective).split())
        return f"{found.spec.run_id} {words}: {clip(objective, TITLE_LENGTH)}"

    if news.occasion == "attention":
        asked = engine_views.one_attention(connection, news.about)
        owner = asked["workflow_run_id"]
        if asked["status"] != "OPEN":
            return None
        waiting = None if is_system_job(owner) else workflow_store.load(connection, owner)
        return Notice(
            id=news.about,
            occasion=news.occasion,
            workflow_run_id=owner if waiting else None,
            title=title("needs you", waiting) if waiting else f"{owner} needs you",
            message=_message(asked["message"], waiting, engine.redactor),
            next=asked["next"],
            timestamp=asked["created_at"],
        )
    found = workflow_store.load(connection, news.about)
    assert found.state.ending
    return Notice(
        id=news.about,
        occasion=news.occasion,
        workflow_run_id=news.about,
        title=title(news.occasion, found),
        message=_message(found.state.ending.reason + _usage(found.state), found, engine.redactor),
        next=tuple(f"relay {command} {news.about}" for command in _commands(found)),
        timestamp=timestamp(found.updated_at),
    )


def _message(text: str, found: workflow_store.Workflow | None, redactor: Redactor) -> str:
    """Lead with the proof's sentence, if the last attempt has one, and leave room for `text`."""
    text = redactor.text(text)
    if proof := found and evidence.proof_of(found.state):
        sentence = redactor.text(proof.summary)
        text = f"{clip(sentence, SENTENCE_LENGTH)}\n{text.replace(sentence, '').strip()}"
    return clip(text, MESSAGE_LENGTH)


def _usage(state: State) -> str:
    spent = spending(state.tokens, state.cost.summary(state.tokens))
    return f"\nUsage: {spent}." if state.tokens else ""


def _commands(found: workflow_store.Workflow) -> list[str]:
    state = found.state
    diff = ["diff"] if state.work and state.work.changed else []
    if state.status is not Status.COMPLETED:
        return ["watch", *diff]
    is_patch = state.delivered and state.delivered.mode == "patch"
    return [*diff, *(["apply"] if diff and is_patch else []), "verify"]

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
from relay.contracts.receipt import NOT_GRADED
from relay.contracts.values import clip, timestamp
from relay.engine import views as engine_views
from relay.engine.batch import Batch
from relay.engine.retries import RETRY_DELAYS
from relay.engine.routing import CONTROL
from relay.engine.steps import Engine
from relay.store import registry
from relay.store.redaction import Redactor
from relay.triggers import channels, links, messages, subject
from relay.triggers import store as trigger_store
from relay.triggers.context import SystemJob
from relay.triggers.github.proposing import state as proposal_state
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
from relay.workspace import merged

TITLE_LENGTH, MESSAGE_LENGTH, SENTENCE_LENGTH = 100, 1500, 600
NAMED_COUNT = 10
QUIET_FAILURES = 3


def run(job: SystemJob) -> None:
    name, news = job.spec.name.partition(":")[0], job.input(News)
    try:
        entry = job.query(lambda c: registry.get(c, registry.Kind.CHANNEL, name))
        notice = job.query(lambda connection: _compose(connection, news, job))
    except NotFound as error:
        return job.finish(str(error))
    if notice is None:
        return job.finish("It was answered before anyone was told.")
    if news.occasion == "completed" and (opener := job.query(lambda c: _opener(c, news.about))):
        found = job.wait_for([news.about, opener], lambda c: proposal_state.settled(c, news.about))
        if found is None:
            return None
        notice = notice.but(pull_request=found.url)
    try:
        if news.occasion not in (channel := entry.read(Channel)).occasions:
            return job.finish("The channel does not want it.")
        channels.send(channel, messages.of(notice), job.settings.environment())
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


def _opener(connection: Connection, run_id: str) -> str | None:
    return proposal_state.job_of(workflow_store.load(connection, run_id).spec)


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


def _compose(connection: Connection, news: News, job: SystemJob) -> Notice | None:
    redactor, address = job.engine.redactor, links.dashboard(job.settings)
    if news.occasion == "attention":
        asked = engine_views.one_attention(connection, news.about)
        owner = asked["workflow_run_id"]
        if asked["status"] != "OPEN":
            return None
        found = None if is_system_job(owner) else workflow_store.load(connection, owner)
        notice = Notice(
            id=news.about,
            occasion=news.occasion,
            workflow_run_id=owner if found else None,
            title=f"{owner} needs you",
            message=_message(asked["message"], found, redactor),
            next=asked["next"],
            timestamp=asked["created_at"],
            project=asked["project"],
            person=asked["person"],
            link=links.page(address, owner),
        )
    else:
        found = workflow_store.load(connection, news.about)
        assert found.state.ending
        notice = Notice(
            id=news.about,
            occasion=news.occasion,
            workflow_run_id=news.about,
            title=f"{news.about} {news.occasion}",
            message=_message(found.state.ending.reason + _usage(found.state), found, redactor),
            next=_commands(found),
            timestamp=timestamp(found.updated_at),
            project=found.spec.project,
            person=found.spec.person,
            link=links.page(address, news.about),
        )
    return _with_work(notice, found, redactor) if found else notice


def _with_work(notice: Notice, found: workflow_store.Workflow, redactor: Redactor) -> Notice:
    """Add the objective, the files and the failing tests. A proof holds no hidden test's text."""
    work, proof = found.state.work, evidence.proof_of(found.state) or NOT_GRADED
    files = work.files if work else ()
    objective = messages.one_line(redactor.text(found.spec.title), TITLE_LENGTH)
    failures = (
        test.but(
            name=clip(redactor.text(test.name), SENTENCE_LENGTH),
            message=clip(redactor.text(test.message), SENTENCE_LENGTH),
        )
        for test in proof.failures[:NAMED_COUNT]
    )
    return notice.but(
        title=f"{notice.title}: {objective}",
        grade=proof.grade,
        files=tuple(map(redactor.known, files[:NAMED_COUNT])),
        file_count=len(files),
        failures=tuple(failures),
        failure_count=max(proof.totals.failures, len(proof.failures)),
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


def _commands(found: workflow_store.Workflow) -> tuple[str, ...]:
    run_id, origin, state = found.spec.run_id, found.spec.origin, found.state
    diff = [f"relay diff {run_id}"] if state.work and state.work.changed else []
    if state.status is not Status.COMPLETED:
        return f"relay watch {run_id}", *diff
    delivered, take = state.delivered, []
    if diff and delivered and delivered.mode == "patch":
        take = [f"relay apply {run_id}"]
    elif diff and delivered and delivered.commit and not (origin.mirror or found.spec.pull_request):
        take = [merged.command(origin.root, delivered.commit)]
    return *diff, *take, f"relay verify {run_id}"

"""Registers system jobs with the engine, and starts a notice for each piece of news."""

import uuid
from dataclasses import replace

from relay.base.errors import UnreadableRecord
from relay.contracts.attention import Attention
from relay.contracts.channel import NOTICE, Channel, News
from relay.contracts.events import Event
from relay.engine.batch import Batch, Update
from relay.engine.commits import EndJob, Share, StartJob
from relay.engine.context import JobContext
from relay.engine.retries import RETRY_DELAYS
from relay.engine.routing import CONTROL, RUNNER
from relay.engine.subjects import AnySubject, Effects, Feature, Subject
from relay.store import formats, registry
from relay.store.redaction import Redactor
from relay.triggers import machine
from relay.triggers import store as trigger_store
from relay.triggers.github.proposing import state as proposal_state
from relay.triggers.machine import SystemJobSpec, SystemJobState
from relay.workflows.subject import WorkflowSubject


class SystemJobSubject(Subject[SystemJobSpec, SystemJobState]):
    kind, spec_type, state_type = "errand", SystemJobSpec, SystemJobState

    def step(self, event: Event, redactor: Redactor) -> Effects[SystemJobState]:
        step = machine.step(self.spec, self.state, event)
        job = self._job(step.delay) if step.job else None
        return Effects(
            state=step.state,
            rows=[trigger_store.state_row(self.id, step.state)],
            job=job or (EndJob() if step.halt else None),
            wakes=step.halt
            or step.state.setbacks > self.state.setbacks
            or isinstance(event, machine.Woken),
        )

    def _job(self, delay: float) -> StartJob:
        """On a runner it takes turns with the tasks, or many pull requests would hold them up."""
        spec = self.spec
        share = Share(spec.person or "", f"{spec.kind} of {spec.project}", as_old_as=self.id)
        turn = share if spec.queue == RUNNER and not delay else None
        return StartJob(machine.SYSTEM_JOB, (spec.queue, *spec.needs), delay, turn)

    @property
    def attention(self) -> Attention | None:
        return self.state.attention


def add(batch: Batch, spec: SystemJobSpec, event: Event | None = None) -> Update:
    """Create a system job, and start it or else apply `event`. Its id must be free."""
    subject = SystemJobSubject(spec.id, spec, SystemJobState())
    update = batch.add(subject, trigger_store.spec_row(spec, new=True))
    batch.apply(update, event or machine.Started(), "relay", uuid.uuid4().hex)
    return update


def put(batch: Batch, spec: SystemJobSpec, event: Event | None = None) -> Update:
    """Like `add`, but an existing system job gets the new spec and is started again."""
    if (update := batch.find(spec.id)) is None:
        return add(batch, spec, event)
    update.subject = replace(update.subject, spec=spec)
    update.change.write(trigger_store.spec_row(spec, new=False))
    batch.apply(update, event or machine.Started(), "relay", uuid.uuid4().hex)
    return update


def _on_news(batch: Batch, about: AnySubject, news: News) -> None:
    """A workflow that has pushed gets its pull request's job in the commit that completes it."""
    if news.occasion == "completed" and isinstance(about, WorkflowSubject):
        target = about.spec.pull_request
        if target and proposal_state.has_pushed(about.state):
            put(batch, proposal_state.job_spec(about.spec, target))
    _start_notices(batch, about, news)


def _start_notices(batch: Batch, about: AnySubject, news: News) -> None:
    """Start a notice job for each channel, so that a broken channel holds up no other."""
    if isinstance(about, SystemJobSubject) and about.spec.kind == NOTICE:
        return  # or each notice that fails would start another
    for entry in registry.listed(batch.connection, registry.Kind.CHANNEL):
        if queue := _queue_for(entry, about, news):
            spec = SystemJobSpec(
                id=machine.system_job_id(NOTICE, f"{entry.name}:{news.about}"),
                title=f"The notice of {news.about}",
                queue=queue,
                order=formats.dump(news),
                patience=len(RETRY_DELAYS),  # the channel has one Attention for all its notices
            )
            put(batch, spec)


def _queue_for(entry: registry.Entry, about: AnySubject, news: News) -> str | None:
    """Return the queue for the channel's notice; None if it does not want this news.

    An unreadable channel is left for the job to report.
    """
    try:
        channel = entry.read(Channel)
    except UnreadableRecord:
        return CONTROL
    wanted = news.occasion in channel.occasions
    return (
        channel.queue if wanted and channel.covers(about.spec.person, about.spec.project) else None
    )


def _run_job(context: JobContext[SystemJobSubject]) -> None:
    from relay.triggers import jobs  # loads all that a trigger can start

    jobs.run(context)


FEATURE = Feature(
    SystemJobSubject,
    (machine.SYSTEM_JOB,),
    _run_job,
    logs_jobs=False,  # polls would fill the log
    on_news=_on_news,
)

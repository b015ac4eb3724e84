"""What the engine steps: a workflow, conversation or system job, with its machine and its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from sqlalchemy import Connection

from relay.contracts.attention import Attention
from relay.contracts.channel import NOTICE, News, Occasion
from relay.contracts.conversation import ConversationSpec
from relay.contracts.events import Event, Note, Request
from relay.contracts.spec import WorkflowSpec
from relay.engine import attention, routing
from relay.reviews import machine
from relay.reviews import store as review_store
from relay.store.events import Entry
from relay.store.redaction import Redactor
from relay.triggers import machine as system_job
from relay.triggers import store as trigger_store
from relay.workflows import events, needs, outcome
from relay.workflows import machine as workflow
from relay.workflows import store as workflow_store
from relay.workflows.state import Stage, State, Status

KINDS = (*Stage, machine.TURN, system_job.SYSTEM_JOB)
ENDINGS: dict[Status, Occasion] = {
    Status.COMPLETED: "completed",
    Status.FAILED: "failed",
    Status.CANCELLED: "cancelled",
}


@dataclass(frozen=True)
class NewJob:
    kind: str
    needs: tuple[str, ...]
    delay: float


@dataclass(frozen=True)
class Cascade:
    """What a graph asks of those of its nodes that have one of these statuses."""

    run_ids: Sequence[str]
    statuses: Sequence[Status]
    request: Request


@dataclass(frozen=True)
class Effects:
    job: NewJob | None
    halt: bool
    notes: Sequence[Note] = ()
    wakes: bool = False
    """It has come to rest, or left it, so the jobs that wait for it should look."""
    news: News | None = None
    """What a person should hear of."""
    cascade: Cascade | None = None


class Subject(Protocol):
    @property
    def id(self) -> str: ...

    def step(self, connection: Connection, event: Event, redactor: Redactor) -> Effects:
        """Step the machine, and save its state."""

    def place(self, entry: Entry) -> Entry:
        """Say which attempt and session an event belongs to."""

    def explain(self, runners: Sequence[routing.Runner]) -> str:
        """Why no runner takes its job."""


@dataclass
class WorkflowSubject:
    spec: WorkflowSpec
    state: State

    @property
    def id(self) -> str:
        return self.spec.run_id

    def step(self, connection: Connection, event: Event, redactor: Redactor) -> Effects:
        before, step = self.state, workflow.step(self.spec, self.state, event)
        after = step.state
        if after.attention and after.attention != before.attention:  # it may quote the contract
            after = after.but(
                attention=after.attention.but(message=redactor.text(after.attention.message))
            )
        receipt = outcome.receipt(self.spec, after).sealed() if after.status.final else None
        workflow_store.save(connection, self.id, after, receipt)
        news = _mirror(connection, self.id, before.attention, after.attention, event)
        self.state = after
        job = NewJob(step.job, needs.of(self.spec, after), step.delay) if step.job else None
        moved = after.status is not before.status and not (
            before.status.working and after.status.working
        )
        if moved and after.status.final and not self.spec.graph_id:
            news = News(occasion=ENDINGS[after.status], about=self.id)
        return Effects(job, step.halt, step.notes, moved, news, self._cascade(event))

    def _cascade(self, event: Event) -> Cascade | None:
        if not (nodes := self.state.open_nodes):
            return None
        if self.state.status.final:
            unfinished = [status for status in Status if not status.final]
            return Cascade(nodes, unfinished, events.Cancelled(by=self.id))
        if isinstance(event, events.Paused):
            queued = [s for s in Status if s.working or s is Status.WAITING_FOR_CAPABILITY]
            return Cascade(nodes, queued, event)
        return Cascade(nodes, [Status.PAUSED], event) if isinstance(event, events.Resumed) else None

    def place(self, entry: Entry) -> Entry:
        if (attempt := self.state.last) is None:
            return entry
        session = attempt.session or attempt.resumes
        return replace(
            entry, attempt_id=attempt.attempt_id, session_id=session.id if session else None
        )

    def explain(self, runners: Sequence[routing.Runner]) -> str:
        return needs.explain(self.spec, self.state, runners)


@dataclass
class ConversationSubject:
    spec: ConversationSpec
    state: machine.ConversationState

    @property
    def id(self) -> str:
        return self.spec.id

    def step(self, connection: Connection, event: Event, redactor: Redactor) -> Effects:
        step = machine.step(self.spec, self.state, event)
        self.state = step.state
        review_store.save(connection, self.id, step.state)
        for run in step.runs:
            review_store.save_run(connection, run)
        wanted = routing.turn_needs(self.spec.transport, self.spec.machine)
        job = NewJob(machine.TURN, wanted, step.delay) if step.job else None
        return Effects(job, step.halt, wakes=any(run.status.final for run in step.runs))

    def place(self, entry: Entry) -> Entry:
        return entry

    def explain(self, runners: Sequence[routing.Runner]) -> str:
        return routing.transport_problem(self.spec.transport, runners) or ""


@dataclass
class SystemJobSubject:
    spec: system_job.SystemJobSpec
    state: system_job.SystemJobState

    @property
    def id(self) -> str:
        return self.spec.id

    def step(self, connection: Connection, event: Event, redactor: Redactor) -> Effects:
        before, step = self.state, system_job.step(self.spec, self.state, event)
        self.state = after = step.state
        trigger_store.save(connection, self.id, after)
        news = _mirror(connection, self.id, before.attention, after.attention, event)
        job = NewJob(system_job.SYSTEM_JOB, (self.spec.queue,), step.delay) if step.job else None
        told = None if self.spec.kind == NOTICE else news  # or notices could breed
        return Effects(job, step.halt, wakes=step.halt, news=told)

    def place(self, entry: Entry) -> Entry:
        return entry

    def explain(self, runners: Sequence[routing.Runner]) -> str:
        return "An errand needs no runner."


def load(connection: Connection, owner: str) -> Subject:
    if system_job.is_system_job(owner):
        stored = trigger_store.load(connection, owner)
        return SystemJobSubject(stored.spec, stored.state)
    if owner.startswith("conv_"):
        talk = review_store.load(connection, owner)
        return ConversationSubject(talk.spec, talk.state)
    found = workflow_store.load(connection, owner)
    return WorkflowSubject(found.spec, found.state)


def _mirror(
    connection: Connection,
    owner: str,
    before: Attention | None,
    after: Attention | None,
    event: Event,
) -> News | None:
    raised = attention.mirror(connection, owner, before, after, event)
    return News(occasion="attention", about=after.attention_id) if raised and after else None

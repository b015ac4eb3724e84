"""What the engine steps: a workflow or a conversation, each joined to its machine and its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from sqlalchemy import Connection

from relay.contracts.conversation import ConversationTerms
from relay.contracts.terms import Terms
from relay.jobs import needs, routing
from relay.machines import conversation, outcome, workflow
from relay.machines.events import Event, Note
from relay.machines.state import Stage, State
from relay.store import conversations, workflows
from relay.store.events import Entry
from relay.store.redaction import Redactor

KINDS = (*Stage, conversation.TURN)


@dataclass(frozen=True)
class NewJob:
    kind: str
    needs: tuple[str, ...]
    delay: float


@dataclass(frozen=True)
class Effects:
    job: NewJob | None
    halt: bool
    notes: Sequence[Note] = ()
    wakes: str | None = None
    """The workflow whose review has just ended."""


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
    terms: Terms
    state: State

    @property
    def id(self) -> str:
        return self.terms.run_id

    def step(self, connection: Connection, event: Event, redactor: Redactor) -> Effects:
        before, step = self.state, workflow.step(self.terms, self.state, event)
        after = step.state
        if after.attention and after.attention != before.attention:  # it may quote the contract
            after = after.but(
                attention=after.attention.but(message=redactor.text(after.attention.message))
            )
        receipt = outcome.receipt(self.terms, after).sealed() if after.status.final else None
        workflows.save(connection, self.id, after, receipt)
        workflows.mirror_attention(connection, self.id, before, after, event)
        self.state = after
        job = NewJob(step.job, needs.of(self.terms, after), step.delay) if step.job else None
        return Effects(job, step.halt, step.notes)

    def place(self, entry: Entry) -> Entry:
        if (attempt := self.state.last) is None:
            return entry
        session = attempt.session or attempt.resumes
        return replace(
            entry, attempt_id=attempt.attempt_id, session_id=session.id if session else None
        )

    def explain(self, runners: Sequence[routing.Runner]) -> str:
        return needs.explain(self.terms, self.state, runners)


@dataclass
class ConversationSubject:
    terms: ConversationTerms
    state: conversation.ConversationState

    @property
    def id(self) -> str:
        return self.terms.id

    def step(self, connection: Connection, event: Event, redactor: Redactor) -> Effects:
        step, wakes = conversation.step(self.terms, self.state, event), None
        self.state = step.state
        conversations.save(connection, self.id, step.state)
        for run in step.runs:
            workflow_id = conversations.save_run(connection, run)
            wakes = wakes or (workflow_id if run.status.final else None)
        wanted = routing.turn_needs(self.terms.transport, self.terms.machine)
        job = NewJob(conversation.TURN, wanted, step.delay) if step.job else None
        return Effects(job, step.halt, wakes=wakes)

    def place(self, entry: Entry) -> Entry:
        return entry

    def explain(self, runners: Sequence[routing.Runner]) -> str:
        return routing.transport_problem(self.terms.transport, runners) or ""


def load(connection: Connection, owner: str) -> Subject:
    if owner.startswith("conv_"):
        talk = conversations.load(connection, owner)
        return ConversationSubject(talk.terms, talk.state)
    found = workflows.load(connection, owner)
    return WorkflowSubject(found.terms, found.state)

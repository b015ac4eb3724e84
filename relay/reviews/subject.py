"""Registers conversations with the engine: how a step is stored, and which job exists."""

from collections.abc import Sequence

from relay.contracts.conversation import ConversationSpec
from relay.contracts.events import Event
from relay.engine import routing
from relay.engine.commits import EndJob, Share, StartJob
from relay.engine.context import JobContext
from relay.engine.subjects import Effects, Feature, Subject
from relay.reviews import machine
from relay.reviews import store as review_store
from relay.reviews.machine import ConversationState
from relay.store.redaction import Redactor


class ConversationSubject(Subject[ConversationSpec, ConversationState]):
    kind, spec_type, state_type = "conversation", ConversationSpec, ConversationState

    def step(self, event: Event, redactor: Redactor) -> Effects[ConversationState]:
        step = machine.step(self.spec, self.state, event)
        kind, needs = machine.TURN, routing.turn_needs(self.spec.transport, self.spec.machine)
        if step.state.is_reproducing:
            kind, needs = machine.REPRODUCE, (routing.RUNNER, routing.SANDBOX)
        # Reviews have a share of their own, so that none queues behind the project's batch.
        share = Share(self.spec.person or "", f"reviews of {self.spec.project}")
        takes_turn = routing.RUNNER in needs and not step.delay
        job = StartJob(kind, needs, step.delay, share if takes_turn else None)
        return Effects(
            state=step.state,
            rows=[
                review_store.state_row(self.id, self.state, step.state),
                *(review_store.progress_row(run, self.state) for run in step.runs),
            ],
            job=job if step.job else (EndJob() if step.halt else None),
            wakes=any(run.status.final for run in step.runs),
        )

    @property
    def is_suspect(self) -> bool:
        return bool(self.state.queue) and self.state.queue[0].is_suspect

    def explain(self, runners: Sequence[routing.Runner]) -> str:
        if self.state.is_reproducing:
            return routing.sandbox_problem(runners) or ""
        return routing.transport_problem(self.spec.transport, runners) or ""


def _run_job(context: JobContext[ConversationSubject]) -> None:
    from relay.reviews import jobs  # loads every transport
    from relay.reviews.reproduction import jobs as reproducing

    (reproducing.run if context.claim.kind == machine.REPRODUCE else jobs.run)(context)


FEATURE = Feature(ConversationSubject, (machine.TURN, machine.REPRODUCE), _run_job)

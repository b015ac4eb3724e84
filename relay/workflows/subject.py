"""Registers workflows with the engine: how a step is stored, and which jobs exist."""

import logging
from collections.abc import Sequence

from relay.base.errors import RelayError
from relay.base.files import printable
from relay.contracts.attention import Attention
from relay.contracts.channel import News, Occasion
from relay.contracts.events import Event
from relay.contracts.receipt import digest_of
from relay.contracts.spec import WorkflowSpec
from relay.engine.batch import Batch, Update
from relay.engine.commits import Discard, EndJob
from relay.engine.context import JobContext
from relay.engine.routing import Runner
from relay.engine.subjects import AnySubject, Effects, Feature, Forward, Subject
from relay.store import artifacts
from relay.store.redaction import Redactor
from relay.workflows import columns, events, machine, needs, outcome, queueing
from relay.workflows import store as workflow_store
from relay.workflows.rules import checkpoints, steering, turns
from relay.workflows.state import Stage, State, Status

log = logging.getLogger(__name__)

ENDINGS: dict[Status, Occasion] = {
    Status.COMPLETED: "completed",
    Status.FAILED: "failed",
    Status.CANCELLED: "cancelled",
}


class WorkflowSubject(Subject[WorkflowSpec, State]):
    kind, spec_type, state_type = "workflow", WorkflowSpec, State

    def step(self, event: Event, redactor: Redactor) -> Effects[State]:
        step = machine.step(self.spec, self.state, event)
        spec, before, after = step.spec or self.spec, self.state, step.state
        if after.attention and after.attention != before.attention:  # it may quote the contract
            message = redactor.text(after.attention.message)
            after = after.but(attention=after.attention.but(message=message))
        ended = after.status.final and not before.status.final
        receipt = outcome.receipt(spec, after).sealed() if ended else None
        job = queueing.job(spec, after, step.job, step.delay) if step.job else None
        still_working = before.status.working and after.status.working
        gives_way = turns.precedence(after) > turns.precedence(before)
        rows = [workflow_store.spec_row(spec)] if step.spec else []
        rows.append(columns.after_step(spec, before, after, event, redactor))
        is_news = ended and not spec.graph_id
        return Effects(
            state=after,
            spec=step.spec,
            rows=[*rows, workflow_store.state_row(self.id, after, receipt)],
            job=job or (EndJob() if step.halt else None),
            notes=step.notes,
            wakes=gives_way or (after.status is not before.status and not still_working),
            news=News(occasion=ENDINGS[after.status], about=self.id) if is_news else None,
            forwards=_to_nodes(self.id, after, event),
            discards=list(map(_discard, checkpoints.superseded(before, after))),
        )

    def explain(self, runners: Sequence[Runner]) -> str:
        return needs.explain(self.spec, self.state, runners)

    @property
    def attention(self) -> Attention | None:
        """A racer's is not published, since its race asks once for all racers."""
        return None if self.spec.is_racer else self.state.attention

    @property
    def has_ended(self) -> bool:
        return self.state.ending is not None

    @property
    def attempt_id(self) -> str | None:
        return self.state.last.attempt_id if self.state.last else None

    @property
    def session_id(self) -> str | None:
        last = self.state.last
        session = last and (last.session or last.resumes)
        return session.id if session else None


def _discard(name: str) -> Discard:
    is_artifact = name.startswith(artifacts.SCHEME)
    return Discard("artifact", digest_of(name)) if is_artifact else Discard("tree", name)


def _to_nodes(run_id: str, state: State, event: Event) -> list[Forward]:
    """Pass a pause, resume or steer to the open nodes or racers, or cancel them at the end."""
    if isinstance(steer := event, events.Steered):
        return [
            Forward(node_id, steer, lambda n: not steering.obstacle(n.spec, n.state, steer.text))
            for node_id in state.open_nodes
        ]
    if isinstance(event, events.Rerun):
        cancel = events.Cancelled(by=event.by, text=f"{event.by} has it run again.")
        outdated = (run.run_id for run in state.attempts[-1].nodes if run.outdated)
        return [Forward(n, cancel, lambda node: not node.state.status.final) for n in outdated if n]
    if state.status.final:
        event, statuses = events.Cancelled(by=run_id), [s for s in Status if not s.final]
    elif isinstance(event, events.Paused):
        statuses = [s for s in Status if s.working or s is Status.WAITING_FOR_CAPABILITY]
    elif isinstance(event, events.Resumed):
        statuses = [Status.PAUSED]
    else:
        return []
    return [
        Forward(node_id, event, lambda node: node.state.status in statuses)
        for node_id in state.open_nodes
    ]


def _on_step(batch: Batch, before: AnySubject, update: Update) -> None:
    _sign_at_end(batch, before, update)
    spec, state = update.subject.spec, update.subject.state
    is_new = update.change.version is None
    has_ended = state.status.final and not before.state.status.final
    if spec.amends and not spec.graph_id and (is_new or has_ended):
        from relay.workflows import clearing  # loads Git and the reviews

        update.change.write(*clearing.follow_amendment(batch.connection, spec, state))


def _sign_at_end(batch: Batch, before: AnySubject, update: Update) -> None:
    """Sign the receipt in the commit that ends the workflow. Without a key it still ends."""
    after = update.subject
    if before.state.status.final or not after.state.status.final:
        return
    from relay.workflows import signing  # loads cryptography

    receipt = workflow_store.receipt_in(update.change)
    try:
        envelope = signing.sign(receipt, batch.settings.current())
    except (RelayError, OSError) as error:
        log.warning("The receipt of %s is not signed. %s", after.id, error)
        update.change.write(workflow_store.unsigned_row(after.id, receipt, printable(str(error))))
    else:
        update.change.write(workflow_store.signed_row(after.id, receipt, envelope))


def _run_job(context: JobContext[WorkflowSubject]) -> None:
    from relay.workflows.jobs import stages  # loads the sandbox and every executor

    stages.run(context)


FEATURE = Feature(WorkflowSubject, tuple(Stage), _run_job, on_step=_on_step)

"""`Step`, the result of one event, and the steps that pause a workflow or open an Attention."""

from dataclasses import dataclass, replace
from typing import Any

from relay.contracts.attention import Attention, AttentionType
from relay.contracts.authorization import SECURITY_FLAGS, Flag
from relay.contracts.events import Note
from relay.contracts.operations import Permission
from relay.contracts.spec import WorkflowSpec
from relay.workflows.rules import checkpoints, next_steps
from relay.workflows.state import Stage, State, Status


@dataclass(frozen=True)
class Step:
    """The next state, and what follows from it. A new job or `halt` ends the present job."""

    state: State
    job: Stage | None = None
    delay: float = 0
    halt: bool = False
    notes: tuple[Note, ...] = ()
    spec: WorkflowSpec | None = None
    """Replaces the workflow's spec: it has a new snapshot, or new settings."""

    def after(self, type: str, **payload: Any) -> "Step":
        """Return this step with a note for the event log, placed before its other notes."""
        return replace(self, notes=(Note(type=type, payload=payload), *self.notes))


def ask(
    spec: WorkflowSpec, state: State, attention_type: AttentionType, message: str, **subject: Any
) -> Step:
    """End the current job and open an Attention."""
    count = state.attention_count + 1
    attention = Attention(
        attention_id=f"ATT-{spec.run_id.removeprefix('W-')}-{count}",
        type=attention_type,
        message=message,
        **subject,
    )
    attention = attention.but(next_steps=next_steps.commands(spec, state, attention))
    status = Status.WAITING_FOR_APPROVAL if attention.is_approval else Status.WAITING_FOR_HUMAN
    if attention_type is AttentionType.CAPABILITY:
        status = Status.WAITING_FOR_CAPABILITY
    answered = state.question if state.reply else None  # the decider has yet to see both
    state = interrupted(state).but(
        status=status, attention=attention, attention_count=count, question=answered
    )
    note = "approval.requested" if attention.is_approval else "human.input_required"
    return Step(state, halt=True).after(note, attention=attention.model_dump(mode="json"))


def ask_open_question(spec: WorkflowSpec, state: State, question: str) -> Step:
    """Ask a question that a model worded, so that "yes" or "no" is not taken as a verdict."""
    step = ask(spec, state, AttentionType.DECISION, question)
    return replace(step, state=step.state.but(question=question))


def ask_approval(spec: WorkflowSpec, state: State, flag: Flag | None, message: str) -> Step:
    attention_type = (
        AttentionType.SECURITY if flag is None or flag in SECURITY_FLAGS else AttentionType.APPROVAL
    )
    return ask(spec, state, attention_type, message, required_authorization=flag)


def ask_permission(spec: WorkflowSpec, state: State, asked: Permission) -> Step:
    need = f"needs `{asked.flag}`" if asked.flag else "wants what Relay does not recognise"
    reason = f"\nIts reason: {asked.reason}" if asked.reason else ""
    return ask_approval(spec, state, asked.flag, f"The agent {need}: {asked.operation}{reason}")


def pause(state: State, *, awaits_news: bool = False) -> Step:
    paused = interrupted(state).but(status=Status.PAUSED, attention=None, awaits_news=awaits_news)
    return Step(paused, halt=True)


def as_paused_as(before: State, step: Step) -> Step:
    """Start no job if a person had paused the workflow. A decider's pause is over."""
    if before.status is not Status.PAUSED or before.awaits_news or step.job is None:
        return step
    return replace(step, state=pause(step.state).state, job=None, halt=True)


def interrupted(state: State) -> State:
    """Return the state with no job running.

    An attempt is queued again, to go on from its checkpoint, and is not used up.
    """
    if state.last and state.last.checkpoint:
        state = checkpoints.continuing_from(state, state.last.checkpoint)
    if state.last and state.last.status == "RUNNING":
        state = state.with_last(status="QUEUED")
    return state.but(delivering=False).with_landing(rounds=0)

"""Steering: a person's messages to a workflow's agent, and what becomes of work that lacks one.

A message is stored first. Work whose agent has not heard it goes back to the same session, and
never on to a review, a decision or a delivery.
"""

from collections.abc import Iterable

from relay.base import limits
from relay.base.errors import Refused
from relay.contracts.attention import AttentionType
from relay.contracts.decision import Action
from relay.contracts.spec import GRAPH, RACE, WorkflowSpec, is_agent
from relay.workflows import events
from relay.workflows.rules import budget, evidence, landing
from relay.workflows.rules.transitions import dispatch, next_executor
from relay.workflows.rules.waiting import Step, as_paused_as, ask
from relay.workflows.state import Session, Stage, State, Status, Steer


def obstacle(spec: WorkflowSpec, state: State, text: str = "") -> str | None:
    """Why the workflow cannot take a message now, if it cannot."""
    run_id, amend = spec.run_id, f'`relay amend {spec.run_id} "…"`'
    if state.status.final:
        return f"{run_id} is already {state.status}. To go on from its work, use {amend}."
    if not _has_agent(spec):
        return f"{run_id} has no agent to hear that. Once it has ended, use {amend}."
    if is_ending(state):
        return f"{run_id} is ending, and may have written its change. Then use {amend}."
    if not is_full(state, text):
        return None if _can_wait(spec, state) else _budget_problem(spec, state)
    return (
        f"{run_id} takes {limits.STEER_COUNT} messages and {limits.spell(limits.STEERS)} of text "
        f"at most. Once it has ended, use {amend}."
    )


def is_full(state: State, text: str) -> bool:
    size = len("".join((text, *(steer.text for steer in state.steers))).encode())
    return len(state.steers) >= limits.STEER_COUNT or size > limits.STEERS


def steered(spec: WorkflowSpec, state: State, event: events.Steered) -> Step:
    """Keep the message for the attempt that runs or comes next, or else follow up with it."""
    if problem := obstacle(spec, state, event.text):
        raise Refused(problem)
    following = added(state, [Steer(id=event.steer_id, by=event.by, text=event.text)])
    if _can_wait(spec, state):
        return Step(following)
    return as_paused_as(state, follow_up(spec, following))


def added(state: State, steers: Iterable[Steer]) -> State:
    """Add messages. One that is known stays as it is, and delivered once it was to anyone."""
    known = {steer.id: steer for steer in state.steers}
    for steer in steers:
        earlier = known.get(steer.id, steer)
        known[steer.id] = earlier.but(delivered=earlier.delivered or steer.delivered)
    return state.but(steers=tuple(known.values()))


def delivered(state: State, steer_id: str) -> State:
    return added(state, [s.but(delivered=True) for s in state.steers if s.id == steer_id])


def new_to(session: Session | None, state: State) -> list[Steer]:
    """The messages that an agent must be told when it goes on in this session, or in a new one."""
    return [steer for steer in state.steers if not (session and steer.id in session.heard)]


def caught_up(spec: WorkflowSpec, state: State) -> Step:
    """Follow up on checked work that lacks a message. If no agent can, a person must judge it."""
    problem = _budget_problem(spec, state) if _has_agent(spec) else "The task has no agent now."
    if problem is None:
        return follow_up(spec, state)
    said = (f"The work takes no account of a message. {problem}", evidence.question(spec, state))
    state = state.but(stage=Stage.DECIDE).with_landing(accepted=None)
    return ask(spec, state, AttentionType.FAILURE, "\n".join(filter(None, said)))


def follow_up(spec: WorkflowSpec, state: State) -> Step:
    """Send the work back to its agent, in an attempt that the budget does not count."""
    moved = landing.MOVED if state.landing and state.landing.accepted else None
    instructions = "\n".join(filter(None, (moved, state.reply)))
    return dispatch(spec, reopened(spec, state), Action.FOLLOW_UP, instructions)


def reopened(spec: WorkflowSpec, state: State) -> State:
    """Ready for an attempt that a person has caused: nothing that was asked or decided holds."""
    return budget.with_free_attempt(spec, state).but(
        stage=Stage.DECIDE, ending=None, question=None, reply=None, rejection=None
    )


def outlook(spec: WorkflowSpec, state: State) -> str:
    """When the agent will get a message that has just been stored."""
    if state.status is Status.PAUSED:
        return f"It is paused, so its agent gets it after `relay workflow resume {spec.run_id}`."
    if state.attention and state.attention.type is not AttentionType.CAPABILITY:
        return f"Its agent gets it once {state.attention.attention_id} is answered."
    if (executor := state.executor(spec)) in (GRAPH, RACE):
        return f"Its {'nodes' if executor == GRAPH else 'racers'} get it, unless they have ended."
    if state.status is Status.RUNNING:
        return "Its agent gets it at its next step."
    return "Its agent gets it as soon as a runner takes the attempt."


def listed(state: State) -> list[str]:
    """The messages, as a reviewer or a decider reads them."""
    return [f"{steer.heading}: {steer.text}" for steer in state.steers]


def _can_wait(spec: WorkflowSpec, state: State) -> bool:
    """Whether the message is only stored, as no attempt can or may be started for it now.

    An attempt that was cut off, and may have acted outside its copy, stays for a person to see.
    """
    attention = state.attention
    to_be_seen = attention and attention.type is AttentionType.RECOVERY
    return bool(
        state.stage is Stage.ATTEMPT
        or next_executor(spec, state, Action.FOLLOW_UP) in (GRAPH, RACE)
        or (to_be_seen and not evidence.verification_of(state))
    )


def is_ending(state: State) -> bool:
    has_failed = state.ending and state.ending.status is not Status.COMPLETED
    may_be_written = state.delivering or state.delivery_cut_off or state.writing
    return bool(has_failed or (may_be_written and state.stage is Stage.DELIVER))


def _budget_problem(spec: WorkflowSpec, state: State) -> str | None:
    spent = budget.attempt_problem(spec, budget.with_free_attempt(spec, state))
    return spent and f"{spent} So no agent of {spec.run_id} can act on a message."


def _has_agent(spec: WorkflowSpec) -> bool:
    return bool(spec.gap) and is_agent(spec.executor)

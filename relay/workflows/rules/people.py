"""What follows from a person's request: a cancel, a pause, a resume, a grant or a reply."""

from dataclasses import replace

from relay.base.errors import Refused
from relay.contracts.decision import Action
from relay.contracts.events import HumanReplied, Request
from relay.contracts.spec import GRAPH, RACE, WorkflowSpec, is_agent
from relay.contracts.wording import ACCEPT, REJECT
from relay.workflows import events
from relay.workflows.rules import budget, guards, landing, race, requests, rerun, steering, waiving
from relay.workflows.rules.transitions import dispatch, end, enter, finish, give_up, next_executor
from relay.workflows.rules.waiting import Step, pause
from relay.workflows.state import Delivered, Stage, State, Status

RELOADED = "A person has changed the settings that you work under. Go on with the task."


def requested(spec: WorkflowSpec, state: State, request: Request) -> Step:
    if isinstance(request, events.Steered):
        return steering.steered(spec, state, request)
    if isinstance(request, events.Rerun):
        spec = request.spec or spec
        return rerun.requested(spec, _without_forbidden_flags(spec, state), request)
    requests.check(spec, state, request)
    match request:
        case events.Cancelled():
            return give_up(state, Status.CANCELLED, request.text or f"Cancelled by {request.by}.")
        case events.Paused():
            return pause(state)
        case events.Reloaded():
            return replace(_reloaded(state, request), spec=request.spec)
        case events.AppliedByHand(merged=True) if state.attention and state.ending:
            return _without_delivery(state)
        case events.Resumed() if _is_held_by_findings(state):  # they may have been dismissed
            return enter(spec, state, Stage.REVIEW)
        case events.Resumed():
            return enter(spec, state, state.stage)
        case HumanReplied():
            return _replied(spec, state, request)
    assert state.attention
    flag = state.attention.required_authorization
    if isinstance(request, events.ApprovalGranted):
        return enter(spec, state.with_grant(flag, request.by), state.stage)
    assert isinstance(request, events.ApprovalDenied)
    if state.is_racing:
        return enter(spec, race.with_denial(state), state.stage)
    denied = f"{request.by} denied {f'`{flag}`' if flag else 'the operation'}. {request.text}"
    return end(spec, state, Status.FAILED, denied.strip())


def _is_held_by_findings(state: State) -> bool:
    review = state.last.review if state.last and state.stage is Stage.DECIDE else None
    return bool(state.attention and review and review.blocking)


def _without_forbidden_flags(spec: WorkflowSpec, state: State) -> State:
    """New settings may forbid what was granted under the old ones."""
    return state.but(granted=state.granted - spec.denied_flags)


def _reloaded(state: State, request: events.Reloaded) -> Step:
    """Go on with the work so far. What was checked or accepted under old settings no longer is."""
    spec, last = request.spec, state.last
    state = budget.extended(spec, _without_forbidden_flags(spec, state).with_work(request.work))
    state = state.with_landing(accepted=None, reply=None)
    if last is None or (state.ending and state.ending.status is not Status.COMPLETED):
        return enter(spec, state, state.stage)
    if state.stage is Stage.ATTEMPT:
        return enter(spec, state.with_last(start_tree=request.start_tree), Stage.ATTEMPT)
    goes_on = state.is_blocked and not (state.ending or budget.attempt_problem(spec, state))
    if state.stage is Stage.VERIFY or (last.claim and not goes_on):
        state = state.with_last(verification=None, review=None).but(ending=None)
        return enter(spec, state, Stage.VERIFY)
    action = Action.RETRY if spec.command else Action.FOLLOW_UP
    return dispatch(spec, state.but(question=None), action, RELOADED)


def _without_delivery(state: State) -> Step:
    has_work = state.ending and state.ending.status is Status.COMPLETED and state.work
    return finish(state.but(delivered=Delivered(mode="patch") if has_work else None))


def _replied(spec: WorkflowSpec, state: State, reply: HumanReplied) -> Step:
    word = requests.keyword(state, reply)
    if state.ending and word in ACCEPT | REJECT:  # delivery is blocked, and they do without it
        if word in REJECT:
            return give_up(state, Status.FAILED, f"Delivery was given up by {reply.by}.")
        return _without_delivery(state)
    if word in REJECT:
        return end(spec, state, Status.FAILED, f"Rejected by {reply.by}.")
    if word in ACCEPT:
        if problem := guards.unacceptable(state):
            raise Refused(
                f"The work cannot be accepted: {problem}. Reply with instructions instead."
            )
        return end(spec, state, Status.COMPLETED, f"Accepted by {reply.by}.", accepted_by=reply.by)
    if waiving.is_asked(state, reply):
        return enter(spec, waiving.waived(state, reply), Stage.REVIEW)
    if state.landing and state.landing.held and word != "retry":
        return landing.replied(spec, state, "" if word == "merge" else reply.text)
    if state.stage in (Stage.ATTEMPT, Stage.DELIVER):
        if word != "retry":
            raise Refused(
                f"No one can take instructions now. Use `relay workflow resume {spec.run_id}`."
            )
        return enter(spec, state, state.stage)
    state = budget.extended(spec, state)
    if spent := budget.attempt_problem(spec, state):
        raise Refused(f"{spent} Reply `accept` or `reject`, or run the task again with more.")
    switches = {f"retry {how}{name}": name for name in spec.known_agents for how in ("", "with ")}
    if word in switches and not is_agent(spec.executor):
        raise Refused("The work is a command, which no agent can take over. Reply `retry`.")
    if (word == "retry" or word in switches) and spec.gap:
        executor = switches.get(word, RACE if spec.race > 1 else None)
        return dispatch(spec, state, Action.RETRY, executor=executor)
    runs_nodes = (
        next_executor(spec, state, Action.FOLLOW_UP) in (GRAPH, RACE) and not state.open_question
    )
    if state.stage is not Stage.DECIDE or runs_nodes:  # there is nothing to decide on
        return dispatch(spec, state, Action.FOLLOW_UP, reply.text)
    return enter(spec, state.but(reply=reply.text, question=state.open_question), Stage.DECIDE)

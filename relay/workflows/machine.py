"""The life of a task, with no I/O in sight.

    attempt -> verify and grade -> [review] -> decide -> land -> deliver
       ^------ FOLLOW_UP, RETRY, a conflict -----'  '--> Attention

A workflow has at most one job and at most one open Attention. A graph is a workflow whose attempt
runs its nodes, and a race one whose attempt runs its racers. `rules/transitions.py` has the steps
that start a job or end the workflow, `rules/landing.py` those of a landing, and `rules/people.py`
those that follow from a person's request.
"""

from dataclasses import replace

from relay.contracts.attention import AttentionType
from relay.contracts.authorization import UNREPEATABLE_FLAGS
from relay.contracts.cost import Cost
from relay.contracts.decision import Action, Decision
from relay.contracts.events import (
    CapabilityMissing,
    Event,
    JobBlocked,
    JobDeferred,
    JobLost,
    JobReleased,
    Request,
)
from relay.contracts.result import Cause
from relay.contracts.review import Review
from relay.contracts.spec import ANY_AGENT, GRAPH, RACE, WorkflowSpec, is_agent
from relay.engine.retries import FULL_DISK_DELAY, LONGEST_DELAY, RETRY_DELAYS
from relay.workflows import events
from relay.workflows.rules import (
    amending,
    budget,
    checkpoints,
    evidence,
    graph,
    guards,
    landing,
    people,
    race,
    rerun,
    steering,
)
from relay.workflows.rules.transitions import (
    dispatch,
    end,
    enter,
    finish,
    next_executor,
    over_budget,
)
from relay.workflows.rules.waiting import (
    Step,
    ask,
    ask_approval,
    ask_open_question,
    ask_permission,
    interrupted,
    pause,
)
from relay.workflows.state import Checkpoint, Stage, State, Status

HAND_BACK = "The result says BLOCKED. Once that is seen to: agent-workflow task resume"


def step(spec: WorkflowSpec, state: State, event: Event) -> Step:
    """Apply one event. A person's request that makes no sense now raises Refused."""
    following = _step(spec, state, event)
    if spec.is_racer and (ending := race.ending(spec, following)):
        return finish(following.state.but(ending=ending))
    return following


def _step(spec: WorkflowSpec, state: State, event: Event) -> Step:
    if isinstance(event, Request):
        return people.requested(spec, state, event)
    if state.status.final:
        return Step(state)
    match event:
        case events.TaskCreated() if spec.gap:
            return dispatch(spec, state, Action.DISPATCH)
        case events.TaskCreated():
            return enter(spec, state, Stage.DECIDE)
        case events.ExecutorStarted():
            return _executor_started(state, event)
        case events.Checkpointed(checkpoint=checkpoint):
            return Step(checkpoints.recorded(state, checkpoint))
        case events.Used():
            return Step(state.with_usage(event.tokens, event.cost, event.seconds))
        case events.ExecutorSuspended():
            return _suspended(spec, state, event)
        case events.ExecutorInterrupted():
            return _continued(spec, state)
        case events.SteerDelivered(steer_id=steer_id):
            return Step(steering.delivered(state, steer_id))
        case events.RacerAsked():
            return race.asking(spec, state, event)
        case events.RaceTied():
            return enter(spec, state, Stage.VERIFY)
        case events.RacerCompared():
            return Step(race.compared(state, event).but(losses=0))
        case events.RaceWon():
            return Step(race.won(state, event)).after("result.created")
        case events.ExecutorEnded():
            return _attempt_ended(spec, state, event)
        case events.NodeEnded(node=run, tokens=tokens, cost=cost, seconds=seconds):
            state = steering.added(graph.recorded(state, run), event.steers)
            return Step(state.with_usage(tokens, cost, seconds).but(losses=0))
        case events.NodeStarted(node=run):
            return Step(graph.recorded(state, run))
        case events.NodesTakenOver():
            return Step(rerun.taken_over(state, event))
        case events.NodesWorking():
            return _job_started(state.with_last(status="RUNNING"), Status.RUNNING)
        case events.NodesWaiting():
            return Step(state.but(status=Status.WAITING_FOR_HUMAN, attention=None))
        case events.GraphStuck(failure=failure):
            state = state.with_last(status="FAILED", failure=failure).but(stage=Stage.DECIDE)
            return _ask_about_nodes(spec, state, failure.message)
        case events.VerificationStarted():
            return _job_started(state, Status.VERIFYING)
        case events.Verified(verification=verification):
            state = state.with_last(verification=graph.with_acceptances(state, verification))
            return _verified(spec, state.but(seconds=state.seconds + verification.spent))
        case events.Reviewed(review=review, tokens=tokens, cost=cost):
            state = state.but(reviews=state.reviews + 1).with_other_usage(tokens, cost)
            return _reviewed(spec, state.with_last(review=review), review)
        case events.DecisionRequested():
            return Step(state.but(decisions=state.decisions + 1))
        case events.DecisionMade():
            return _decided(spec, state.with_other_usage(event.tokens, event.cost), event)
        case events.Merged():
            return landing.merged(spec, state, event)
        case events.LandingHeld():
            return landing.edited(spec, state, event)
        case events.DeliveryStarted(tree=tree):
            return Step(state.but(delivering=True, writing=tree))
        case events.DeliveryCompleted(delivered=delivered):
            return finish(state.but(delivered=delivered))
        case JobBlocked(reason=reason):
            return ask(spec, state, AttentionType.FAILURE, reason)
        case JobDeferred():
            return _deferred(spec, state, event)
        case JobLost():
            return _lost(spec, _worker_gone(state).after_loss(event))
        case JobReleased():
            return _requeued(spec, _worker_gone(state))
        case events.Signal() if state.status is Status.PAUSED:
            state = state.but(news=event.text or event.type)
            return enter(spec, state, state.stage) if state.awaits_news else Step(state)
        case CapabilityMissing() if _can_switch_agent(spec, state):
            return enter(spec, state.with_last(executor=ANY_AGENT), Stage.ATTEMPT)
        case CapabilityMissing(reason=reason) if state.attention is None:
            # The job stays queued, so the workflow goes on by itself when a runner appears.
            return replace(ask(spec, state, AttentionType.CAPABILITY, reason), halt=False)
    return Step(state)


# Starting a job.


def _ask_about_nodes(spec: WorkflowSpec, state: State, problem: str) -> Step:
    """Ask a person before nodes run again, since some may have acted outside their copy."""
    return ask(spec, state, AttentionType.FAILURE, f"{problem}\n{graph.describe_retry(state)}")


def _can_switch_agent(spec: WorkflowSpec, state: State) -> bool:
    """Whether any agent may take the attempt: none was named, and no session is resumed."""
    if state.stage is not Stage.ATTEMPT or not spec.agents or state.attention:
        return False
    return state.attempts[-1].executor != ANY_AGENT and not state.attempts[-1].resumes


def _executor_started(state: State, event: events.ExecutorStarted) -> Step:
    facts = event.model_dump(include={"executor", "runner", "sandbox", "access"})
    state = state.with_last(status="RUNNING", executor_version=event.version, **facts)
    started, attempt = _job_started(state, Status.RUNNING), state.attempts[-1]
    if not (attempt.is_continued and attempt.work):
        return started
    files, same_session = len(attempt.work.files), attempt.resumes is not None
    return started.after("executor.continued", files=files, same_session=same_session)


def _job_started(state: State, status: Status) -> Step:
    """Set the status of a job that a runner began, and close any Attention that waited for one."""
    running = Step(state.but(status=status, attention=None))
    return running.after("capability.became_ready") if state.attention else running


# How jobs end.


def _suspended(spec: WorkflowSpec, state: State, event: events.ExecutorSuspended) -> Step:
    """Save the attempt's work and session to continue from, and ask for the permission."""
    saved = Checkpoint(work=event.work, session=event.session)
    state = checkpoints.continuing_from(state, saved, event.asked)
    return over_budget(spec, state) or ask_permission(spec, state, event.asked)


def _continued(spec: WorkflowSpec, state: State) -> Step:
    """Let the attempt go on in the job that it has, so that it keeps its runner's slot."""
    state = _queued(state)
    return over_budget(spec, state) or Step(state)


def _attempt_ended(spec: WorkflowSpec, state: State, event: events.ExecutorEnded) -> Step:
    attempt = state.attempts[-1]
    state = state.with_usage(0, Cost(), event.seconds).with_last(checkpoint=None)
    cause = event.failure.cause if isinstance(event, events.ExecutorFailed) else None
    if cause is Cause.SESSION_LOST and attempt.suspended and attempt.resumes and event.work:
        without_session = Checkpoint(work=event.work, session=None)
        state = checkpoints.continuing_from(state, without_session, attempt.asked)
        return enter(spec, interrupted(state), Stage.ATTEMPT).after("session.lost")
    if cause is Cause.SESSION_LOST and amending.resumes_earlier_session(attempt):
        anew = interrupted(state.with_last(resumes=None))
        return enter(spec, anew, Stage.ATTEMPT).after("session.lost")
    state = state.with_last(heard=event.heard)
    can_go_on = not cause and is_agent(attempt.executor) and not budget.job_problem(spec, state)
    if can_go_on and event.work and state.has_unheard:
        so_far = Checkpoint(work=event.work, session=event.session)
        return _continued(spec, checkpoints.continuing_from(state, so_far))
    state = state.with_last(
        work=event.work, session=event.session, model=event.model, warnings=event.warnings
    )
    if isinstance(event, events.ExecutorFailed):
        state = state.with_last(status="FAILED", failure=event.failure)
        if cause is Cause.SESSION_LOST:
            return enter(spec, state.with_last(session=None), Stage.DECIDE).after("session.lost")
        following = _ask_before_rerun(spec, state, Stage.DECIDE) or enter(spec, state, Stage.DECIDE)
    else:
        assert isinstance(event, events.ExecutorCompleted)
        state = budget.accounted(spec, state.with_last(status="COMPLETED", claim=event.claim))
        following = enter(spec, state, Stage.VERIFY).after("result.created")
    if event.session is None:
        return following
    return following.after("session.resumed" if attempt.resumes else "session.created")


def _verified(spec: WorkflowSpec, state: State) -> Step:
    if state.has_unheard:  # the winner or the last node had ended, or a budget was spent
        return steering.caught_up(spec, state)
    if state.landing and state.landing.accepted:
        if following := landing.checked(spec, state):
            return following
        state = state.with_landing(accepted=None, rounds=0)
    if state.work and state.work.unresolved and not state.is_blocked:
        return landing.unresolved(spec, state)
    is_candidate = not (guards.unacceptable(state) or evidence.lacks_a_test(spec, state))
    if is_candidate and guards.needs_review(spec, state):
        return enter(spec, state, Stage.REVIEW)
    return _to_decider(spec, state)


def _to_decider(spec: WorkflowSpec, state: State) -> Step:
    """Go on to the decider, unless the change is `altered`, which no decider may judge."""
    if (question := evidence.question(spec, state)) and not state.is_blocked:
        question += graph.reminder(state)
        return ask(spec, state.but(stage=Stage.DECIDE), AttentionType.DECISION, question)
    return enter(spec, state, Stage.DECIDE)


def _reviewed(spec: WorkflowSpec, state: State, review: Review) -> Step:
    """Send blocking findings back to the agent. Ask a person if the review is in doubt."""
    if not review.blocking:
        if review.doubt:
            doubts = (f"The review is no approval. {review.doubt}", evidence.question(spec, state))
            return ask(spec, state, AttentionType.FAILURE, "\n".join(filter(None, doubts)))
        return _to_decider(spec, state)
    state = state.but(stage=Stage.DECIDE)
    rounds = sum(bool(attempt.review and attempt.review.blocking) for attempt in state.attempts)
    if rounds >= spec.max_reviews:
        first = review.blocking[0]
        message = (
            f"The reviewer still objects after {rounds} rounds: {first.claim}\n"
            f"If that is wrong, `relay finding dismiss {first.id} --run {review.run_id} "
            f"--reason WHY`, and `relay workflow resume {spec.run_id}` to review it again."
        )
        return ask(spec, state, AttentionType.DECISION, message)
    return dispatch(spec, state, Action.FOLLOW_UP, "Address the reviewer's findings.")


def _decided(spec: WorkflowSpec, state: State, event: events.DecisionMade) -> Step:
    decision = event.decision and guards.amended(spec, state, event.decision)
    problem = guards.objection(spec, state, decision) if decision else event.problem
    if decision and not problem:
        state = state.but(question=None, reply=None, news=None, rejection=None)
        return _act(spec, state, decision, event.decider)
    if state.rejection is None:
        following = enter(spec, state.but(rejection=problem), Stage.DECIDE)
    else:
        message = f"The decider's answer was rejected twice: {problem}."
        following = ask(spec, state.but(rejection=None), AttentionType.DECISION, message)
    return following.after("decision.rejected", problem=problem)


def _act(spec: WorkflowSpec, state: State, decision: Decision, decider: str) -> Step:
    reason = decision.reason
    match decision.decision:
        case Action.DISPATCH | Action.FOLLOW_UP | Action.RETRY:
            if next_executor(spec, state, decision.decision) == GRAPH:
                return _ask_about_nodes(spec, state, f"The merged work is not enough. {reason}")
            narrowing, executor = decision.delegated_scope, decision.executor
            return dispatch(spec, state, decision.decision, reason, narrowing, executor)
        case Action.COMPLETE:
            return end(
                spec,
                state,
                Status.COMPLETED,
                reason,
                accepted_by=decider,
                rulings=decision.rulings,
            )
        case Action.FAIL:
            return end(spec, state, Status.FAILED, reason)
        case Action.ASK_HUMAN | Action.WAIT | Action.PAUSE if spec.handoff and state.is_blocked:
            return end(spec, state, Status.FAILED, f"{reason}\n{HAND_BACK}")
        case Action.ASK_HUMAN if decider != budget.RULES or state.is_blocked:
            return ask_open_question(spec, state, reason)
        case Action.ASK_HUMAN:
            return ask(spec, state, AttentionType.DECISION, reason)
        case Action.REQUEST_APPROVAL:
            assert decision.required_authorization
            return ask_approval(spec, state, decision.required_authorization, reason)
        case Action.WAIT | Action.PAUSE:
            return pause(state, awaits_news=True).after("workflow.paused", by=decider, text=reason)


def _deferred(spec: WorkflowSpec, state: State, event: JobDeferred) -> Step:
    if asking := _ask_before_rerun(spec, state):
        return asking
    if state.stage is Stage.DECIDE:  # a request that got no answer is no decision
        state = state.but(decisions=max(0, state.decisions - 1))
    if event.disk_full:
        return _scheduled(spec, _worker_gone(state), FULL_DISK_DELAY)  # it may have written part
    if state.deferrals >= len(RETRY_DELAYS):
        message = f"{event.reason} Relay tried {state.deferrals + 1} times."
        return ask(spec, state, AttentionType.FAILURE, message)
    delay = max(RETRY_DELAYS[state.deferrals], min(event.seconds or 0, LONGEST_DELAY))
    return _scheduled(spec, state.but(deferrals=state.deferrals + 1), delay)


def _scheduled(spec: WorkflowSpec, state: State, delay: float) -> Step:
    state = _queued(state)
    waiting = Step(state, job=state.stage, delay=delay).after("job.scheduled", seconds=delay)
    return over_budget(spec, state) or waiting


def _lost(spec: WorkflowSpec, state: State) -> Step:
    """The job touched only a copy, so it can be queued again."""
    if problem := state.loss_problem:
        message = f"The {state.stage} job {problem} It is parked."
        return over_budget(spec, state) or ask(spec, state, AttentionType.RECOVERY, message)
    if state.loss_delay:
        return _ask_before_rerun(spec, state) or _scheduled(spec, state, state.loss_delay)
    return _requeued(spec, state)


def _worker_gone(state: State) -> State:
    return state.but(delivering=False, delivery_cut_off=state.delivery_cut_off or state.delivering)


def _requeued(spec: WorkflowSpec, state: State) -> Step:
    return _ask_before_rerun(spec, state) or over_budget(spec, state) or Step(_queued(state))


def _queued(state: State) -> State:
    if state.stage is not Stage.ATTEMPT or state.attention:
        return state.but(delivering=False)
    return interrupted(state).but(status=Status.WAITING_FOR_EXECUTOR)


def _ask_before_rerun(spec: WorkflowSpec, state: State, then: Stage = Stage.ATTEMPT) -> Step | None:
    """Ask a person if an attempt that ended without a claim could act outside its copy."""
    risky = state.flags(spec) & UNREPEATABLE_FLAGS
    if state.stage is not Stage.ATTEMPT or not risky or state.executor(spec) in (GRAPH, RACE):
        return None
    message = f"An attempt with `{min(risky)}` was cut off. See what it did before it reruns."
    return ask(spec, state.but(stage=then), AttentionType.RECOVERY, message)

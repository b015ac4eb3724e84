"""The steps that start a stage's job or an attempt, and those that end a workflow."""

from typing import Any

from relay.contracts.attention import AttentionType
from relay.contracts.authorization import Flag
from relay.contracts.decision import Action, Narrowing
from relay.contracts.result import Cause, Failure
from relay.contracts.spec import GRAPH, RACE, WorkflowSpec, is_agent
from relay.workflows.rules import amending, budget, evidence, graph
from relay.workflows.rules.waiting import Step, ask, ask_approval
from relay.workflows.state import Attempt, Delivered, Ending, Stage, State, Status

CUT_OFF = "Its delivery was cut off, so some or all of the change may have been written."
STATUS_DURING = {
    Stage.ATTEMPT: Status.WAITING_FOR_EXECUTOR,
    Stage.VERIFY: Status.VERIFYING,
    Stage.REVIEW: Status.VERIFYING,
}


def enter(spec: WorkflowSpec, state: State, stage: Stage) -> Step:
    """Start the stage's job, unless it needs a flag that is off or a budget that is spent."""
    state = state.but(stage=stage, attention=None, awaits_news=False, losses=0, deferrals=0)
    state = state.with_landing(held=False)
    for flag, purpose in _flags_needed(spec, state):
        if flag in spec.denied_flags:
            return end(spec, state, Status.FAILED, f"{purpose}, which the workspace forbids.")
        if flag not in state.flags(spec):
            return ask_approval(spec, state, flag, f"{purpose}.")
    if over := over_budget(spec, state):
        return over
    return Step(state.but(status=STATUS_DURING.get(stage, Status.RUNNING)), job=stage)


def over_budget(spec: WorkflowSpec, state: State) -> Step | None:
    if (spent := budget.job_problem(spec, state)) is None:
        return None
    if state.stage is Stage.ATTEMPT:
        failure = Failure(cause=Cause.ERROR, message=spent)
        state = state.with_last(status="FAILED", failure=failure).but(stage=Stage.DECIDE)
    return ask(spec, state, AttentionType.FAILURE, spent)


def _flags_needed(spec: WorkflowSpec, state: State) -> list[tuple[Flag, str]]:
    if state.stage is Stage.ATTEMPT:
        return [(flag, f"The task needs `{flag}`") for flag in sorted(spec.needed_flags)]
    if state.stage is Stage.VERIFY and spec.config.setup and state.work and state.work.manifests:
        manifest = state.work.manifests[0]
        return [(Flag.NETWORK, f"{manifest} changed, and running `setup` afresh needs `network`")]
    return []


def dispatch(
    spec: WorkflowSpec,
    state: State,
    action: Action,
    instructions: str = "",
    narrowing: Narrowing | None = None,
    executor: str | None = None,
) -> Step:
    """Start an attempt. FOLLOW_UP keeps the session and the work so far; the others start anew."""
    if spent := budget.attempt_problem(spec, state):
        return ask(spec, state, AttentionType.FAILURE, spent + evidence.shortfall(spec, state))
    follows = action is Action.FOLLOW_UP
    carried = spec.origin.carried_tree if spec.amends or not state.attempts else None
    session = state.last.session if follows and state.last else None
    number = len(state.attempts) + 1
    executor = next_executor(spec, state, action, executor)
    attempt = Attempt(
        attempt_id=f"A-{spec.run_id.removeprefix('W-')}-{number}",
        number=number,
        executor=executor,
        start_tree=state.work.tree if follows and state.work else carried or spec.origin.tree,
        instructions=instructions,
        narrowing=narrowing,
        nodes=graph.standing(state) if executor == GRAPH else (),
        earlier=graph.earlier_runs(state) if executor == GRAPH else (),
        resumes=session if state.attempts else amending.first_session(spec),
    )
    state = state.but(attempts=(*state.attempts, attempt)).with_landing(accepted=None, rounds=0)
    return enter(spec, state, Stage.ATTEMPT).after(
        "task.delegated", number=number, action=action, executor=attempt.executor, gap=spec.gap
    )


def next_executor(
    spec: WorkflowSpec, state: State, action: Action, named: str | None = None
) -> str:
    """Choose the next attempt's executor.

    A graph runs its nodes, unless an agent follows up on their merged work. A race is run at the
    start, and again for as long as it has no winner.
    """
    if spec.race > 1 and not state.attempts:
        return RACE
    if not spec.nodes:
        return named or state.executor(spec)
    merged = action is Action.FOLLOW_UP and state.last and state.last.work
    if not (merged and is_agent(spec.executor)):
        return GRAPH
    return spec.executor if state.executor(spec) == GRAPH else state.executor(spec)


def end(spec: WorkflowSpec, state: State, status: Status, reason: str, **acceptance: Any) -> Step:
    """Record the outcome, then deliver any change or result file before the workflow finishes."""
    state = state.but(ending=Ending(status=status, reason=reason, **acceptance))
    has_work = status is Status.COMPLETED and state.work is not None
    if spec.result_path or (has_work and spec.delivery != "patch"):
        return enter(spec, state, Stage.DELIVER)
    return finish(state.but(delivered=Delivered(mode="patch") if has_work else None))


def give_up(state: State, status: Status, reason: str) -> Step:
    """End the workflow at once, without delivering anything more."""
    reason += f" {CUT_OFF}" if state.delivery_cut_off else ""
    return finish(state.but(ending=Ending(status=status, reason=reason)))


def finish(state: State) -> Step:
    assert state.ending
    status, reason = state.ending.status, state.ending.reason
    if state.last and state.last.status in ("QUEUED", "RUNNING"):
        state = state.with_last(status="CANCELLED", checkpoint=None)
    final = Step(state.but(status=status, attention=None, delivering=False), halt=True)
    return (
        final
        if status is Status.CANCELLED
        else final.after(f"workflow.{status.lower()}", reason=reason)
    )

"""A rerun: some of a graph's nodes run again, with those that depend on them. The rest stand.

The runs that are set aside stay in the attempt, as each node goes on from its earlier one.
"""

from collections.abc import Collection
from dataclasses import replace

from relay.base.errors import Refused
from relay.contracts.decision import Action
from relay.contracts.spec import GRAPH, WorkflowSpec
from relay.workflows import events
from relay.workflows.rules import budget, graph, steering
from relay.workflows.rules.transitions import dispatch, enter
from relay.workflows.rules.waiting import Step, as_paused_as
from relay.workflows.state import NodeRun, NodeRuns, Stage, State, Status


def requested(spec: WorkflowSpec, state: State, event: events.Rerun) -> Step:
    """Rerun the nodes of a graph that has not ended. `spec` is the one to go on under."""
    if problem := _obstacle(spec, state):
        raise Refused(problem)
    runs = set_aside(spec, state, event.node_ids)
    following = _with_outdated(steering.added(state, event.steers), event.node_ids)
    if state.stage is Stage.ATTEMPT:  # the new job fences one that is starting a dependent
        step = enter(spec, following, Stage.ATTEMPT)
    else:
        step = dispatch(spec, steering.reopened(spec, following), Action.RETRY)
    step = replace(step, state=step.state.with_last(**dict(runs)), spec=spec)
    return as_paused_as(state, step)


def taken_over(state: State, event: events.NodesTakenOver) -> State:
    """Give a new graph the runs and the messages of the ended one that it continues."""
    state = steering.added(state, event.steers).but(replaces=event.replaces)
    return state.with_last(**dict(event.runs))


def affected(spec: WorkflowSpec, state: State, node_ids: Collection[str]) -> list[str]:
    """These nodes, and all that start from their work."""
    above = graph.ancestors(spec, state)
    return [name for name in above if not {name, *above[name]}.isdisjoint(node_ids)]


def set_aside(spec: WorkflowSpec, state: State, node_ids: Collection[str]) -> NodeRuns:
    """Divide the newest runs into those that stand, and those from which a node goes on.

    One that has not ended is marked as outdated. It is set aside once it has been cancelled.
    """
    last = next(attempt for attempt in reversed(state.attempts) if attempt.executor == GRAPH)
    standing = {node.node_id for node in spec.nodes} - {*affected(spec, state, node_ids)}
    nodes, earlier = list[NodeRun](), list(last.earlier)
    for run in (each for each in last.nodes if each.run_id):
        was_cut_off = state.status.final and run.status not in (Status.COMPLETED, Status.FAILED)
        if run.node_id in standing and not was_cut_off:
            nodes.append(run)
        elif run.status.final or was_cut_off:
            earlier.append(run)
        else:
            nodes.append(run.but(outdated=True))
    return NodeRuns(
        nodes=tuple(nodes),
        earlier=_outdated(earlier, node_ids),
        serial=graph.is_serial(state),
    )


def _obstacle(spec: WorkflowSpec, state: State) -> str | None:
    run_id = spec.run_id
    if state.status.final or steering.is_ending(state):
        return f"{run_id} is ending. Try again once it has."
    if state.stage is Stage.ATTEMPT and state.executor(spec) != GRAPH:
        return f"An agent has the merged work of {run_id}. Steer it, or wait until it is done."
    spent = budget.attempt_problem(spec, budget.with_free_attempt(spec, state))
    return spent and f"{spent} Raise it in the graph's file or relay.toml."


def _with_outdated(state: State, node_ids: Collection[str]) -> State:
    """No earlier pass of these nodes may be reused."""
    attempts = (
        attempt.but(
            nodes=_outdated(attempt.nodes, node_ids), earlier=_outdated(attempt.earlier, node_ids)
        )
        for attempt in state.attempts
    )
    return state.but(attempts=tuple(attempts))


def _outdated(runs: Collection[NodeRun], node_ids: Collection[str]) -> tuple[NodeRun, ...]:
    return tuple(run.but(outdated=True) if run.node_id in node_ids else run for run in runs)

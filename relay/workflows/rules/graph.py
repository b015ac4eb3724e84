"""A graph's attempt: which nodes may start, from what, and when it is over.

Each node is a workflow of its own. Once their work is merged, the attempt goes on as any other.
"""

from relay.contracts.cost import SMALLEST
from relay.contracts.proof import Alteration
from relay.contracts.result import Cause, Failure, Verification
from relay.contracts.spec import COMMAND, GRAPH, RACE, Node, Policy, WorkflowSpec
from relay.contracts.values import clip, listing
from relay.workflows.state import Attempt, NodeRun, State, Status


def runs(state: State) -> dict[str, NodeRun]:
    """Return the node runs, by node id, of the newest attempt that ran the nodes."""
    found = next((a.nodes for a in reversed(state.attempts) if a.executor == GRAPH), ())
    return {run.node_id: run for run in found}


def recorded(state: State, run: NodeRun) -> State:
    """Return the state with `run` added to the last attempt, replacing the node's earlier entry."""
    known = {each.node_id: each for each in state.attempts[-1].nodes}
    if earlier := known.get(run.node_id):
        run = earlier.but(**dict(run))  # keeps the keys that only a newer release knows
    if run.outdated and run.status.final:  # a rerun has cancelled it, and it can now start again
        del known[run.node_id]
        aside = (*state.attempts[-1].earlier, run)
        return state.with_last(nodes=tuple(known.values()), earlier=aside)
    return state.with_last(nodes=tuple((known | {run.node_id: run}).values()))


def standing(state: State) -> tuple[NodeRun, ...]:
    """The passes that hold for another attempt, even if the snapshot has been renewed since."""
    if not (attempts := _attempts(state)) or _clashed(attempts[-1]):
        return ()
    return tuple(run for run in attempts[-1].nodes if run.status is Status.COMPLETED)


def earlier_runs(state: State) -> tuple[NodeRun, ...]:
    """Those that reruns have set aside. They outlast a retry, or a node would deploy unasked."""
    return attempts[-1].earlier if (attempts := _attempts(state)) else ()


def set_aside(state: State, node_id: str) -> NodeRun | None:
    """The run from which the node goes on, if a rerun has reached it."""
    return next((run for run in state.attempts[-1].earlier[::-1] if run.node_id == node_id), None)


def ancestors(spec: WorkflowSpec, state: State) -> dict[str, list[str]]:
    """Map each node to the nodes whose work it starts from, in merge order."""
    order = [node.node_id for node in spec.nodes]
    if is_serial(state):
        return {name: order[:at] for at, name in enumerate(order)}
    found: dict[str, list[str]] = {}
    for node in spec.nodes:
        above = {name for parent in node.depends_on for name in (parent, *found[parent])}
        found[node.node_id] = [name for name in order if name in above]
    return found


def ready(spec: WorkflowSpec, state: State) -> list[Node]:
    started, above = runs(state), ancestors(spec, state)
    passed = {name for name, run in started.items() if run.status is Status.COMPLETED}
    return [n for n in spec.nodes if n.node_id not in started and passed >= {*above[n.node_id]}]


def earlier_pass(state: State, node_id: str, start_tree: str) -> NodeRun | None:
    """Return the node's completed run on the same tree, if any, so that it need not run again."""
    wanted = (node_id, start_tree, Status.COMPLETED)
    earlier = (r for a in state.attempts for r in (*a.nodes, *a.earlier) if not r.outdated)
    return next((r for r in earlier if (r.node_id, r.start_tree, r.status) == wanted), None)


def with_allowance(spec: WorkflowSpec, state: State, own: Policy) -> Policy:
    """Return a node's policy within the graph's budgets.

    Nodes that start together share the tokens and money left.
    """
    running = [run for run in runs(state).values() if not run.status.final]
    starting = len(ready(spec, state))
    if spec.max_tokens:
        lent = sum(run.max_tokens or 0 for run in running)
        tokens = int(state.tokens_left(spec) - lent) // starting
        own = own.but(max_tokens=max(1, min(tokens, own.max_tokens or tokens)))
    if spec.max_cost:
        usd = (state.cost_left(spec) - sum(run.max_cost or 0 for run in running)) / starting
        own = own.but(max_cost=max(SMALLEST, min(usd, own.max_cost or usd)))
    if spec.max_seconds:
        seconds = min(state.seconds_left(spec), own.max_seconds or spec.max_seconds)
        own = own.but(max_seconds=max(1, seconds))
    return own


def failure(spec: WorkflowSpec, state: State) -> Failure | None:
    """Why the graph cannot be finished, once no node is running or ready."""
    started = runs(state)
    if not (failed := [run for run in started.values() if run.status is not Status.COMPLETED]):
        return None
    lines = [
        f"The node {run.node_id} ({run.run_id}) is {run.status}: {clip(run.summary, 300)}"
        if run.run_id
        else f"The node {run.node_id} cannot start. {run.summary}"
        for run in failed[:10]
    ]
    if blocked := [node.node_id for node in spec.nodes if node.node_id not in started]:
        lines.append(f"That blocks {listing(blocked, 10)}.")
    cause = Cause.NODE_FAILED if all(run.run_id for run in failed) else Cause.CONFLICT
    return Failure(cause=cause, message="\n".join(lines))


def with_acceptances(state: State, verification: Verification) -> Verification:
    """Allow the alterations of the merged work that a person accepted, edit for edit, in a node."""
    proof = verification.proof
    if proof is None or proof.totals.altered > len(proof.altered):
        return verification
    accepted = _accepted(state)
    altered = [a.but(allowed=True) if _identity(a) in accepted else a for a in proof.altered]
    altered.sort(key=lambda alteration: alteration.allowed)
    return verification.but(proof=proof.but(altered=tuple(altered)))


def reminder(state: State) -> str:
    """For a question about altered tests: which of them the person has accepted in a node."""
    lines = [
        f"\nIn the node {run.node_id}, {listing([a.name for a in run.accepted])} was accepted."
        for run in runs(state).values()
        if run.accepted
    ]
    return "".join(lines) + "\nThis question is about the merged work." * bool(lines)


def _accepted(state: State) -> set[tuple[str, ...]]:
    return {_identity(a) for run in runs(state).values() for a in run.accepted if a.edit}


def _identity(alteration: Alteration) -> tuple[str, ...]:
    return alteration.name, alteration.how, alteration.edit


def describe_retry(state: State) -> str:
    if state.attempts[-1].executor == RACE:
        return "`retry` runs the race again."
    if is_serial(state) or _clashed(_attempts(state)[-1]):
        return "`retry` runs the nodes one after another, each on the work of those before it."
    return "`retry` runs the nodes that have not passed."


def mending(spec: WorkflowSpec, state: State) -> list[str]:
    """For the Attention of a stuck graph: the commands that run one node again."""
    if not (state.last and state.last.executor == GRAPH and state.last.failure):
        return []
    by_agents = {node.node_id for node in spec.nodes if has_agent(node)}
    failed = [r for r in runs(state).values() if r.run_id and r.status is not Status.COMPLETED]
    amends = [f"relay amend {r.run_id} 'what to change'" for r in failed if r.node_id in by_agents]
    return [*amends[:3], f"relay rerun {spec.run_id} --graph FILE  # once you have edited it"]


def has_agent(node: Node) -> bool:
    return bool(node.policy.gap) and node.executor != COMMAND


def is_serial(state: State) -> bool:
    """Whether the nodes run one by one, since in parallel they would clash as they did before."""
    serial = clashed = False
    for attempt in _attempts(state):
        serial = (serial or clashed) if attempt.serial is None else attempt.serial
        clashed = _clashed(attempt)
    return serial


def _attempts(state: State) -> list[Attempt]:
    return [attempt for attempt in state.attempts if attempt.executor == GRAPH]


def _clashed(attempt: Attempt) -> bool:
    """Whether its nodes conflicted, or merged into work that was still not enough."""
    conflict = attempt.failure and attempt.failure.cause is Cause.CONFLICT
    return bool(conflict or attempt.work)

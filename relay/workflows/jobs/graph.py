"""A graph's attempt.

It starts the nodes that are ready, and sleeps until a node's status changes.
"""

from collections.abc import Sequence

from relay.base.errors import Conflict
from relay.contracts.events import Event
from relay.contracts.result import Cause, Claim, Failure, Verdict
from relay.contracts.spec import Node, WorkflowSpec
from relay.proof import named_files
from relay.workflows import events
from relay.workflows.intake import graph_successor, submission
from relay.workflows.jobs import children, node_rerun
from relay.workflows.jobs.capture import keep_in_scope
from relay.workflows.jobs.context import Job
from relay.workflows.rules import evidence, graph
from relay.workflows.state import NodeRun, Status
from relay.workspace.hidden import HiddenTests
from relay.workspace.merge import merge


def run(job: Job) -> None:
    while _advance(job):
        pass


def _advance(job: Job) -> bool:
    """Take one step. Return False once the job has ended or sleeps."""
    seen = children.statuses(job)
    if ended := children.first_ended(job, seen):
        job.report(_ended(job, ended))
        return True
    ready = graph.ready(job.spec, job.state)
    working = bool(ready) or not seen or any(status.working for status in seen.values())
    if children.update_status(job, working=working):
        return True
    if ready:
        _start(job, ready[0])
        return True
    if seen:
        return children.sleep(job, seen)
    job.report(_conclusion(job))
    return False


def _start(job: Job, node: Node) -> None:
    above = graph.ancestors(job.spec, job.state)[node.node_id]
    try:
        tree = _merged(job, above)
    except Conflict as error:
        run = NodeRun(node_id=node.node_id, status=Status.FAILED, summary=str(error))
        return job.report(events.NodeEnded(node=run))
    if earlier := graph.earlier_pass(job.state, node.node_id, tree):
        return job.report(events.NodeEnded(node=earlier))
    job.upload(tree)
    run = NodeRun(node_id=node.node_id, start_tree=tree)
    spec = _spec(job, node, tree)
    if set_aside := graph.set_aside(job.state, node.node_id):
        spec = node_rerun.continuing(job, node, spec, set_aside)
    return children.start(job, [(run, spec)])


def _spec(job: Job, node: Node, tree: str) -> WorkflowSpec:
    """Build a node's spec. Only the whole graph is reviewed and delivered, never a node.

    A node knows nothing of the hidden tests, since they judge the whole.
    """
    spec, state = job.spec, job.state
    done = graph.runs(state)
    told = [
        node.policy.context,
        *(f"The earlier part {name} reported: {done[name].summary}" for name in node.depends_on),
        state.attempts[-1].instructions,
    ]
    policy = graph.with_allowance(spec, state, node.policy).but(
        context="\n\n".join(filter(None, told)),
        checks=tuple(check for check in node.policy.checks if not _is_for_the_whole(job, check)),
    )
    trusted = spec.origin.graph_tree
    job.upload(snapshot := _hidden(job).taken_from(trusted) if trusted else _merged(job, ()))
    if (layout := spec.origin.layout) and spec.origin.hidden_tree:
        layout = layout.but(withheld=True)
    start = {"tree": tree, "graph_tree": snapshot, "hidden_tree": None, "layout": layout}
    return spec.but(
        **dict(policy),
        run_id=f"{spec.run_id}.{submission.slug(node.node_id)}",
        origin=spec.origin.but(**start, commit=None, branch=None),
        executor=node.executor or spec.executor,
        agents=() if node.executor else spec.agents,
        command=node.command,
        reviewers=(),
        delivery="patch",
        trigger=None,
        nodes=(),
        graph_id=spec.run_id,
        amends=None,
        amendment=None,
    )


def _is_for_the_whole(job: Job, check: str) -> bool:
    """Whether the graph runs this check, and a node cannot, as it names a hidden test."""
    names_one = not named_files.words_of(check).isdisjoint(_hidden(job).paths)
    return names_one and check in job.spec.checks


def _hidden(job: Job) -> HiddenTests:
    return HiddenTests(job.store, job.spec.origin.hidden_tree)


def _ended(job: Job, run: NodeRun) -> events.NodeEnded:
    found = children.load(job, run.run_id)
    state, claim = found.state, found.state.last.claim if found.state.last else None
    assert state.ending
    summary = claim.summary if claim and state.status is Status.COMPLETED else state.ending.reason
    proof = evidence.proof_of(state) if state.status is Status.COMPLETED else None
    run = children.as_ended(run, found, summary).but(
        accepted=tuple(proof.unallowed if proof else ())
    )
    steers = tuple(steer.but(node_id=run.node_id) for steer in state.steers)
    return events.NodeEnded(
        node=run, steers=steers, tokens=state.tokens, cost=state.cost, seconds=state.seconds
    )


def _conclusion(job: Job) -> Event:
    if failure := graph.failure(job.spec, job.state):
        return events.GraphStuck(failure=failure)
    try:
        tree = _merged(job, [node.node_id for node in job.spec.nodes])
    except Conflict as error:
        return events.GraphStuck(failure=Failure(cause=Cause.CONFLICT, message=str(error)))
    claim = Claim(status=Verdict.PASS, summary="Every node has completed, and their work merges.")
    heard = sorted({steer_id for run in graph.runs(job.state).values() for steer_id in run.heard})
    return events.ExecutorCompleted(work=keep_in_scope(job, tree), claim=claim, heard=tuple(heard))


def _merged(job: Job, names: Sequence[str]) -> str:
    """Return the graph's snapshot, less the hidden tests, with these nodes' changes merged in."""
    job.fetch(*job.spec.origin.trees, *(job.state.replaces.trees if job.state.replaces else ()))
    base = graph_successor.base_of_nodes(job.store, job.spec, job.state)
    start, done = _hidden(job).taken_from(base), graph.runs(job.state)
    tree = start
    for run in (done[name] for name in names):
        job.fetch(run.start_tree, run.tree)
        try:
            tree = merge(job.store, run.start_tree, tree, run.tree)
        except Conflict as paths:
            others = "those of another node" if tree != start else "later edits in the workspace"
            raise Conflict(
                f"The changes of {run.node_id} conflict with {others} in: {paths}."
            ) from None
    return tree

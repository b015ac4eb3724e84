"""What a graph and a race share: starting workflows of their own, and waiting for them."""

from collections.abc import Sequence

from sqlalchemy import Connection

from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import clip
from relay.engine.batch import Batch
from relay.engine.steps import report_in
from relay.workflows import events, service
from relay.workflows import store as workflow_store
from relay.workflows.deciders import packet
from relay.workflows.jobs.context import Job
from relay.workflows.rules import steering
from relay.workflows.state import NodeRun, State, Status

SUMMARY_LENGTH = 2000


def start(job: Job, children: Sequence[tuple[NodeRun, WorkflowSpec]]) -> None:
    """Create the workflows and record them in their parent in one commit, so none is untracked."""
    contract = job.get(job.spec.contract)

    def plan(batch: Batch) -> None:
        parent = batch.load(job.claim.owner)
        parent.change.artifacts |= job.unsaved
        for run, spec in children:
            run_id = service.add(batch, spec, contract)
            _pass_on_steers(batch, run_id, run.node_id, parent.subject.state)
            started = run.but(run_id=run_id, max_tokens=spec.max_tokens, max_cost=spec.max_cost)
            report_in(batch, parent, job.claim, events.NodeStarted(node=started), run.node_id)

    job.commit(plan)
    job.unsaved.clear()
    job.reload()


def _pass_on_steers(batch: Batch, run_id: str, node_id: str, parent: State) -> None:
    """Give a new child the messages that were for all children, or for an earlier run of it."""
    child = batch.load(run_id)
    for steer in parent.steers:
        obstacle = steering.obstacle(child.subject.spec, child.subject.state, steer.text)
        if steer.node_id in (None, node_id) and not obstacle:
            event = events.Steered(by=steer.by, text=steer.text, steer_id=steer.id)
            batch.apply(child, event, "relay", steer.id)


def statuses(job: Job) -> dict[str, Status]:
    """Those of this attempt's children whose end the parent has yet to record, by workflow id."""
    own = {run.run_id for run in job.state.attempts[-1].nodes}
    run_ids = [run_id for run_id in job.state.open_nodes if run_id in own]
    return job.query(lambda connection: _statuses(connection, run_ids))


def load(job: Job, run_id: str | None) -> workflow_store.Workflow:
    assert run_id
    return job.query(lambda connection: workflow_store.load(connection, run_id))


def first_ended(job: Job, seen: dict[str, Status]) -> NodeRun | None:
    ended = {run_id for run_id, status in seen.items() if status.final}
    return next((run for run in job.state.attempts[-1].nodes if run.run_id in ended), None)


def as_ended(run: NodeRun, child: workflow_store.Workflow, summary: str) -> NodeRun:
    """The summary reaches the packets of other workflows, which do not know its sessions."""
    assert child.receipt
    return run.but(
        status=child.state.status,
        tree=child.state.work.tree if child.state.work else run.start_tree,
        summary=clip(packet.session_redactor(child.state).text(summary), SUMMARY_LENGTH),
        heard=child.state.last.heard if child.state.last else (),
        receipt_sha256=child.receipt["sha256"],
    )


def update_status(job: Job, *, working: bool) -> bool:
    """Report that the children work, or all wait for a person. False if that was known."""
    if job.state.status is (Status.RUNNING if working else Status.WAITING_FOR_HUMAN):
        return False
    job.report(events.NodesWorking() if working else events.NodesWaiting())
    return True


def sleep(job: Job, seen: dict[str, Status]) -> bool:
    """Put the job to sleep until a child's status changes. True if one has already."""
    return bool(job.wait_for(list(seen), lambda c: _statuses(c, list(seen)) != seen or None))


def _statuses(connection: Connection, run_ids: Sequence[str]) -> dict[str, Status]:
    return {run_id: workflow_store.position(connection, run_id)[0] for run_id in run_ids}

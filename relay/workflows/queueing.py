"""Where a workflow's job stands in the queue. People take turns, and so do their projects."""

from relay.contracts.spec import WorkflowSpec
from relay.engine.commits import Share, StartJob
from relay.engine.routing import RUNNER
from relay.workflows import needs
from relay.workflows.state import Stage, State


def job(spec: WorkflowSpec, state: State, stage: Stage, delay: float) -> StartJob:
    """A follow-up is as old as its workflow, and a node or a racer as old as its parent."""
    wanted = needs.of(spec, state)
    # A person waits for an amendment, so it does not queue behind the project's batch.
    name = f"amendments of {spec.project}" if spec.amends else spec.project
    share = Share(spec.person or "", name, as_old_as=spec.graph_id or spec.run_id)
    takes_turn = RUNNER in wanted and not delay and _starts_work(state, stage)
    return StartJob(stage, wanted, delay, share if takes_turn else None)


def _starts_work(state: State, stage: Stage) -> bool:
    """Only that takes a turn: checks and an interrupted attempt finish what a turn has begun."""
    if state.last is None:  # a task that needs only reasoning
        return True
    return stage is Stage.ATTEMPT and state.last.runner is None

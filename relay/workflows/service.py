"""What the command line, the Python API and triggers do to workflows."""

from collections.abc import Sequence

from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import clip
from relay.engine.batch import Batch
from relay.engine.steps import Engine
from relay.store import artifacts
from relay.workflows import events
from relay.workflows import store as workflow_store
from relay.workflows.state import State
from relay.workflows.subject import WorkflowSubject

TITLE_LENGTH = 500


def create(
    engine: Engine,
    spec: WorkflowSpec,
    contract: bytes,
    *,
    keys: Sequence[str] = (),
    event: type[events.TaskCreated] = events.TaskCreated,
) -> str:
    """Start a workflow and return its id. If one of `keys` has started one, return that."""

    def plan(batch: Batch) -> str:
        earlier = workflow_store.launched(batch.connection, *keys) if keys else None
        return earlier or add(batch, spec, contract, next(iter(keys), None), event)

    run_id = engine.commit(plan)
    assert run_id
    return run_id


def add(
    batch: Batch,
    spec: WorkflowSpec,
    contract: bytes,
    key: str | None = None,
    event: type[events.TaskCreated] = events.TaskCreated,
) -> str:
    """Add a new workflow to a batch. Its id is `spec.run_id`, with a number if that is taken."""
    run_id = workflow_store.free_id(batch.connection, spec.run_id, spec.task_id)
    spec = spec.but(run_id=run_id, contract=artifacts.reference(run_id, contract))
    title = clip(batch.redactor.text(spec.objective), TITLE_LENGTH)
    row = workflow_store.new_row(spec, title, key)
    update = batch.add(WorkflowSubject(run_id, spec, State()), row)
    update.change.attach("contract", contract)
    batch.apply(update, event(), "submission", "created")
    return run_id

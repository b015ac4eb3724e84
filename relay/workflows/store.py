"""Workflow rows."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, exists, func, select, update
from sqlalchemy.dialects.postgresql import insert

from relay.base.errors import NotFound
from relay.contracts.spec import WorkflowSpec
from relay.store import formats
from relay.store.tables import jobs, workflows
from relay.workflows.state import Stage, State, Status

ADD = insert(workflows)
LOAD = select(workflows).where(workflows.c.run_id == bindparam("id"))
SAVE = update(workflows).where(workflows.c.run_id == bindparam("id")).values(updated_at=func.now())


@dataclass(frozen=True)
class Workflow:
    spec: WorkflowSpec
    state: State
    receipt: dict[str, Any] | None
    created_at: datetime
    updated_at: datetime


def add(connection: Connection, spec: WorkflowSpec, title: str, key: str | None = None) -> None:
    state = State()
    row = {
        "run_id": spec.run_id,
        "task_id": spec.task_id,
        "title": title,
        "launch_key": key,
        "trigger": spec.trigger,
        "status": state.status,
        "terms": formats.dump(spec),
        "state": formats.dump(state),
    }
    connection.execute(ADD, row)


def launched(connection: Connection, key: str) -> str | None:
    """The workflow with this key. Until the transaction ends, no other can make one."""
    connection.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(key, 0))))
    found = select(workflows.c.run_id).where(workflows.c.launch_key == key)
    run_id: str | None = connection.scalar(found)
    return run_id


def count_runs(connection: Connection, run_id: str, task_id: str) -> int:
    """How often the task has run as `run_id` or a numbered successor."""
    named = workflows.c.run_id.startswith(run_id, autoescape=True)
    return connection.scalar(select(func.count()).where(named, workflows.c.task_id == task_id)) or 0


def last_started_by(connection: Connection, trigger: str) -> tuple[str, Status] | None:
    query = select(workflows.c.run_id, workflows.c.status).where(workflows.c.trigger == trigger)
    row = connection.execute(query.order_by(workflows.c.created_at.desc()).limit(1)).first()
    return (row.run_id, Status(row.status)) if row else None


def unfinished(connection: Connection, trigger: str) -> dict[str, Status]:
    """The workflows of this trigger that have not ended."""
    query = select(workflows.c.run_id, workflows.c.status).where(
        workflows.c.trigger == trigger, workflows.c.status.in_([s for s in Status if not s.final])
    )
    return {run_id: Status(status) for run_id, status in connection.execute(query)}


def load(connection: Connection, run_id: str) -> Workflow:
    row = connection.execute(LOAD, {"id": run_id}).first()
    if row is None:
        hint = (
            "conversation show` shows a run" if run_id.startswith("run_") else "status` lists them"
        )
        raise NotFound(f"There is no workflow {run_id}. `relay {hint}.")
    spec, state = (
        formats.load(WorkflowSpec, row.terms, run_id),
        formats.load(State, row.state, run_id),
    )
    return Workflow(spec, state, row.receipt, row.created_at, row.updated_at)


def position(connection: Connection, run_id: str) -> tuple[Status, Stage]:
    """A waiting graph counts as running from the moment that a node has woken its job."""
    awake = exists().where(jobs.c.owner == run_id, jobs.c.waits_for.is_(None))
    query = select(workflows.c.status, workflows.c.state["stage"].astext, awake)
    status, stage, woken = connection.execute(query.where(workflows.c.run_id == run_id)).one()
    woken &= status == Status.WAITING_FOR_HUMAN
    return Status.RUNNING if woken else Status(status), Stage(stage)


def save(connection: Connection, run_id: str, state: State, receipt: dict[str, Any] | None) -> None:
    values = {"id": run_id, "status": state.status, "state": formats.dump(state)}
    connection.execute(SAVE, {**values, "receipt": receipt} if receipt else values)


def waiting_on(connection: Connection, run_id: str, state: State) -> tuple[str, State]:
    """The workflow whose Attention holds this one up: itself, or else a node of its graph."""
    if state.status is Status.WAITING_FOR_HUMAN and state.attention is None:
        for node in state.open_nodes:
            if (found := load(connection, node).state).attention:
                return node, found
    return run_id, state

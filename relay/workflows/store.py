"""Workflow rows."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, exists, func, or_, select

from relay.base.errors import NotFound
from relay.contracts.receipt import in_order
from relay.contracts.spec import Origin, WorkflowSpec
from relay.engine.commits import NOW, Change, Row
from relay.store import direct, formats
from relay.store.tables import jobs, workflows
from relay.workflows.state import Stage, State, Status

IS_TAKEN = "SELECT (SELECT id FROM owners WHERE id = $1)"
LOAD = select(workflows).where(workflows.c.run_id == bindparam("id"))
# Keys of the `receipt` column that are no part of the receipt.
ENVELOPE, UNSIGNED = "envelope", "unsigned"


@dataclass(frozen=True)
class Workflow:
    spec: WorkflowSpec
    state: State
    receipt: dict[str, Any] | None
    created_at: datetime
    updated_at: datetime
    envelope: dict[str, Any] | None = None
    """The signed receipt."""
    unsigned: str | None = None
    """Why the receipt could not be signed."""
    pull_request: str | None = None
    """The URL of the one that has its commit."""


def new_row(spec: WorkflowSpec, title: str, launch_key: str | None) -> Row:
    """A new workflow's row, to which its first step adds the state."""
    values = {
        "task_id": spec.task_id,
        "title": title,
        "launch_key": launch_key,
        "trigger": spec.trigger,
        "person": spec.person,
        "project": spec.project,
        "terms": formats.dump(spec),
    }
    return Row(workflows, spec.run_id, values, new=True)


def spec_row(spec: WorkflowSpec) -> Row:
    return Row(workflows, spec.run_id, {"terms": formats.dump(spec)})


def state_row(run_id: str, state: State, receipt: dict[str, Any] | None) -> Row:
    values = {"status": state.status, "state": formats.dump(state), "updated_at": NOW}
    return Row(workflows, run_id, {**values, "receipt": receipt} if receipt else values)


def receipt_in(change: Change) -> dict[str, Any]:
    """The receipt that `state_row` has put into the change that ends a workflow."""
    return dict(change.rows[workflows.name, change.owner].values["receipt"])


def signed_row(run_id: str, receipt: dict[str, Any], envelope: dict[str, Any]) -> Row:
    return Row(workflows, run_id, {"receipt": {**receipt, ENVELOPE: envelope}})


def unsigned_row(run_id: str, receipt: dict[str, Any], reason: str) -> Row:
    return Row(workflows, run_id, {"receipt": {**receipt, UNSIGNED: reason}})


def pull_request_row(run_id: str, url: str) -> Row:
    return Row(workflows, run_id, {"pull_request": url})


def free_id(connection: Connection, name: str, task_id: str) -> str:
    """Return an unused workflow id: `name`, or else `name-2`, `name-3`…"""
    run_id, number = name, 1
    while direct.value(connection, IS_TAKEN, run_id):
        named = workflows.c.run_id.startswith(name, autoescape=True)
        earlier = connection.scalar(
            select(func.count()).where(named, workflows.c.task_id == task_id)
        )
        number = max(number, earlier or 0) + 1
        run_id = f"{name}-{number}"
    return run_id


def launched(connection: Connection, *keys: str) -> str | None:
    """Return the id of the workflow that was started under one of these keys, if any."""
    found = select(workflows.c.run_id).where(workflows.c.launch_key.in_(keys))
    run_id: str | None = connection.scalar(found)
    return run_id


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


def landing_in(connection: Connection, origin: Origin) -> dict[str, State]:
    """The states of the working workflows that have begun to land in the same working tree."""
    state, terms = workflows.c.state, workflows.c.terms
    has_begun = or_(
        func.jsonb_typeof(state["landing"]) == "object",
        state.contains({"delivering": True}),
        state.contains({"delivery_cut_off": True}),
    )
    place = {"delivery": "apply", "origin": {"machine": origin.machine, "root": origin.root}}
    working = workflows.c.status.in_([status for status in Status if status.working])
    query = select(workflows.c.run_id, state).where(working, has_begun, terms.contains(place))
    return {run_id: formats.load(State, row, run_id) for run_id, row in connection.execute(query)}


def awaited_by(connection: Connection, run_id: str) -> list[str]:
    """The ids of those that the workflow's job sleeps for."""
    return connection.scalar(select(jobs.c.waits_for).where(jobs.c.owner == run_id)) or []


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
    if row.receipt is None:
        return Workflow(spec, state, None, row.created_at, row.updated_at)
    receipt = dict(row.receipt)
    signature = receipt.pop(ENVELOPE, None), receipt.pop(UNSIGNED, None)
    times = row.created_at, row.updated_at
    return Workflow(spec, state, in_order(receipt), *times, *signature, row.pull_request)


def position(connection: Connection, run_id: str) -> tuple[Status, Stage]:
    """Return the status and stage.

    A waiting graph counts as running once a node has woken its job.
    """
    awake = exists().where(jobs.c.owner == run_id, jobs.c.waits_for.is_(None))
    query = select(workflows.c.status, workflows.c.state["stage"].astext, awake)
    status, stage, woken = connection.execute(query.where(workflows.c.run_id == run_id)).one()
    woken &= status == Status.WAITING_FOR_HUMAN
    return Status.RUNNING if woken else Status(status), Stage(stage)


def waiting_on(connection: Connection, run_id: str, state: State) -> tuple[str, State]:
    """Return the id and state of the workflow that waits for a person: this one, or its node."""
    if state.status is Status.WAITING_FOR_HUMAN and state.attention is None:
        for node in state.open_nodes:
            if (found := load(connection, node).state).attention:
                return node, found
    return run_id, state

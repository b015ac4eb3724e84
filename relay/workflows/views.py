"""Workflows, events and Attention as JSON documents, for people and programs. All are redacted."""

from sqlalchemy import Connection, func, select

from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import clip, timestamp
from relay.contracts.wait import Wait
from relay.engine.views import Document, attention, event
from relay.reviews import reports
from relay.reviews import waits as review_waits
from relay.store import events
from relay.store.redaction import Redactor
from relay.store.tables import attention as attention_table
from relay.store.tables import conversations, runs
from relay.store.tables import workflows as workflows_table
from relay.workflows import lineage, outcome, waits
from relay.workflows import store as workflow_store
from relay.workflows.rules import graph
from relay.workflows.state import Attempt, NodeRun, State


def overview(connection: Connection, limit: int, lease_seconds: float) -> Document:
    table = workflows_table.c
    columns = (
        table.run_id,
        table.task_id,
        table.title,
        table.person,
        table.project,
        table.status,
        table.created_at,
        table.updated_at,
        table.grade,
    )
    rows = connection.execute(select(*columns).order_by(table.created_at.desc()).limit(limit)).all()
    found = waits.of(connection, [row.run_id for row in rows], lease_seconds)
    listed = [
        {
            "run_id": row.run_id,
            "state": row.status,
            "waiting_for": _document(found.get(row.run_id)),
            "grade": row.grade,
            "objective": row.title,
            "task_id": row.task_id,
            "person": row.person,
            "project": row.project,
            "created_at": timestamp(row.created_at),
            "updated_at": timestamp(row.updated_at),
        }
        for row in rows
    ]
    waiting = select(func.count()).where(attention_table.c.resolved_at.is_(None))
    return {
        "workflows": listed,
        "runs": _latest_runs(connection, limit, lease_seconds),
        "open_attention": connection.scalar(waiting),
    }


def _document(wait: Wait | None) -> Document | None:
    return wait.document() if wait else None


def _latest_runs(connection: Connection, limit: int, lease_seconds: float) -> list[Document]:
    query = select(
        runs.c.id.label("run_id"),
        runs.c.conversation_id,
        runs.c.request["kind"].astext.label("kind"),
        conversations.c.terms["transport"].astext.label("transport"),
        runs.c.progress["status"].astext.label("status"),
        runs.c.progress["outcome"]["report"]["verdict"].astext.label("verdict"),
        *(conversations.c.terms[name].astext.label(name) for name in ("person", "project")),
        runs.c.updated_at,
    ).join(conversations, conversations.c.id == runs.c.conversation_id)
    rows = connection.execute(query.order_by(runs.c.created_at.desc()).limit(limit)).all()
    found = review_waits.of(connection, [row.run_id for row in rows], lease_seconds)
    listed = [
        {
            **row._asdict(),
            "updated_at": timestamp(row.updated_at),
            "waiting_for": _document(found.get(row.run_id)),
        }
        for row in rows
    ]
    return reports.with_present_verdicts(connection, listed)


def workflow(
    connection: Connection, run_id: str, redactor: Redactor, limit: int, wait: Wait | None = None
) -> Document:
    found = workflow_store.load(connection, run_id)
    spec, state = found.spec, found.state
    stated = {
        "run_id": run_id,
        "state": state.status,
        "waiting_for": _document(wait),
        "objective": spec.objective,
        "task_id": spec.task_id,
        "person": spec.person,
        "project": spec.project,
        "workspace": spec.origin.root,
        "trigger": spec.trigger,
        "graph_id": None if spec.is_racer else spec.graph_id,
        "race": spec.race,
        "race_id": spec.graph_id if spec.is_racer else None,
        "amends": spec.amends,
        "fixes": spec.fix and spec.fix.model_dump(mode="json"),
        "amended_by": [*lineage.amendments_of(connection, spec)],
        "commit": spec.origin.commit,
        "left_out": spec.origin.left_out,
        "executor": state.executor(spec) if spec.gap else None,
        "decider": spec.decider,
        "delivery": spec.delivery,
        "branch": spec.origin.branch,
        "kept_branch": state.delivered and state.delivered.kept_branch,
        "base_branch": spec.pull_request.base if spec.pull_request and spec.origin.branch else None,
        "pull_request": found.pull_request,
        "authorization": sorted(state.flags(spec)),
        "grants": [grant.model_dump() for grant in outcome.grants(spec, state)],
        "tokens": state.tokens,
        "cost": state.cost.document(state.tokens),
        "other_tokens": state.other_tokens,
        "other_cost": state.other_cost.document(state.other_tokens),
        "seconds": round(state.seconds, 3),
        "decisions": state.decisions,
        "budget": {
            "attempts": spec.max_attempts + state.extra_attempts,
            "decisions": spec.max_decisions + state.extra_decisions,
            "tokens": spec.max_tokens,
            "cost": spec.max_cost,
            "seconds": spec.max_seconds,
        },
        "created_at": timestamp(found.created_at),
        "updated_at": timestamp(found.updated_at),
    }
    rows = events.newest(connection, run_id, limit)
    return {
        "workflow": redactor.json(stated),
        "attempts": [_attempt(attempt) for attempt in state.attempts],
        "steers": redactor.json([steer.model_dump(mode="json") for steer in state.steers]),
        "nodes": redactor.json(_nodes(connection, spec, state)),
        "racers": redactor.json(_racers(connection, spec, state)),
        "attention": attention(
            connection, attention_table.c.run_id.in_([run_id, *state.open_nodes])
        ),
        "events": [event(row, spec.task_id) for row in rows],
        "result": redactor.json(outcome.result(spec, state).model_dump(mode="json")),
        "receipt": found.receipt,
    }


def _nodes(connection: Connection, spec: WorkflowSpec, state: State) -> list[Document]:
    """List a graph's nodes. A node not yet started is `PENDING`, or `BLOCKED` if it never will."""
    runs, above, found = graph.runs(state), graph.ancestors(spec, state), dict[str, Document]()
    for node in spec.nodes:
        run, parents = (
            runs.get(node.node_id),
            [found[name]["state"] for name in above[node.node_id]],
        )
        if run is None:
            hopeless = state.status.final or {*parents} & {"FAILED", "CANCELLED", "CONFLICT"}
            status = "BLOCKED" if hopeless else "PENDING"
        else:
            status = (
                workflow_store.position(connection, run.run_id)[0] if run.run_id else "CONFLICT"
            )
        found[node.node_id] = {
            "node_id": node.node_id,
            "objective": clip(node.policy.objective, 500),
            "depends_on": node.depends_on,
            "run_id": run and run.run_id,
            "state": status,
        }
    return list(found.values())


def _racers(connection: Connection, spec: WorkflowSpec, state: State) -> list[Document]:
    """List the racers of every race that the workflow has run."""
    races = state.attempts if spec.race > 1 else ()
    return [_racer(connection, attempt, run) for attempt in races for run in attempt.nodes]


def _racer(connection: Connection, attempt: Attempt, run: NodeRun) -> Document:
    assert run.run_id
    score = run.score.model_dump(mode="json") if run.score else {}
    is_recorded = run.status.final
    return {
        "racer": run.node_id,
        "attempt": attempt.number,
        "state": run.status if is_recorded else workflow_store.position(connection, run.run_id)[0],
        **run.model_dump(include={"run_id", "executor", "summary", "won", "reason"}),
        **{name: score.get(name) for name in ("grade", "lines", "rival_tests")},
    }


def _attempt(attempt: Attempt) -> Document:
    session = attempt.session or attempt.resumes
    shown = {
        *("attempt_id", "number", "status", "executor_version", "model", "runner", "sandbox"),
        *("executor", "access", "tokens", "seconds", "warnings", "claim", "failure"),
    }
    return {
        **attempt.model_dump(mode="json", include=shown),
        "cost": attempt.cost.document(attempt.tokens),
        "session_id": session.id if session else None,
        "verified": attempt.verification.status if attempt.verification else None,
    }

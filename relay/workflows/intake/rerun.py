"""Runs some of a graph's nodes again: in the graph while it is open, or else in a successor."""

import json
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sqlalchemy import Connection

from relay.base.errors import Refused
from relay.contracts.authorization import UNREPEATABLE_FLAGS
from relay.contracts.launch import TaskFile
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import listing
from relay.engine.batch import Batch
from relay.engine.commits import Change
from relay.engine.steps import Engine, request_key
from relay.workflows import events, lineage, steering
from relay.workflows import store as workflow_store
from relay.workflows.intake import graph_revision, graph_successor
from relay.workflows.intake.amendment import Started
from relay.workflows.intake.graph_revision import Revision
from relay.workflows.rules import graph, rerun
from relay.workflows.rules import steering as steering_rules
from relay.workflows.state import State, Status, Steer
from relay.workflows.store import Workflow


@dataclass(frozen=True)
class RerunRequest:
    text: str | None = None
    file: TaskFile | None = None
    """The graph's file as it is now."""
    key: str | None = None
    trusted: bool = True
    api_confirmed: bool = False


def graph_of(engine: Engine, run_id: str) -> str:
    """The id of the newest graph that holds this node, or continues this graph."""
    with engine.database.autocommit() as connection:
        return _graphs(connection, workflow_store.load(connection, run_id))[-1].spec.run_id


def start(
    engine: Engine,
    run_id: str,
    request: RerunRequest,
    person: str,
    prepare_runner: Callable[[WorkflowSpec], None],
) -> Started:
    """Rerun the node `run_id` or, for a graph, the nodes that have changed or have not passed."""
    text = "" if request.text is None else steering.checked(request.text)
    by = steering.author(person, trusted=request.trusted)
    key = json.dumps([run_id, request.key, text]) if request.key else uuid.uuid4().hex
    identity = request_key(events.Rerun(by=by), key)
    with engine.database.autocommit() as connection:
        target = workflow_store.load(connection, run_id)
        graphs = _graphs(connection, target)
    if repeated := [g for g in graphs if not engine.write(Change(g.spec.run_id, key=identity))]:
        return Started(repeated[-1].spec.run_id)
    whole = graphs[-1]
    if not request.trusted:
        engine.commit(lambda batch: steering.check_untrusted(batch, whole.spec.run_id))
    rereads = request.trusted or whole.state.status.final
    revision = graph_revision.of(engine, whole, request.file, rereads_settings=rereads)
    if not request.trusted:
        steering.check_privileges(revision.spec, State())
    node_id = _node_id(graphs[0].state, run_id) if target.spec.graph_id else None
    named = _named(engine, whole, revision, node_id)
    event = events.Rerun(
        by=by,
        text=text,
        node_ids=tuple(dict.fromkeys((*named, *revision.changed))),
        steers=tuple(_steers(revision.spec, whole.state, named, text, by) if text else ()),
    )
    _check_purpose(whole, event, request)
    prepare_runner(revision.spec)
    event = event.but(notices=(_notice(revision.spec, whole.state, event),))
    if whole.state.status.final:
        return graph_successor.start(
            engine, whole, revision, event, identity, person, api_confirmed=request.api_confirmed
        )
    _in_place(engine, whole, revision, event, identity)
    return Started(whole.spec.run_id, event.notices)


def _graphs(connection: Connection, target: Workflow) -> list[Workflow]:
    """The graph that `target` is or belongs to, and then each that has continued it."""
    spec = target.spec
    if spec.is_racer or not (spec.nodes or spec.graph_id):
        raise Refused(f"{spec.run_id} is no graph and no node. Use `relay amend` or `relay steer`.")
    found = [workflow_store.load(connection, spec.graph_id) if spec.graph_id else target]
    while True:
        ids = lineage.amendments_of(connection, found[-1].spec)
        later = [workflow_store.load(connection, run_id) for run_id in ids]
        if not (successors := [each for each in later if each.spec.nodes]):
            return found
        found.append(successors[-1])


def _node_id(state: State, run_id: str) -> str:
    runs = (run for attempt in state.attempts for run in (*attempt.nodes, *attempt.earlier))
    return next(run.node_id for run in runs if run.run_id == run_id)


def _named(engine: Engine, whole: Workflow, revision: Revision, node_id: str | None) -> list[str]:
    """The node that was asked for, or else each that has stopped without passing."""
    known, runs = [node.node_id for node in revision.spec.nodes], graph.runs(whole.state)
    with engine.database.autocommit() as connection:
        statuses = {
            name: workflow_store.position(connection, run.run_id)[0] if run.run_id else run.status
            for name, run in runs.items()
        }
    if node_id is None:
        stopped = [n for n, s in statuses.items() if not (s.working or s is Status.COMPLETED)]
        return [name for name in stopped if name in known]
    if node_id not in known:
        raise Refused(f"The graph no longer has the node {node_id}.")
    if node_id in statuses and statuses[node_id].working and node_id not in revision.changed:
        running = runs[node_id].run_id
        raise Refused(f"{running} is {statuses[node_id]}. Use `relay steer {running} TEXT`.")
    return [node_id]


def _steers(
    spec: WorkflowSpec, state: State, named: list[str], text: str, by: str
) -> Iterator[Steer]:
    for node in spec.nodes:
        if node.node_id in named and graph.has_agent(node):
            if steering_rules.is_full(state, text):
                raise Refused(f"{spec.run_id} has had too many messages. Edit its file instead.")
            steer = Steer(id=str(uuid.uuid4()), by=by, text=text, node_id=node.node_id)
            state = steering_rules.added(state, [steer])
            yield steer


def _check_purpose(whole: Workflow, event: events.Rerun, request: RerunRequest) -> None:
    """With no node to run, a rerun only checks the merged work again."""
    run_id, status = whole.spec.run_id, whole.state.status
    is_fine = status.working or status is Status.COMPLETED
    if not event.node_ids and (event.text or (is_fine and not request.file)):
        raise Refused(
            f"No node of {run_id} has failed or changed. Name the one to run again: "
            f"`relay watch {run_id}` lists them."
        )
    if event.text and not event.steers:
        raise Refused(
            f"No agent does {listing(event.node_ids)}, so no one would read the text. Edit the "
            f"graph's file, and use `relay rerun {run_id} --graph FILE`."
        )


def _notice(spec: WorkflowSpec, state: State, event: events.Rerun) -> str:
    standing = rerun.set_aside(spec, state, event.node_ids).nodes
    passed = [run.node_id for run in standing if run.status is Status.COMPLETED]
    to_run = [n.node_id for n in spec.nodes if n.node_id not in {r.node_id for r in standing}]
    to_run += [run.node_id for run in standing if run.outdated]
    return f"To run: {listing(to_run, 10) or 'no node'}. Reused: {listing(passed, 10) or 'none'}."


def _in_place(
    engine: Engine, whole: Workflow, revision: Revision, event: events.Rerun, identity: str
) -> None:
    def plan(batch: Batch) -> None:
        update = batch.load(whole.spec.run_id)
        update.change.key = identity
        if update.subject.spec != whole.spec:
            raise Refused(f"{whole.spec.run_id} has moved on meanwhile. Look, and try again.")
        for run in rerun.set_aside(revision.spec, update.subject.state, event.node_ids).nodes:
            if run.outdated and run.run_id:
                _check_can_stop(batch, run.run_id)
        spec = revision.spec.but(contract=update.change.attach("contract", revision.contract))
        batch.apply(update, event.but(spec=spec), "person", identity)

    engine.commit(plan)


def _check_can_stop(batch: Batch, run_id: str) -> None:
    node = batch.load(run_id).subject
    if node.state.status.working and (risky := node.state.flags(node.spec) & UNREPEATABLE_FLAGS):
        raise Refused(f"{run_id} has `{min(risky)}` and is running. Wait for it, or cancel it.")

"""Continues a graph that has ended in a new one, which takes over the runs of its nodes.

The successor is an amendment of the graph, and starts where any other would.
"""

import secrets
from collections.abc import Sequence

from relay.base.errors import Refused
from relay.base.files import printable
from relay.contracts.amendment import Amendment
from relay.contracts.authorization import UNREPEATABLE_FLAGS, Flag
from relay.contracts.events import CONTROL
from relay.contracts.remote import Workspace
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import clip, listing
from relay.engine.batch import Batch
from relay.engine.steps import Engine
from relay.store.events import Entry
from relay.workflows import events, lineage, service
from relay.workflows.intake import (
    amendment,
    amendment_origins,
    amendment_text,
    carrying,
    submission,
)
from relay.workflows.intake.amendment import Started
from relay.workflows.intake.amendment_origins import Base
from relay.workflows.intake.graph_revision import Revision
from relay.workflows.rules import rerun
from relay.workflows.state import NodeRuns, Replaced, State, Status
from relay.workflows.store import Workflow
from relay.workspace import packs
from relay.workspace.git import Store, store_of
from relay.workspace.merge import merge, three_way


def start(
    engine: Engine,
    earlier: Workflow,
    revision: Revision,
    request: events.Rerun,
    identity: str,
    person: str,
    *,
    api_confirmed: bool,
) -> Started:
    spec, state, run_id = revision.spec, earlier.state, earlier.spec.run_id
    assert earlier.receipt
    amendment.check_confirmed(spec, api_confirmed=api_confirmed)
    with engine.database.autocommit() as connection:
        others = lineage.amendments_of(connection, earlier.spec)
    if under_way := [other for other, status in others.items() if not status.final]:
        raise amendment.still_amended(run_id, under_way[0])
    base, runs = _base(engine, earlier, spec), rerun.set_aside(spec, state, request.node_ids)
    _keep_trees(engine, earlier, runs)
    carried = carrying.carry(engine, earlier, base).workflows
    origin = base.origin.but(hidden_tree=amendment.hidden_tree(engine, spec, base.origin))
    amendment.upload(engine, origin, spec.origin.tree)
    taken_over = events.NodesTakenOver(
        **request.model_dump(include={"by", "text", "node_ids"}),
        notices=(
            *request.notices,
            f"{run_id} has ended, so a new graph continues it.",
            *base.notices,
        ),
        runs=runs,
        steers=(*state.steers, *request.steers),
        replaces=_replaced(engine, earlier, carried, origin.tree),
    )
    successor = spec.but(
        run_id=f"W-{submission.slug(spec.task_id)}",
        person=person,
        origin=origin,
        flags=spec.flags - UNREPEATABLE_FLAGS,
        trigger=None,
        api_confirmed=api_confirmed,
        nonce=secrets.token_hex(8),
        amends=run_id,
        amendment=Amendment(
            text=request.text,
            receipt_sha256=earlier.receipt["sha256"],
            earlier_objective=clip(earlier.spec.objective, amendment_text.EARLIER_LENGTH),
            includes_earlier=bool(carried),
            builds_on=lineage.builds_on(carried[0].spec) if carried else run_id,
            briefing="",
        ),
    )

    def plan(batch: Batch) -> str:
        amended = batch.load(run_id)  # first: the commit then fails if another amends it meanwhile
        if rivals := lineage.amendments_of(batch.connection, earlier.spec).keys() - others:
            raise amendment.still_amended(run_id, min(rivals))
        new_id = service.add(batch, successor, revision.contract)
        batch.apply(batch.load(new_id), taken_over, "person", identity)
        text = clip(batch.redactor.text(request.text), amendment.LOGGED_LENGTH)
        said = {"by": request.by, "text": text, "notices": [], "run_id": new_id}
        amended.change.append(Entry(amendment.AMENDED, CONTROL, "person", new_id, said))
        return new_id

    new_id = engine.commit(plan)
    assert new_id
    return Started(new_id, taken_over.notices)


def base_of_nodes(store: Store, spec: WorkflowSpec, state: State) -> str:
    """The graph's snapshot, without any change of the same nodes that an earlier graph landed."""
    if (replaced := state.replaces) is None:
        return spec.origin.tree
    return merge(store, replaced.landed, spec.origin.tree, replaced.without)


def _base(engine: Engine, earlier: Workflow, spec: WorkflowSpec) -> Base:
    place, config = amendment.place_of(engine, spec)
    pushes = Flag.GIT_PUSH in spec.flags
    if isinstance(place, Workspace):
        return amendment_origins.of_mirror(engine, earlier, place, pushes=pushes)
    return amendment_origins.of_folder(engine, earlier, place, config, pushes=pushes)


def _keep_trees(engine: Engine, earlier: Workflow, runs: NodeRuns) -> None:
    """Fetch what the successor needs of the earlier graph, and keep it from being pruned."""
    passed = [run for run in runs.nodes if run.status is Status.COMPLETED]
    needed = [tree for run in passed for tree in (run.start_tree, run.tree)]
    if not lineage.fetch(engine, *_own_trees(earlier), *needed):
        raise _pruned(earlier)
    for tree in needed:
        packs.upload(
            engine.database, store_of(engine.settings.home), tree, earlier.spec.origin.tree
        )


def _replaced(
    engine: Engine, earlier: Workflow, carried: Sequence[Workflow], now: str
) -> Replaced | None:
    """The nodes' work is merged again, so what is already in the tree `now` must first come out."""
    store, run_id = store_of(engine.settings.home), earlier.spec.run_id
    graph = carried[0] if carried else earlier
    landed = graph.spec.origin.tree if carried else lineage.tree_of(graph)
    if not lineage.fetch(engine, *_own_trees(graph)):
        raise _pruned(graph)
    base = base_of_nodes(store, graph.spec, graph.state)
    without = three_way(store, landed, now, base)
    if without.tree == now and not without.conflicts:
        return None
    # A part that a person has taken out merges cleanly, and would come back with its node.
    restored = three_way(store, base, without.tree, landed).tree
    if edited := without.conflicts or store.differing(restored, now):
        raise Refused(
            f"The change of {run_id} has been edited since it landed, in: "
            f"{listing([printable(path) for path in edited], 10)}. To go on from the files as "
            f"they are, use `relay amend {run_id} TEXT`."
        )
    packs.upload(engine.database, store, without.tree, now)
    return Replaced(landed=now, without=without.tree)


def _own_trees(graph: Workflow) -> tuple[str, ...]:
    replaced = graph.state.replaces
    return graph.spec.origin.tree, lineage.tree_of(graph), *(replaced.trees if replaced else ())


def _pruned(graph: Workflow) -> Refused:
    return Refused(f"The work of {graph.spec.run_id} was pruned. Run the graph anew.")

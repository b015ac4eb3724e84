"""Resolves a waiting workflow's task again under today's relay.toml, and keeps its work."""

from collections.abc import Callable
from pathlib import Path

from relay.base.errors import Refused
from relay.base.settings import Settings
from relay.contracts.events import Request
from relay.contracts.launch import TaskFile
from relay.contracts.spec import Origin, Policy, WorkflowSpec
from relay.engine.batch import Batch, Update
from relay.engine.commits import Change
from relay.engine.steps import Engine, request_key
from relay.environment import origins
from relay.store import artifacts
from relay.workflows import events
from relay.workflows.intake import submission
from relay.workflows.rules import amending
from relay.workflows.state import Stage, State
from relay.workflows.store import Workflow
from relay.workflows.work import Put, in_scope
from relay.workspace import apply, changes, checkout, drift, packs
from relay.workspace.git import Store, store_of

FROM_SETTINGS = (
    *("boundary", "checks", "prove", "flags", "denied_flags"),
    *("max_attempts", "max_decisions", "max_reviews", "max_tokens", "max_cost", "max_seconds"),
    "max_amendments",
)
"""The parts of a policy that relay.toml has a say in."""


def resume(
    engine: Engine,
    workflow: Workflow,
    request: Request,
    key: str | None,
    prepare_runner: Callable[[WorkflowSpec], None],
) -> int | None:
    """Resume the workflow under the new settings. Returns the id of the job that it starts."""
    spec, state, saved = workflow.spec, workflow.state, Change(workflow.spec.run_id)
    reloaded = _prepare(engine, spec, state, saved.attach, request)
    prepare_runner(reloaded.spec)
    identity = request_key(reloaded, key)

    def plan(batch: Batch) -> Update:
        found = (update := batch.load(spec.run_id)).subject
        update.change.artifacts |= saved.artifacts
        batch.apply(update, reloaded, "person", identity)
        if found.state != state:
            raise Refused(f"{spec.run_id} has moved on meanwhile. Look at it, and try again.")
        return update

    update = engine.commit(plan)
    return update.job_id if update else None


def _prepare(
    engine: Engine, spec: WorkflowSpec, state: State, put: Put, request: Request
) -> events.Reloaded:
    """Store the trees that the workflow will need, and return the request that switches to them."""
    _check_reloadable(spec, state, engine.settings)
    database, store = engine.database, store_of(engine.settings.home)
    with database.autocommit() as connection:
        reference = (spec.amendment and spec.amendment.task_contract) or spec.contract
        contract = artifacts.get(connection, reference, private=True)
    new = _resolved(spec, contract, engine.settings)
    start = state.attempts[-1].start_tree if state.stage is Stage.ATTEMPT else None
    carried = spec.origin.carried_tree
    trees = [tree for tree in (state.work.tree if state.work else None, start, carried) if tree]
    for tree in (spec.origin.tree, *trees):
        packs.download(database, store, tree)
    origin, moved = _rebased(store, new, state, trees, engine.settings)
    origin = origin.but(carried_tree=carried and moved[carried])
    new, work = new.but(origin=origin), state.work
    if work:
        kept = in_scope(store, new, moved[work.tree], engine.redactor, put, work.dropped)
        work = kept.but(unresolved=work.unresolved)
    start = start and moved[start]
    packs.upload_origin(database, store, origin, spec.origin.tree)
    for tree in filter(None, (work.tree if work else None, start, origin.carried_tree)):
        packs.upload(database, store, tree, origin.tree)
    return events.Reloaded(**dict(request), spec=new, work=work, start_tree=start)


def _check_reloadable(spec: WorkflowSpec, state: State, settings: Settings) -> None:
    reasons = {
        f"it is {state.status}": state.status.final,
        "it has no working tree on this machine": not spec.origin.is_on(settings.home.machine_id),
        "an earlier Relay did not keep its options": spec.submitted is None,
        "the contract that it amends was pruned": _lacks_its_contract(spec),
        f"it is a part of {spec.graph_id}": spec.graph_id,
        "its nodes or racers have not ended": state.open_nodes,
        "its delivery was cut off": state.delivery_cut_off,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        raise Refused(f"{spec.run_id} cannot take up new settings, as {reason}.")


def _lacks_its_contract(spec: WorkflowSpec) -> bool:
    from_file = spec.submitted and spec.submitted.file
    return bool(from_file and spec.amendment and not (spec.amendment.task_contract or spec.nodes))


def _resolved(spec: WorkflowSpec, contract: bytes, settings: Settings) -> WorkflowSpec:
    """The spec with the new settings, and with this command's PATH and toolchain variables."""
    assert spec.submitted
    file, place = spec.submitted.file, origins.to_store(Path(spec.origin.root), settings)
    task = TaskFile(name=file, data=contract) if file else spec.objective
    checked = submission.check(task, place, spec.submitted.options, settings, spec.task_id)
    nodes = [
        node.but(policy=node.policy.but(**_settled(again.policy)))
        for node, again in zip(spec.nodes, checked.nodes if spec.nodes else (), strict=True)
    ]
    return spec.but(
        **_settled(amending.resolved_again(spec, checked.policy)),
        nodes=tuple(nodes),
        config=checked.config,
        origin=spec.origin.but(**dict(place)),
    )


def _settled(policy: Policy) -> dict[str, object]:
    return {name: getattr(policy, name) for name in FROM_SETTINGS}


def _rebased(
    store: Store, spec: WorkflowSpec, state: State, trees: list[str], settings: Settings
) -> tuple[Origin, dict[str, str]]:
    """A new snapshot, as the settings may name new files, and each of `trees` merged with it.

    The files that the work touches stay as they were in the old one, and are left to the landing.
    A branch keeps its commit, and a change that may be partly written its snapshot.
    """
    old, root = spec.origin, Path(spec.origin.root)
    with apply.exclusive(settings.home, root):
        if problem := checkout.obstacle(root, old.checkout) if old.commit is None else None:
            raise Refused(f"The settings were not taken up. {problem}")
        now = origins.again(old, spec.config, settings.home)
    if old.commit or state.writing:
        return old.but(shared=now.shared, ignore_rules=now.ignore_rules), {t: t for t in trees}
    own = {tree: changes.between(store, old.tree, tree) for tree in trees}
    touched = [change.path for each in own.values() for change in each]
    others = {change.path: change for change in changes.between(store, old.tree, now.tree)}
    clashing = drift.overlapping(others, touched)
    base = changes.applied(store, old.tree, [others[p] for p in others.keys() - clashing])
    return now.but(tree=base), {t: changes.applied(store, base, each) for t, each in own.items()}

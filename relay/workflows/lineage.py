"""A finished workflow's change, those that it builds on, and whether a tree holds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, select

from relay.base.errors import NotFound
from relay.base.home import Home
from relay.contracts.spec import WorkflowSpec
from relay.engine.steps import Engine
from relay.store.tables import workflows
from relay.workflows import store as workflow_store
from relay.workflows.state import Status
from relay.workflows.store import Workflow
from relay.workspace import apply, packs
from relay.workspace.git import Store, store_of
from relay.workspace.merge import Merged, three_way

UNDO = "undo"


@dataclass(frozen=True)
class StoredChange:
    """Both trees are in the local store. Edits to the same lines leave it neither in nor absent."""

    store: Store
    base: str
    tree: str

    def onto(self, other: str) -> Merged:
        return three_way(self.store, self.base, other, self.tree)

    def is_in(self, other: str) -> bool:
        merged = self.onto(other)
        return merged.tree == other and not merged.conflicts

    def is_absent_from(self, other: str) -> bool:
        reverse = StoredChange(self.store, self.tree, self.base)
        return self.base != self.tree and reverse.is_in(other)


def tree_of(workflow: Workflow) -> str:
    """The files as the workflow left them. One that never ran leaves what it was given."""
    origin, work = workflow.spec.origin, workflow.state.work
    return work.tree if work else origin.carried_tree or origin.tree


def change_of(engine: Engine, workflow: Workflow) -> StoredChange | None:
    """None if its trees were pruned."""
    base, tree = workflow.spec.origin.tree, tree_of(workflow)
    if base != tree and not fetch(engine, base, tree):
        return None
    return StoredChange(store_of(engine.settings.home), base, tree)


def fetch(engine: Engine, *trees: str) -> bool:
    """Bring the trees into the local store. False if one was pruned."""
    try:
        for tree in trees:
            packs.download(engine.database, store_of(engine.settings.home), tree)
    except NotFound:
        return False
    return True


def missing_below(
    engine: Engine, workflow: Workflow, tree: str
) -> Iterator[tuple[Workflow, StoredChange]]:
    """The changes that an amendment was made on top of and that `tree` lacks, nearest first."""
    while run_id := builds_on(workflow.spec):
        with engine.database.autocommit() as connection:
            workflow = workflow_store.load(connection, run_id)
        change = change_of(engine, workflow)
        if change and change.base == change.tree:
            continue
        if not (change and change.is_absent_from(tree)):
            return
        yield workflow, change


def included(engine: Engine, spec: WorkflowSpec) -> Iterator[Workflow]:
    """The earlier workflows whose work is part of an amendment's change, nearest first."""
    in_base = builds_on(spec)
    while spec.amends and spec.amends != in_base:
        with engine.database.autocommit() as connection:
            workflow = workflow_store.load(connection, spec.amends)
        yield workflow
        spec = workflow.spec


def builds_on(spec: WorkflowSpec) -> str | None:
    return spec.amendment.builds_on if spec.amendment else None


def amendments_of(connection: Connection, spec: WorkflowSpec) -> dict[str, Status]:
    """The workflows that amend this one, oldest first. They have its task id."""
    table = workflows.c
    query = select(table.run_id, table.status).where(
        table.task_id == spec.task_id, table.terms["amends"].astext == spec.run_id
    )
    rows = connection.execute(query.order_by(table.created_at))
    return {run_id: Status(status) for run_id, status in rows}


def written_amendments(engine: Engine, spec: WorkflowSpec, root: Path) -> list[WorkflowSpec]:
    """Its amendments, and theirs, that have come to this working tree. The last is first."""
    with engine.database.autocommit() as connection:
        found = [*_descendants(connection, spec)]
    return [each.spec for each in found[::-1] if was_written(engine.settings.home, root, each)]


def family(connection: Connection, run_id: str) -> list[Workflow]:
    """The workflow, its amendments and theirs, oldest first."""
    first = workflow_store.load(connection, run_id)
    later = sorted(_descendants(connection, first.spec), key=lambda each: each.created_at)
    return [first, *later]


def _descendants(connection: Connection, spec: WorkflowSpec) -> Iterator[Workflow]:
    for run_id in amendments_of(connection, spec):
        yield (workflow := workflow_store.load(connection, run_id))
        yield from _descendants(connection, workflow.spec)


def was_written(home: Home, root: Path, workflow: Workflow) -> bool:
    """Whether the change came to this working tree, and Relay has not undone it since.

    A delivered change also gets into a working tree through Git, of which Relay has no record.
    """
    last, delivered = (
        apply.last_occasion(home, root, workflow.spec.run_id),
        workflow.state.delivered,
    )
    return last != UNDO if last else bool(delivered and delivered.mode != "patch")

"""`relay undo`: takes a workflow's change out of a working tree, and keeps later edits."""

from collections.abc import Callable
from pathlib import Path

from relay.base.errors import Conflict, Refused
from relay.base.files import printable
from relay.contracts.values import listing
from relay.engine.steps import Engine
from relay.ops.manual import target as targets
from relay.workflows import lineage
from relay.workflows.store import Workflow
from relay.workspace import apply, changes
from relay.workspace.drift import Drift


def take_back(
    engine: Engine, workflow: Workflow, folder: Path, notify: Callable[[str], None]
) -> list[str]:
    """Write the reverse of the change, all of it or none. Returns the paths that it wrote."""
    spec, state, home = workflow.spec, workflow.state, engine.settings.home
    if state.status.working:
        raise Refused(f"{spec.run_id} is {state.status}. `relay workflow cancel` stops it.")
    target = targets.find(engine, workflow, folder)
    for later in lineage.written_amendments(engine, spec, target.root):
        if later.delivery != "branch":
            notify(f"Its amendment is here too, and goes only with `relay undo {later.run_id}`.")
    journal = apply.journal_of(home, target.root, spec.run_id, lineage.UNDO)
    with apply.exclusive(home, target.root):
        if not lineage.was_written(home, target.root, workflow):  # the same lines may be another's
            return []
        own = changes.between(target.store, spec.origin.tree, target.work.tree)
        now, found = target.look(target.work.tree, spec.origin.tree, [c.path for c in own])
        if (merged := found.merged()).conflicts:
            edits = listing([_edit(found, path) for path in merged.conflicts], 20)
            raise Conflict(f"Nothing was undone. These later edits are in the way: {edits}.")
        reverse = changes.between(target.store, now.tree, merged.tree)
        apply.apply(target.store, target.root, reverse, journal)
        journal.unlink()
    if not reverse and state.delivered and state.delivered.commit:
        raise Refused(
            f"The change of {spec.run_id} is not in this working tree. It is the commit "
            f"{state.delivered.commit[:12]}, which Relay put on the branch {spec.origin.branch}."
        )
    if advice := target.sync_advice(reverse):
        notify(advice)
    return [printable(change.path) for change in reverse]


def _edit(found: Drift, path: str) -> str:
    authors = found.authors([path])
    return f"{printable(path)} ({f'by {listing(authors)}' if authors else 'changed outside Relay'})"

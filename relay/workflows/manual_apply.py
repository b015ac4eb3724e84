"""`relay apply`: writes a workflow's change to a working tree at a person's request."""

from dataclasses import dataclass
from pathlib import Path

from relay.base.errors import Refused
from relay.engine.steps import Engine
from relay.store import artifacts
from relay.workflows.intake.submission import find_workspace
from relay.workflows.state import Status
from relay.workflows.store import Workflow
from relay.workspace import apply, changes, packs
from relay.workspace.git import store_of
from relay.workspace.merge import with_edits


@dataclass(frozen=True)
class Written:
    root: Path
    paths: list[str]
    as_verified: bool
    """False if a merge wrote something other than what the checks saw."""
    with_markers: list[str]
    """The files that hold conflict markers."""


def write(
    engine: Engine, workflow: Workflow, folder: Path, *, unaccepted: bool, merge: bool
) -> Written:
    """Write the change to the workspace at `folder`. `merge` keeps edits that were made since."""
    spec, state, home = workflow.spec, workflow.state, engine.settings.home
    with engine.database.autocommit() as connection:
        artifacts.check_kept(connection, spec.run_id)
    if (work := state.work) is None:
        raise Refused(f"{spec.run_id} has no change to apply.")
    completed = state.ending and state.ending.status is Status.COMPLETED
    if not (unaccepted or (completed and not spec.is_racer)):
        raise Refused(
            f"{spec.run_id} is {'a racer' if spec.is_racer else state.status}, so its change was "
            "not accepted. --unaccepted writes it anyway."
        )
    root = find_workspace(folder)
    if spec.origin.is_on(home.machine_id) and root.is_relative_to(spec.origin.root):
        root = Path(spec.origin.root)
    store, journal = store_of(home), apply.journal_of(home, root, f"by-hand-{work.tree}")
    for tree in (spec.origin.tree, work.tree):
        packs.download(engine.database, store, tree)
    exact = changes.between(store, spec.origin.tree, work.tree)
    with apply.exclusive(home, root):
        written, marked = with_edits(store, root, exact) if merge else (exact, [])
        apply.apply(store, root, written, journal)
        journal.unlink()
    return Written(root, list(work.changed), written == exact, marked)

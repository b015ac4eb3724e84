"""Finds the working tree that a workflow's change belongs in, and refuses any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from relay.base.errors import Refused
from relay.base.files import printable
from relay.contracts.config import Config, load_config
from relay.contracts.result import Work
from relay.contracts.spec import Origin, WorkflowSpec
from relay.engine.steps import Engine
from relay.environment import origins, sync
from relay.store import artifacts
from relay.workflows.intake.submission import find_workspace
from relay.workflows.store import Workflow
from relay.workspace import apply, checkout, drift, packs, repository_state, snapshot
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import Store, record, store_of
from relay.workspace.working_tree import OBSTACLE, entry_in_tree

COMPARED_FILE_COUNT = 200


@dataclass(frozen=True)
class Target:
    """A workspace of the workflow's project, with the workflow's trees in the local store."""

    engine: Engine
    spec: WorkflowSpec
    work: Work
    root: Path

    @property
    def store(self) -> Store:
        return store_of(self.engine.settings.home)

    @property
    def is_own(self) -> bool:
        """Whether the task was submitted in this very folder."""
        origin = self.spec.origin
        return origin.is_on(self.engine.settings.home.machine_id) and origin.root == str(self.root)

    @property
    def config(self) -> Config:
        """Another clone's own settings say what its checks may see, and never the task's."""
        return self.spec.config if self.is_own else load_config(self.root)

    def sync_advice(self, written: Sequence[Change]) -> str | None:
        paths = [printable(change.path) for change in written]
        return sync.advice(paths, lambda path: (self.root / path).exists())

    def look(self, base: str, tree: str, also: Sequence[str] = ()) -> tuple[Origin, drift.Drift]:
        """Snapshot the workspace, and compare it with a change. Hold `apply.exclusive`.

        `also` are files that count even if Git ignores them.
        """
        if problem := checkout.unfinished_operation(self.root):
            raise Refused(f"Nothing was written. {problem} Finish or abort it.")
        settings = self.engine.settings
        here = self.spec.origin.but(**dict(origins.here(self.root, settings)))
        now = origins.again(here, self.config, settings.home)
        if also:
            now = now.but(tree=self._with_files(now.tree, also))
        writes = apply.writes(settings.home, self.root, except_of=self.spec.run_id)
        return now, drift.measure(self.store, base, tree, now.tree, writes)

    def _with_files(self, tree: str, paths: Sequence[str]) -> str:
        with self.store.scratch() as scratch:
            git = self.store.at(self.root, Path(scratch.variables["GIT_INDEX_FILE"]))
            git.run("read-tree", tree)
            there = [p for p in paths if entry_in_tree(self.root, p) not in (NO_ENTRY, OBSTACLE)]
            return record(git, there, ())


def find(engine: Engine, workflow: Workflow, folder: Path) -> Target:
    spec, origin, settings = workflow.spec, workflow.spec.origin, engine.settings
    with engine.database.autocommit() as connection:
        artifacts.check_kept(connection, spec.run_id)
    if (work := workflow.state.work) is None:
        raise Refused(f"{spec.run_id} has made no change.")
    store, is_local = store_of(settings.home), origin.is_on(settings.home.machine_id)
    for tree in filter(None, (origin.tree, work.tree, origin.hidden_tree)):
        packs.download(engine.database, store, tree)
    target = Target(engine, spec, work, _root(origin, folder, is_local=is_local))
    if not _holds_the_project(target):
        raise Refused(
            f"Nothing was written: {printable(str(folder))} is not the project of {spec.run_id}. "
            f"Run this in {_whereabouts(origin, is_local=is_local and not target.is_own)}."
        )
    origins.check_root(target.root, settings)
    return target


def _root(origin: Origin, folder: Path, *, is_local: bool) -> Path:
    """From any folder of a clone, the workspace is where it was in the task's own.

    A worktree or a repository that lies inside the task's workspace is not that workspace.
    """
    root = find_workspace(folder)
    git = snapshot.repository_at(root)
    top = Path(git.text("rev-parse", "--show-toplevel")) if git else None
    is_nested = top is not None and not Path(origin.root).is_relative_to(top)
    if is_local and root.is_relative_to(origin.root) and not is_nested:
        return Path(origin.root)
    if top and (origin.checkout or origin.mirror):
        return top / (origin.checkout.subfolder if origin.checkout else "")
    return root


def _holds_the_project(target: Target) -> bool:
    """History tells, where both sides have one. Otherwise the files must be much the same."""
    origin, root = target.spec.origin, target.root
    if not root.is_dir():
        return False
    git = snapshot.repository_at(root)
    if git and origin.checkout and origin.checkout.project:
        return repository_state.same_project(git, origin.checkout.project)
    if target.is_own or (
        git and origin.commit and repository_state.same_project(git, [origin.commit])
    ):
        return True
    trees = [target.store.entries(tree) for tree in (origin.tree, target.work.tree)]
    found = {p: entry_in_tree(root, p) for p in islice(trees[0], COMPARED_FILE_COUNT)}
    present = [path for path, entry in found.items() if entry != NO_ENTRY]
    is_same = any(found[path] == files.get(path) for path in present for files in trees)
    return is_same and 2 * len(present) > len(found)


def _whereabouts(origin: Origin, *, is_local: bool) -> str:
    if origin.mirror:
        return f"a clone of {origin.mirror.git}"
    if is_local:
        return f"{origin.root}, or in another clone of it"
    return f"a clone of the repository that was at {origin.root} when the task began"

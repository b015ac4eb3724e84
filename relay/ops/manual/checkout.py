"""`relay checkout`: gives a person an attempt's work in a Git worktree of its own."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relay.base.errors import Conflict, LimitExceeded, NotFound, Refused, TryLater, Unavailable
from relay.base.files import printable, remove
from relay.contracts.authorization import Flag
from relay.contracts.config import Config, Secrets
from relay.contracts.result import Work
from relay.contracts.spec import Origin, WorkflowSpec
from relay.contracts.values import Value, clip, listing
from relay.engine.steps import Engine
from relay.environment import origins
from relay.store import artifacts
from relay.workflows import lineage
from relay.workflows import store as workflow_store
from relay.workflows.state import Attempt
from relay.workflows.store import Workflow
from relay.workspace import branch, changes, checkout, layouts, packs, snapshot, worktrees
from relay.workspace.git import Git, Store, repository, store_of
from relay.workspace.hidden import HiddenTests
from relay.workspace.worktrees import Commits, Contents, Record

READ_TRIES = 3


class Worktree(Value):
    run_id: str
    attempt: int
    is_checkpoint: bool
    """The attempt was still running, and this is what it had saved."""
    folder: str
    workspace: str
    """Below `folder`, if the task's workspace is a subfolder of its repository."""
    base_commit: str
    commit: str
    take_home: str
    """A shell command that applies the result, with any edits, to the task's working tree."""
    remove: str
    """A shell command that deletes the worktree."""


@dataclass(frozen=True)
class _Chosen:
    workflow: Workflow
    attempt: Attempt
    base: str
    tree: str


def make(engine: Engine, run_id: str, folder: Path | None, number: int | None) -> Worktree:
    """The default folder is in Relay's home. One that has this very work already stays as it is."""
    chosen, home = _choose(engine, run_id, number), engine.settings.home
    folder = folder.resolve() if folder else home.checkouts / f"{run_id}-{chosen.tree[:7]}"
    git = snapshot.repository_at(folder) if (folder / ".git").exists() else None
    record = git and worktrees.record_of(git)
    if not record or (record.run_id, record.tree) != (run_id, chosen.tree):
        _check_folder(engine, folder, chosen.workflow.spec.origin)
        record = _write(engine, chosen, folder)
    return _described(engine, chosen, folder, record)


def _choose(engine: Engine, run_id: str, number: int | None) -> _Chosen:
    """Fetch the attempt's trees. A checkpoint is deleted once the next one has been saved."""
    store = store_of(home := engine.settings.home)
    for _ in range(READ_TRIES):
        with engine.database.autocommit() as connection:
            workflow = workflow_store.load(connection, run_id)
            artifacts.check_kept(connection, run_id)
        attempt, work = _work_of(workflow, number)
        origin = workflow.spec.origin
        needed = origin.trees if origin.is_on(home.machine_id) else (origin.hidden_tree,)
        with suppress(NotFound):
            for tree in filter(None, (*needed, work.tree)):
                packs.download(engine.database, store, tree)
            with engine.database.autocommit() as connection:
                patch = artifacts.get(connection, work.patch)
            # A landing replaces the workflow's snapshot, so only the patch knows an attempt's base.
            base = changes.patched(store, work.tree, patch, reverse=True)
            return _Chosen(workflow, attempt, base, work.tree)
    raise TryLater(f"The work of {run_id} kept changing while it was read. Try again.")


def _work_of(workflow: Workflow, number: int | None) -> tuple[Attempt, Work]:
    run_id, attempts = workflow.spec.run_id, workflow.state.attempts
    if number is not None and not 1 <= number <= len(attempts):
        raise NotFound(f"{run_id} has no attempt {number}. It has made {len(attempts)}.")
    asked = [attempt for attempt in attempts if number in (None, attempt.number)]
    for attempt in reversed(asked):
        if work := attempt.checkpoint.work if attempt.checkpoint else attempt.work:
            return attempt, work
    name = run_id if number is None else f"Attempt {number} of {run_id}"
    if parts := [run.run_id for attempt in asked for run in attempt.nodes if run.run_id]:
        raise Refused(f"{name} has no work of its own. Check out one of {listing(parts, 8)}.")
    yet = "" if workflow.state.status.final else " yet"
    raise Refused(f"{name} has saved no work{yet}.")


def _check_folder(engine: Engine, folder: Path, origin: Origin) -> None:
    origins.check_root(folder, engine.settings)
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise Refused(f"{folder} exists. Name a new or an empty folder.")
    home, top = engine.settings.home, _top(origin)
    if origin.is_on(home.machine_id) and folder.is_relative_to(top):
        git = snapshot.repository_at(top)
        is_ignored = git and folder != top and git.run("check-ignore", f"{folder}/", allow=(0, 1))
        if not (is_ignored or folder.is_relative_to(home.checkouts)):
            raise Refused(
                f"{folder} is inside {top}, whose tasks would take it for part of the project. "
                "Name a folder outside, or one that Git ignores."
            )


def _write(engine: Engine, chosen: _Chosen, folder: Path) -> Record:
    spec, store = chosen.workflow.spec, store_of(engine.settings.home)
    origin, hidden = spec.origin, HiddenTests(store, spec.origin.hidden_tree)
    title = clip(engine.redactor.text(spec.objective).strip().partition("\n")[0], 72)
    contents = Contents(
        base=hidden.taken_from(chosen.base),
        work=hidden.taken_from(chosen.tree),
        prefix=origin.prefix,
        base_subject=f"The files with which {spec.run_id} began",
        work_subject=f"{title}\n\nAttempt {chosen.attempt.number} of {spec.run_id}.",
    )
    is_local, existed = origin.is_on(engine.settings.home.machine_id), folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        linked = _link(store, origin, folder, contents) if is_local else None
        record = Record(
            run_id=spec.run_id,
            tree=chosen.tree,
            commits=linked or worktrees.create(store, folder, contents, origin.ignore_rules),
            prefix=origin.prefix,
            is_linked=linked is not None,
            workspace=origin.root,
            is_local=is_local,
            config=_config(spec, is_local=is_local),
            named=spec.named,
            allow_known_failures=spec.allow_known_failures,
            hidden_tree=origin.hidden_tree,
            had_network=Flag.NETWORK in chosen.workflow.state.flags(spec),
        )
        worktrees.write_record(folder, record)
    except BaseException:
        for made in [*folder.iterdir()] if existed else [folder]:
            remove(made)
        raise
    return record


def _link(store: Store, origin: Origin, folder: Path, contents: Contents) -> Commits | None:
    """None unless the project's own repository will do. Its history may hold hidden tests."""
    root, has_hidden = (
        Path(origin.root),
        origin.hidden_tree or (origin.layout and origin.layout.withheld),
    )
    git = snapshot.repository_at(root) if root.is_dir() and not has_hidden else None
    if git is None or checkout.other_project(root, origin.checkout):
        return None
    if git.text("rev-parse", "--show-prefix") != origin.prefix:
        return None
    git, committed = repository(_top(origin)), None
    if head := _head(store, git, origin):
        with suppress(Unavailable, Conflict, LimitExceeded):  # such as a filter that cannot run
            committed = worktrees.commit_in(store, git, head, contents)
    if committed is None:
        return None
    commits, on_disk = committed
    worktrees.link(store, git, folder, commits.work, on_disk)
    return commits


def _head(store: Store, git: Git, origin: Origin) -> str | None:
    """The commit that the task began on, if the repository still has it."""
    history = layouts.read(store, origin.layout.tree if origin.layout else None).history_of("")
    names = filter(None, (origin.commit, history and history.head, "HEAD"))
    return next(filter(None, (branch.resolve(git, f"{name}^{{commit}}") for name in names)), None)


def _config(spec: WorkflowSpec, *, is_local: bool) -> Config:
    """A task from elsewhere has no say in what its checks may reach on this machine."""
    config = spec.config.but(checks=spec.checks, prove=spec.prove)
    return config if is_local else config.but(mounts=(), forward=(), hosts=(), secrets=Secrets())


def _top(origin: Origin) -> Path:
    root = Path(origin.root)
    return (root, *root.parents)[origin.prefix.count("/")]


def _described(engine: Engine, chosen: _Chosen, folder: Path, record: Record) -> Worktree:
    workflow, origin, commits = chosen.workflow, chosen.workflow.spec.origin, record.commits
    is_home = (
        record.is_local
        and not origin.branch
        and chosen.tree == lineage.tree_of(workflow)
        and lineage.was_written(engine.settings.home, Path(origin.root), workflow)
    )
    here, top = shlex.quote(str(folder)), shlex.quote(printable(str(_top(origin))))
    since = (commits.work if is_home else commits.base)[:12]
    patch = f"git -C {here} add -A && git -C {here} diff-index --cached --binary {since}"
    return Worktree(
        run_id=record.run_id,
        attempt=chosen.attempt.number,
        is_checkpoint=chosen.attempt.checkpoint is not None,
        folder=str(folder),
        workspace=str(folder / record.prefix),
        base_commit=commits.base,
        commit=commits.work,
        take_home=f"{patch} | {_applying(record, folder, _top(origin))}",
        remove=f"git -C {top} worktree remove --force {here}"
        if record.is_linked
        else f"rm -rf {here}",
    )


def _applying(record: Record, folder: Path, top: Path) -> str:
    """The command that applies the worktree's patch at `top`, or else in the current folder.

    A repository of its own holds the bytes on disk, so the project's Git must have no say. That
    would run its filters on them, and silently skip every path if `top` is one of its subfolders.
    """
    place = ["-C", printable(str(top))] if record.is_local and top.is_dir() else []
    own = [] if record.is_linked else ["--git-dir", str(folder / ".git"), "--work-tree", "."]
    return shlex.join(["git", *place, *own, "apply", "--whitespace=nowarn"])

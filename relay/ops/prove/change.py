"""Finds the change to grade, and the configuration that it is graded by."""

from dataclasses import dataclass, replace
from pathlib import Path

from relay.base import documents, limits
from relay.base.errors import LimitExceeded, Refused
from relay.base.files import printable
from relay.base.settings import Settings
from relay.contracts.config import CONFIG_FILE, Config, load_config
from relay.contracts.spec import Origin
from relay.contracts.values import listing
from relay.environment import origins
from relay.ops.prove import pull
from relay.ops.prove.request import Request
from relay.workspace import (
    changes,
    copies,
    detect,
    hidden,
    names,
    ranges,
    sharing,
    versions,
    worktrees,
)
from relay.workspace.branch import resolve
from relay.workspace.git import Git, Store, repository, store_of
from relay.workspace.snapshot import repository_at


@dataclass(frozen=True)
class Base:
    """The workspace, and the commit that its change starts from."""

    root: Path
    commit: str | None
    config_file: bytes | None
    """relay.toml as that commit has it."""
    task: worktrees.Record | None = None
    """In a worktree of `relay checkout`, the task whose base and checks count."""
    head: str | None = None
    """The commit of a pull request or a range, which is graded in place of the working tree."""

    @property
    def name(self) -> str:
        return f"commit {self.commit[:12]}" if self.commit else "the empty repository"


@dataclass(frozen=True)
class LocalChange:
    base: Base
    base_tree: str
    tree: str
    paths: tuple[str, ...]
    origin: Origin
    config: Config
    notices: tuple[str, ...]
    problem: str | None
    """Why the two trees do not hold the whole change."""


def find_base(folder: Path, request: Request) -> Base:
    """The workspace is the nearest folder with a relay.toml, else with a manifest, else the top."""
    if not (folder := folder.resolve()).is_dir():
        raise Refused(f"{printable(str(folder))} is no folder.")
    if (git := repository_at(folder)) is None:
        raise Refused(
            f"{printable(str(folder))} is in no Git repository, so there is no change to grade."
        )
    diff = request.diff
    if diff and (found := ranges.parse(git, diff, staged=request.staged)):
        if request.pr:
            raise Refused("With --pr, --diff names the pull request's base, and not a range.")
        return replace(_workspace(git, folder, found.old), head=found.new)
    if request.pr:
        base, head = pull.commits(git, request.pr, diff)
        return replace(_workspace(git, folder, base), head=head)
    commit = resolve(git, "HEAD") if diff is None else versions.fork_point(git, diff)
    if task := worktrees.record_of(git):
        top = Path(git.text("rev-parse", "--show-toplevel"))
        return Base(top / task.prefix, commit if diff else task.commits.base, None, task)
    return _workspace(git, folder, commit)


def _workspace(git: Git, folder: Path, commit: str | None) -> Base:
    top = Path(git.text("rev-parse", "--show-toplevel"))
    folders = [above for above in (folder, *folder.parents) if above.is_relative_to(top)]
    for above in folders:
        path = str(above.relative_to(top) / CONFIG_FILE)
        if commit and (data := versions.read(git, commit, path)) is not None:
            return Base(above, commit, data)
    configured = (above for above in folders if (above / CONFIG_FILE).exists())
    projects = (f for f in folders if any(names.is_manifest(file.name) for file in f.iterdir()))
    return Base(next(configured, None) or next(projects, top), commit, None)


def read(base: Base, request: Request, settings: Settings) -> LocalChange:
    """Store both sides of the change. Nothing is written in the repository."""
    origins.check_root(base.root, settings)
    git, store, config = repository(base.root), store_of(settings.home), _config(base)
    config = pull.confined(config, request) if request.pr else config
    here = origins.here(base.root, settings)
    origin, _ = origins.of_folder(here, config, settings, None, pushes=False)
    old = versions.of_commit(store, git, base.commit, origin.tree)
    new = versions.of_index(store, git, origin.tree) if request.staged else origin.tree
    new = versions.of_commit(store, git, base.head, origin.tree) if base.head else new
    changed = changes.between(store, old, new)
    paths = tuple(printable(change.path) for change in changed)
    notices = _about_the_change(base, request, paths, git, store)
    if origin.left_out and not (request.staged or base.head):
        notices.append(f"Left out as untracked credentials: {listing(origin.left_out, 10)}")
    if base.task:
        notices += _about_the_task(base.task, request)
    elif base.config_file is not None and CONFIG_FILE in paths:
        notices.append(f"The change edits {CONFIG_FILE}. It is graded by that of {base.name}.")
    elif base.config_file is None and (base.root / CONFIG_FILE).exists():
        notices.append(f"{CONFIG_FILE} is not in {base.name}, so the working tree's is used.")
    if not (config.checks or request.check):
        trees = (old,) if request.pr else (old, new)
        config = _with_detected_checks(config, base.root, trees, settings)
        notices.append(f"No checks are configured. Detected: {listing(config.checks)}")
    if request.hidden:
        origin = origin.but(hidden_tree=hidden.collect(store, request.hidden, origin, base.root))
    if base.task:
        origin = _with_what_the_task_had(origin, base.task, store)
    # `setup` has the network, so it runs on the base. Without it, the dependencies are those that
    # the author has installed, which go with the new manifests.
    is_installed = not (config.setup or base.head)
    manifests = [each for each in changed if names.is_manifest(each.path) and is_installed]
    origin = origin.but(tree=changes.applied(store, old, manifests) if manifests else old)
    problem = _about_submodules(base, request, git, store)
    return LocalChange(base, old, new, paths, origin, config, tuple(notices), problem)


def _about_the_task(task: worktrees.Record, request: Request) -> list[str]:
    notices = [f"This is a checkout of {task.run_id}, so it is graded by that task's settings."]
    if task.had_network and not request.network:
        notices.append("The task's checks had the network. --grant network gives it to these.")
    return notices


def _with_what_the_task_had(origin: Origin, task: worktrees.Record, store: Store) -> Origin:
    """Add the task's hidden tests, and the dependencies of its workspace if the checkout lacks any.

    The checks then run at that workspace's path, which a virtual environment may name.
    """
    if task.hidden_tree and not origin.hidden_tree:
        if not store.has(task.hidden_tree):
            raise Refused(
                f"The hidden tests of {task.run_id} have left this machine's cache. Repeat "
                "`relay checkout` with this folder, which fetches them and keeps your edits."
            )
        origin = origin.but(hidden_tree=task.hidden_tree)
    if not (task.is_local and (root := Path(task.workspace)).is_dir()):
        return origin
    lent = sharing.find(root, [*store.entries(origin.tree)], task.config.share)
    has_its_own = origin.shared and set(lent) <= set(origin.shared)
    return origin if has_its_own else origin.but(root=task.workspace, shared=tuple(lent))


def _config(base: Base) -> Config:
    if base.task:
        return base.task.config
    if base.config_file is None:
        return load_config(base.root)
    source = f"{CONFIG_FILE} of {base.name}"
    if len(base.config_file) > limits.DOCUMENT:
        raise LimitExceeded(f"{source} is over {limits.spell(limits.DOCUMENT)}.")
    return documents.validate(Config, documents.parse_toml(base.config_file, source), source)


def _with_detected_checks(
    config: Config, root: Path, trees: tuple[str, ...], settings: Settings
) -> Config:
    """Look at the old tree first, so that the change cannot pick its checks."""
    store = store_of(settings.home)
    for tree in trees:
        with copies.borrow(store, settings.home.cache, root, "verify", tree) as copy:
            if checks := detect.checks(copy.path, root / ".venv"):
                reports = config.reports or tuple(detect.reports(copy.path))
                return config.but(checks=tuple(checks), reports=reports)
    raise Refused(
        f"There are no checks to grade the change by. Pass --check, or commit a {CONFIG_FILE} "
        "that has `checks`; `relay init` writes one."
    )


def _about_the_change(
    base: Base, request: Request, paths: tuple[str, ...], git: Git, store: Store
) -> list[str]:
    if request.pr:
        return [f"This is pull request {request.pr} at {base.head}, against {base.name}."]
    notices = [f"This is {base.head}, against {base.name}."] if base.head else []
    if not paths:
        hint = "" if request.diff or request.staged else " To grade commits, pass --diff BASE."
        what = "is staged" if request.staged else "has changed"
        notices.append(f"Nothing {what} since {base.name}.{hint}")
    if base.commit is None:
        return notices
    sides = versions.diff_arguments(base.commit, base.head, staged=request.staged)
    if count := versions.count_outside(store, git, sides):
        notices.append(f"Changed files outside {base.root}, which are not graded: {count:,}.")
    return notices


def _about_submodules(base: Base, request: Request, git: Git, store: Store) -> str | None:
    """The old code would fail for want of its submodule, which is no proof of the change."""
    if request.pr or base.commit is None:
        return None
    sides = versions.diff_arguments(base.commit, base.head, staged=request.staged)
    absent = versions.absent_submodules(store, git, sides)
    return f"Changed submodules are not checked out: {listing(absent)}." if absent else None

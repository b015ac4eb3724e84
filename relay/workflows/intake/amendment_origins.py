"""Where an amendment starts: the working tree, its branch or pull request, or its mirror's ref."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from relay.base.errors import Conflict, Refused, TryLater
from relay.contracts.config import Config
from relay.contracts.remote import Workspace
from relay.contracts.spec import Folder, Origin
from relay.engine.steps import Engine
from relay.environment import origins
from relay.workflows import lineage
from relay.workflows.store import Workflow
from relay.workspace import branch, checkout, mirror, own_commits, upstream
from relay.workspace.git import Git, GitFailed, store_of
from relay.workspace.snapshot import repository_at


@dataclass(frozen=True)
class Base:
    origin: Origin
    received_change: bool = False
    """The earlier change was delivered here, whatever has been done to it since."""
    notices: tuple[str, ...] = ()


def of_folder(
    engine: Engine, earlier: Workflow, folder: Folder, config: Config, *, pushes: bool
) -> Base:
    root, began, settings = Path(folder.root), earlier.spec.origin, engine.settings
    if problem := checkout.other_project(root, began.checkout):
        raise Refused(f"{problem} Put it back.")
    if began.branch:
        return _of_local_branch(engine, earlier, folder, config, pushes=pushes)
    if problem := checkout.unfinished_operation(root):
        raise Refused(f"{problem} Finish or abort it.")
    origin, _ = origins.of_folder(folder, config, settings, None, pushes=False)
    return Base(origin, lineage.was_written(settings.home, root, earlier))


def of_mirror(engine: Engine, earlier: Workflow, workspace: Workspace, *, pushes: bool) -> Base:
    """A branch that is not pushed is only in one machine's cache, so it is made again."""
    began, settings = earlier.spec.origin, engine.settings
    assert began.commit

    def snapshot(commit: str) -> Origin:
        return origins.of_mirror(workspace, settings, None, commit)[0]

    with mirror.opened(workspace.remote, settings) as found:
        mainline, tip = found.fetch(), found.tip(began.branch) if began.branch else None
    if began.branch is None:  # a fork's commit is not on the ref, and the work stays with it
        is_on_ref = branch.reaches(found.git, mainline, began.commit)
        return Base(snapshot(mainline if is_on_ref else began.commit))
    last = _last_commit(earlier) if pushes else None
    return _of_branch(engine, earlier, _Branch(found.git, mainline, tip, last), snapshot)


def of_pull_request(
    engine: Engine, earlier: Workflow, place: Folder | Workspace, config: Config, head: str
) -> Base:
    """Go on from `head`, whoever pushed it. Raises Conflict if the branch is no longer there."""
    began, target, settings = earlier.spec.origin, earlier.spec.pull_request, engine.settings
    assert target
    name = str(began.branch)

    def snapshot(commit: str) -> Origin:
        if isinstance(place, Workspace):
            return origins.of_mirror(place, settings, None, commit)[0]
        return origins.of_commit(place, config, settings.home, commit).but(checkout=began.checkout)

    with _remote(engine, place, began) as (git, tip_of):
        if (tip := tip_of(name)) != head:
            now = f"at {tip[:12]}" if tip else "deleted"
            raise Conflict(f"The pull request is at {head[:12]}, but at `origin` {name} is {now}.")
        # "Update branch" brings in the base's dependencies, which are as trusted as the first.
        is_as_left = head == _last_commit(earlier) and lineage.fetch(engine, began.trusted_tree)
        base = None if is_as_left else tip_of(target.base)
        shared = base and git.text("merge-base", base, head, allow=(0, 1))
    if not (shared or lineage.fetch(engine, began.trusted_tree)):
        raise Refused(f"The snapshot of {earlier.spec.run_id} was pruned. Use `relay amend`.")
    trusted = snapshot(shared).tree if shared else began.trusted_tree
    origin = snapshot(head).but(
        branch=name, branch_tip=head, extends_branch=True, graph_tree=trusted
    )
    return Base(origin, True, (f"It adds a commit to {name}, after {head[:12]}.",))


@contextmanager
def _remote(
    engine: Engine, place: Folder | Workspace, began: Origin
) -> Iterator[tuple[Git, Callable[[str], str | None]]]:
    """The repository, and a function that fetches a branch of `origin` and returns its tip."""
    if isinstance(place, Workspace):
        with mirror.opened(place.remote, engine.settings) as found:
            yield found.git, found.tip
        return
    if problem := checkout.other_project(root := Path(place.root), began.checkout):
        raise Refused(f"{problem} Put it back.")
    if (git := repository_at(root)) is None:
        raise Refused(f"{root} is no longer a Git repository.")
    try:
        yield git, partial(branch.fetch_pushed, git)
    except GitFailed as error:
        raise TryLater(f"Cannot fetch {began.branch}. {error}") from None


@dataclass(frozen=True)
class _Branch:
    git: Git
    mainline: str
    """The commit from which a new branch would start."""
    tip: str | None
    last: str | None
    """The newest commit that the earlier workflow knew to be on it."""


def _of_local_branch(
    engine: Engine, earlier: Workflow, folder: Folder, config: Config, *, pushes: bool
) -> Base:
    began, git = earlier.spec.origin, repository_at(Path(folder.root))
    name, forked_from = str(began.branch), began.checkout and began.checkout.branch
    named = git and forked_from and branch.resolve(git, f"refs/heads/{forked_from}")
    if not (git and (mainline := named or branch.resolve(git, "HEAD"))):
        raise Refused(f"{folder.root} has no commit for the branch {name} to start from.")

    def snapshot(commit: str) -> Origin:
        origin = origins.of_commit(folder, config, engine.settings.home, commit)
        return origin.but(checkout=began.checkout)

    last = _last_commit(earlier)
    pushed = _pushed_tip(git, name) if pushes and last else None
    # The branch may have been deleted here alone, with its pull request still open.
    tip = branch.resolve(git, f"refs/heads/{name}")
    tip = tip or (pushed and branch.resolve(git, f"{pushed}^{{commit}}"))
    base = _of_branch(engine, earlier, _Branch(git, mainline, tip, last), snapshot)
    may_be_replaced = pushed == last and not base.origin.extends_branch
    if pushed and not (may_be_replaced or branch.reaches(git, str(base.origin.commit), pushed)):
        raise Refused(  # now, and not by the push after the work has been paid for
            f"{name} has commits at `origin` that it lacks here. Bring the two in line first, as "
            f"with `git fetch origin {name}:{name}`."
        )
    if (target := earlier.spec.pull_request) and not base.origin.extends_branch:
        upstream.require_pushed(git, target.base, str(base.origin.commit))
    elif target and pushes and not pushed and _is_gone(git, name):
        raise Refused(
            f"{name} was deleted at `origin`. If its pull request was merged, pull {target.base} "
            "first. Otherwise restore the branch, and reopen the pull request."
        )
    if branch.is_checked_out(git, name):
        notice = f"{name} is checked out. Switch to another branch, or the delivery will wait."
        return replace(base, notices=(*base.notices, notice))
    return base


def _of_branch(
    engine: Engine, earlier: Workflow, found: _Branch, snapshot: Callable[[str], Origin]
) -> Base:
    """Go on from the branch's tip. If it was merged or deleted, start it again."""
    git, tip, last, began = found.git, found.tip, found.last, earlier.spec.origin
    name, delivered = began.branch, earlier.state.delivered and earlier.state.delivered.commit
    mainline = snapshot(found.mainline)
    has_trees = lineage.fetch(engine, began.trusted_tree, lineage.tree_of(earlier))
    whole = lineage.StoredChange(
        store_of(engine.settings.home), began.trusted_tree, lineage.tree_of(earlier)
    )
    was_squashed = tip and tip == delivered and has_trees and whole.is_in(mainline.tree)
    if tip and last and not (was_squashed or branch.reaches(git, found.mainline, tip)):
        if own_commits.is_own(git, tip) and not branch.reaches(git, tip, last):
            raise Refused(
                f"Another run has replaced the work of {earlier.spec.run_id} on the branch "
                f"{name}. Amend that run, or rename the branch."
            )
        trusted = began.trusted_tree if has_trees else mainline.tree
        origin = snapshot(tip).but(
            branch=name, branch_tip=tip, extends_branch=True, graph_tree=trusted
        )
        return Base(origin, bool(delivered), (f"It adds a commit to {name}, after {tip[:12]}.",))
    branch.start_at(git, found.mainline, name, tip, reuse_merged=True)
    was_merged = bool(delivered and branch.reaches(git, found.mainline, delivered))
    notice = f"It starts the branch {name} from commit {found.mainline[:12]}."
    return Base(mainline.but(branch=name, branch_tip=tip), was_merged, (notice,))


def _last_commit(earlier: Workflow) -> str | None:
    origin, delivered = earlier.spec.origin, earlier.state.delivered
    return (delivered and delivered.commit) or (origin.commit if origin.extends_branch else None)


def _is_gone(git: Git, name: str) -> bool:
    with suppress(GitFailed):
        return branch.pushed_tip(git, name) is None
    return False


def _pushed_tip(git: Git, name: str) -> str | None:
    with suppress(GitFailed):  # the remote may be back by the time of the push
        return branch.pushed_tip(git, name)
    return None

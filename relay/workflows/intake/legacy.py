"""What submitting a 1.9 task adds: its source commit, and the work of a blocked predecessor."""

from collections.abc import Iterator
from pathlib import Path

from relay.base.errors import NotFound, Refused
from relay.contracts.legacy_task import ACTIVE_TASK, COMPANION, LATEST, LegacyTask
from relay.contracts.spec import Origin, Policy
from relay.contracts.values import clip, listing
from relay.engine.steps import Engine
from relay.workflows import store as workflow_store
from relay.workspace import changes, history, packs, result_file, snapshot
from relay.workspace.git import Git, store_of


def prepare_policy(
    policy: Policy, task: LegacyTask, file: Path, root: Path
) -> tuple[Policy, list[str]]:
    """Pin the source commit, and tell the agent what blocked it before. Also returns notices."""
    assert policy.handoff
    _check_project(file.resolve(), root)
    notices = [f"Prose, so judged as an acceptance criterion and not run: {p}" for p in task.prose]
    if git := snapshot.repository_at(root):
        source = _source(git, task)
        notices += _out_of_scope_notices(git, source, task)
        if task.source_commit == LATEST:
            policy = policy.but(handoff=policy.handoff.but(source_commit=source))
    else:
        notices.append("This is no Git repository, so `validate handoff` cannot pass here.")
    if earlier := _earlier_result(policy, root):
        blocked = f"An earlier attempt was blocked by: {clip(listing(earlier.blockers, 20), 4000)}"
        policy = policy.but(context=f"{policy.context}\n\n{blocked}".lstrip())
    return policy, notices


def carry_earlier_work(engine: Engine, policy: Policy, origin: Origin) -> Origin:
    """Return `origin` with the work of the task's blocked predecessor, which delivered none."""
    earlier = _earlier_result(policy, Path(origin.root))
    if earlier is None or earlier.run_id is None:
        return origin
    database, store = engine.database, store_of(engine.settings.home)
    try:
        with database.begin() as connection:
            found = workflow_store.load(connection, earlier.run_id)
        spec, work = found.spec, found.state.work
        if work is None or (spec.task_id, spec.origin.root) != (policy.task_id, origin.root):
            return origin
        for tree in (spec.origin.tree, work.tree):
            packs.download(database, store, tree)
    except NotFound:  # it was pruned, or ran on another stack
        return origin
    carried = changes.carry(store, spec.origin.tree, work.tree, origin.tree)
    packs.upload(database, store, carried, origin.tree)
    return origin.but(carried_tree=carried)


def _earlier_result(policy: Policy, root: Path) -> result_file.Published | None:
    path = policy.handoff.resumed_from if policy.handoff else None
    found = result_file.read(root / path) if path else None
    return found if found and found.task_id == policy.task_id else None


def _check_project(file: Path, root: Path) -> None:
    if not file.match(ACTIVE_TASK):
        return
    project = file.parents[ACTIVE_TASK.count("/")]
    if project != root and (project.is_relative_to(root) or root.is_relative_to(project)):
        raise Refused(
            f"The task's paths start at {project}, but the workspace is {root}. "
            "Run it from the task's project, with a relay.toml of its own if one lies above."
        )


def _source(git: Git, task: LegacyTask) -> str:
    field = "source_branch" if task.source_commit == LATEST else "source_commit"
    revision = getattr(task, field)
    source, head = history.commit_of(git, revision), history.commit_of(git, "HEAD")
    if source is None:
        raise Refused(f"{field} {revision!r} is not in this repository. Fetch it, or correct it.")
    if head is None or not history.is_ancestor(git, source, head):
        raise Refused(f"What is checked out lacks {field} {revision!r}. Switch to it, or merge it.")
    return source


def _out_of_scope_notices(git: Git, source: str, task: LegacyTask) -> Iterator[str]:
    own = {ACTIVE_TASK, COMPANION, task.result_path, task.resumed_from}
    boundary = task.boundary
    if outside := sorted(
        p for p in history.since(git, source).paths - own if boundary.objection(p)
    ):
        yield (
            "`validate handoff` will object to these changes, which are outside the task's scope: "
            + listing(outside, 10)
        )

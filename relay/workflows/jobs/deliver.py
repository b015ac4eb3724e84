"""Delivery, on the task's own machine or from a mirror. Every step is safe to repeat."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from relay.base.errors import Conflict
from relay.base.files import printable
from relay.contracts.legacy_result import stamped
from relay.contracts.result import Timeline, Work
from relay.environment import sync
from relay.workflows import events, handoff, outcome
from relay.workflows.jobs import branch, landing
from relay.workflows.jobs.context import Job
from relay.workflows.state import Delivered, Status
from relay.workspace import apply, changes, checkout, history, result_file, snapshot

MOST_NAMED = 20


def run(job: Job) -> None:
    spec, state, home = job.spec, job.state, job.settings.home
    assert state.ending
    root = Path(spec.origin.root)
    work = state.work if state.ending.status is Status.COMPLETED else None
    landed = work if work and work.changed and spec.delivery == "apply" else None
    journal = apply.journal_of(home, root, spec.run_id, str(job.created_at.timestamp()))
    with apply.exclusive(home, root):
        try:
            _check_target(job, root, lands=bool(landed))
            tree = landing.prepare(job, landed, journal) if landed else None
            if landed and tree is None:
                return
            job.report(events.DeliveryStarted(tree=tree))  # a stale holder of the job stops here
            delivered = _deliver(job, work, journal) if work else None
            if spec.result_path:
                result = _result(job, root)
                result_file.publish(root, spec.result_path, spec.task_id, result, journal)
        except OSError as error:
            raise Conflict(f"Delivery stopped: {error}.") from None
        job.report(events.DeliveryCompleted(delivered=delivered))
        journal.unlink(missing_ok=True)


def _check_target(job: Job, root: Path, *, lands: bool) -> None:
    """Raise Conflict unless the workspace is fit for a commit or a result file.

    A landing looks at the state of the repository itself.
    """
    spec, origin = job.spec, job.spec.origin
    if origin.mirror:
        return
    if not root.is_dir():
        raise Conflict(f"The workspace {root} is gone.")
    if not lands and (problem := checkout.other_project(root, origin.checkout)):
        raise Conflict(f"Nothing was written. {problem} Put it back, or use another clone.")
    if not spec.result_path:
        return
    result_file.check(root, spec.result_path, spec.task_id)
    if not lands and (problem := checkout.obstacle(root, origin.checkout)):
        raise Conflict(f"Nothing was written. {problem}")


def _result(job: Job, root: Path) -> dict[str, Any]:
    spec, state, ended = job.spec, job.state, job.updated_at.astimezone(UTC)
    timeline = Timeline(started_at=job.created_at.astimezone(UTC), completed_at=ended)
    found = outcome.result_contract(spec, state, timeline)
    if spec.handoff is None:
        return found.model_dump(mode="json", exclude_none=True)
    git = snapshot.repository_at(root)
    if git and (source := history.commit_of(git, spec.handoff.source_commit)):
        differing = history.since(git, source).paths
    else:
        differing = frozenset(entry.path for entry in found.artifacts if entry.path)
    draft = handoff.result(spec, state, found, differing)
    return stamped(draft, max(ended, datetime.now(UTC)), found.result_path)


def _deliver(job: Job, work: Work, journal: Path) -> Delivered:
    spec, origin = job.spec, job.spec.origin
    if spec.delivery == "patch" or not work.changed:
        return Delivered(mode=spec.delivery)
    job.fetch(origin.tree, work.tree)
    if spec.delivery == "apply":
        return _write(job, work, journal)
    return branch.deliver(job, work)


def _write(job: Job, work: Work, journal: Path) -> Delivered:
    store, origin, written = job.store, job.spec.origin, job.state.writing or work.tree
    root = Path(origin.root)
    apply.apply(store, root, changes.between(store, origin.tree, work.tree), journal)
    job.fetch(written)
    later = changes.between(store, work.tree, written)[:MOST_NAMED]
    return Delivered(
        mode="apply",
        tree=written if later else None,
        unchecked=tuple(printable(change.path) for change in later),
        sync=sync.advice(work.changed, lambda path: (root / path).exists()),
    )

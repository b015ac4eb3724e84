"""Delivery, on the task's own machine or from a mirror. Every step is safe to repeat."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from relay.base.errors import Conflict
from relay.contracts.authorization import Flag
from relay.contracts.legacy_result import stamped
from relay.contracts.result import Timeline, Work
from relay.contracts.values import clip
from relay.workflows import events, handoff, outcome
from relay.workflows.jobs.context import Job
from relay.workflows.state import Delivered, Status
from relay.workspace import apply, branch, changes, history, mirror, result_file, snapshot
from relay.workspace.git import Git, repository


def run(job: Job) -> None:
    spec, state, home = job.spec, job.state, job.settings.home
    assert state.ending
    root = Path(spec.origin.root)
    work = state.work if state.ending.status is Status.COMPLETED else None
    journal = apply.journal_of(home, root, f"{spec.run_id}-{job.created_at.timestamp()}")
    with apply.exclusive(home, root):
        job.report(events.DeliveryStarted())  # under the lock, so that a stale holder stops here
        try:
            if not (spec.origin.mirror or root.is_dir()):
                raise Conflict(f"The workspace {root} is gone.")
            if spec.result_path:
                result_file.check(root, spec.result_path, spec.task_id)
            delivered = _deliver(job, work, journal) if work else None
            if spec.result_path:
                result = _result(job, root)
                result_file.publish(root, spec.result_path, spec.task_id, result, journal)
        except OSError as error:
            raise Conflict(f"Delivery stopped: {error}.") from None
        job.report(events.DeliveryCompleted(delivered=delivered))
        journal.unlink(missing_ok=True)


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
        apply.apply(
            job.store,
            Path(origin.root),
            changes.between(job.store, origin.tree, work.tree),
            journal,
        )
        return Delivered(mode="apply")
    return _as_branch(job, work)


def _as_branch(job: Job, work: Work) -> Delivered:
    spec, origin = job.spec, job.spec.origin
    subject = clip(job.engine.redactor.text(spec.objective).strip().partition("\n")[0], 72)
    pushes = Flag.GIT_PUSH in job.state.flags(spec)

    def commit(git: Git) -> str:
        return branch.commit(
            git, job.store, origin, work.tree, subject, spec.run_id, job.created_at
        )

    if origin.mirror is None:
        made = commit(git := repository(Path(origin.root)))
        branch.move(git, origin, made, spec.run_id)
        if pushes:
            branch.push(git, origin, made)
        return Delivered(mode="branch", commit=made, pushed=pushes)
    with mirror.opened(origin.mirror, job.settings) as found:
        found.fetch(origin.commit)  # this machine may not have had the mirror
        made = commit(found.git)
        found.git.run("update-ref", f"refs/heads/{origin.branch}", made)
        if pushes:
            if not branch.reaches(found.git, found.fetch(), str(origin.commit)):
                raise Conflict(
                    f"{origin.commit} has been taken off {origin.mirror.ref}, and a push would "
                    "bring it back."
                )
            tip = found.tip(str(origin.branch))  # another run of the trigger may have pushed since
            replaces = tip and branch.is_older_delivery(found.git, tip, made)
            branch.push(found.git, origin.but(branch_tip=tip) if replaces else origin, made)
    return Delivered(mode="branch", commit=made, pushed=pushes)

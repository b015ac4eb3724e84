"""Delivery, on the machine that the task came from. Every step is safe to repeat."""

from datetime import UTC
from pathlib import Path

from relay.contracts.authorization import Flag
from relay.contracts.result import Timeline, Work
from relay.contracts.values import clip
from relay.errors import Conflict
from relay.handlers.job import Job
from relay.machines import events, outcome
from relay.machines.state import Delivered, Status
from relay.workspace import apply, branch, changes, result_file


def run(job: Job) -> None:
    terms, state, home = job.terms, job.state, job.settings.home
    assert state.ending
    root = Path(terms.origin.root)
    work = state.work if state.ending.status is Status.COMPLETED else None
    journal = apply.journal_of(home, root, f"{terms.run_id}-{job.created_at.timestamp()}")
    with apply.exclusive(home, root):
        job.report(events.DeliveryStarted())  # under the lock, so that a stale holder stops here
        try:
            if not root.is_dir():
                raise Conflict(f"The workspace {root} is gone.")
            if terms.result_path:
                result_file.check(root, terms.result_path, terms.task_id)
            delivered = _deliver(job, work, journal) if work else None
            if terms.result_path:
                timeline = Timeline(
                    started_at=job.created_at.astimezone(UTC),
                    completed_at=job.updated_at.astimezone(UTC),
                )
                result_file.publish(root, outcome.result_contract(terms, state, timeline))
        except OSError as error:
            raise Conflict(f"Delivery stopped: {error}.") from None
        job.report(events.DeliveryCompleted(delivered=delivered))
        journal.unlink(missing_ok=True)


def _deliver(job: Job, work: Work, journal: Path) -> Delivered:
    terms, origin = job.terms, job.terms.origin
    if terms.delivery == "patch" or not work.changed:
        return Delivered(mode=terms.delivery)
    job.fetch(origin.tree, work.tree)
    if terms.delivery == "apply":
        apply.apply(
            job.store,
            Path(origin.root),
            changes.between(job.store, origin.tree, work.tree),
            journal,
        )
        return Delivered(mode="apply")
    subject = clip(job.engine.redactor.text(terms.objective).strip().partition("\n")[0], 72)
    commit = branch.commit(job.store, origin, work.tree, subject, terms.run_id, job.created_at)
    if pushed := Flag.GIT_PUSH in job.state.flags(terms):
        branch.push(origin, commit)
    return Delivered(mode="branch", commit=commit, pushed=pushed)

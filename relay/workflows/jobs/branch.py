"""Delivery as a commit on a branch, in the user's repository or from a mirror."""

from pathlib import Path

from relay.base.errors import Conflict
from relay.contracts.authorization import Flag
from relay.contracts.result import Work
from relay.contracts.values import clip
from relay.workflows.jobs.context import Job
from relay.workflows.state import Delivered
from relay.workspace import branch, mirror
from relay.workspace.git import Git, repository


def deliver(job: Job, work: Work) -> Delivered:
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

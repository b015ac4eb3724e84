"""Delivery as a commit on a branch, in the user's repository or from a mirror."""

import os
from pathlib import Path

from relay.base.errors import Conflict
from relay.contracts.authorization import Flag
from relay.contracts.result import Work
from relay.contracts.values import clip
from relay.workflows.jobs.context import Job
from relay.workflows.state import Delivered
from relay.workspace import branch, conversion, mirror, own_commits
from relay.workspace.git import Git, repository


def deliver(job: Job, work: Work) -> Delivered:
    origin = job.spec.origin
    if origin.mirror is None:
        git = repository(Path(origin.root))
        # Filters and signing programs are looked for where the user's own shell finds them.
        path = origin.variables.get("PATH") or git.variables.get("PATH", os.defpath)
        git = git.with_variables(PATH=path)
        pushed = branch.fetch_pushed(git, str(origin.branch)) if _adds_to_pull(job) else None
        return _deliver(job, work, git, *filter(None, [pushed]))
    with mirror.opened(origin.mirror, job.settings) as found:
        commit = found.fetch(origin.commit)  # this machine may not have had the mirror
        if not _pushes(job):
            return _deliver(job, work, found.git)
        tip = found.tip(str(origin.branch))  # another machine may have pushed since
        holders = (found.fetch(), tip if origin.extends_branch else None)
        if not any(branch.reaches(found.git, holder, commit) for holder in holders if holder):
            ref = origin.branch if origin.extends_branch else origin.mirror.ref
            raise Conflict(f"{commit} has been taken off {ref}, and a push would bring it back.")
        found.git.run("update-ref", "--no-deref", "HEAD", commit)  # for its .lfsconfig
        return _deliver(job, work, found.git, *filter(None, [tip]))


def _deliver(job: Job, work: Work, git: Git, *fetched: str) -> Delivered:
    spec, origin, store = job.spec, job.spec.origin, job.store
    assert origin.commit
    if _adds_to_pull(job) and not fetched:
        raise Conflict(f"{origin.branch} was deleted at `origin`, so nothing was pushed.")
    subject = clip(job.engine.redactor.text(spec.objective).strip().partition("\n")[0], 72)
    described = own_commits.Description(
        origin.commit, subject, spec.run_id, work.tree, job.created_at
    )
    made = own_commits.find(git, described, f"--branches={origin.branch}*", *fetched)
    if made is None:
        tree = conversion.added(store, git, origin.commit, origin.tree, work.tree)
        made = own_commits.make(git, tree, described)
    pushes, kept, follows = _pushes(job), None, spec.feedback is not None
    if not (pushes and (origin.mirror or follows)):  # then the branch that counts is the remote's
        kept = branch.move(git, origin, made)
    if pushes:
        lfs = conversion.uses_lfs(store, git, made)
        kept = branch.push(git, origin, made, lfs=lfs, exact=follows) or kept
    if follows:
        branch.fast_forward(git, str(origin.branch), made)
    return Delivered(
        mode="branch",
        commit=made,
        committed_tree=git.text("rev-parse", f"{made}^{{tree}}"),
        pushed=pushes,
        kept_branch=kept,
    )


def _adds_to_pull(job: Job) -> bool:
    return bool(job.spec.pull_request and job.spec.origin.extends_branch and _pushes(job))


def _pushes(job: Job) -> bool:
    return Flag.GIT_PUSH in job.state.flags(job.spec)

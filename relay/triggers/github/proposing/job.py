"""The system job that opens a pushed branch's pull request, and keeps its text true."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

from relay.base.errors import NotFound, TryLater
from relay.contracts.events import CONTROL
from relay.contracts.github import Pull
from relay.contracts.pull_request import PullTarget
from relay.engine.batch import Batch
from relay.store.events import Entry
from relay.triggers.context import SystemJob
from relay.triggers.github import api, posting
from relay.triggers.github.following import job as following
from relay.triggers.github.issues import job as issue
from relay.triggers.github.proposing import state as proposal_state
from relay.triggers.github.proposing import text as proposal_text
from relay.triggers.github.proposing.state import Input, Notes, Proposed
from relay.triggers.github.proposing.text import Commit
from relay.triggers.github.source import source_or_finish
from relay.workflows import store as workflow_store

OPENED = "pull_request.opened"


def run(job: SystemJob) -> None:
    given, source = job.input(Input), None
    if name := given.target.source:
        if given.target.follow and following.is_paused(job, name):
            return None
        if (source := source_or_finish(job, name)) is None:
            return None
    with api.connect(job, given.target.access) as github:
        proposed = propose(job, github, given)
        if isinstance(proposed, str):
            return job.finish(proposed)
        if given.target.follow:
            return following.run(job, github, proposed, source)
        pull = proposed.pull
        state = "merged" if pull.merged else pull.state
        return job.finish(f"Pull request {pull.number} is {state}.")


def propose(job: SystemJob, github: api.GitHub, given: Input) -> Proposed | str:
    """Open the pull request or bring it up to date. Returns it, or the reason why there is none."""
    workflows = job.query(lambda connection: proposal_state.commits(connection, given.run_id))
    commits = [proposal_text.commit_of(each, job.engine.redactor) for each in workflows]
    pull = _find(job, github, given, commits[0].run_id) or _open(job, github, given, commits)
    if isinstance(pull, str):
        return pull
    notes = job.notes(Notes)
    if pull.state == "open":
        pull = _update(job, github, given, commits, pull)
    if (notes.described, notes.number) != (given.run_id, pull.number):
        # Into another base, it can bring commits that Relay never checked.
        if pull.state == "open" and given.target.follow and pull.base.ref == given.target.base:
            _set_status(job, github, commits)
        shas = [commit.sha for commit in commits]
        if pull.state != "open":  # it lacks what was pushed after it was closed
            shas = shas[: shas.index(pull.head.sha) + 1] if pull.head.sha in shas else []
        done = {"number": pull.number, "url": pull.html_url, "root": commits[0].run_id}
        job.commit(lambda batch: _record(batch, given.target, commits[: len(shas)], pull))
        job.save_notes(job.notes(Notes).but(**done, described=given.run_id))
    return Proposed(given.target, given.branch, pull, workflows)


def _find(job: SystemJob, github: api.GitHub, given: Input, root: str) -> Pull | None:
    """The branch's open pull request, or else the closed one of this very work."""
    notes, known = job.notes(Notes), None
    if notes.number and notes.root == root:
        known = Pull.model_validate(github.call("GET", f"pulls/{notes.number}"))
        if known.state == "open":
            return known
    head = f"{given.target.access.repo.partition('/')[0]}:{given.branch}"
    listed = map(Pull.model_validate, github.each("pulls", state="all", head=head))
    pulls = [pull for pull in listed if pull.head.ref == given.branch and not pull.from_fork]
    own = [pull for pull in pulls if proposal_text.START.format(root) in (pull.body or "")]
    return next((pull for pull in pulls if pull.state == "open"), known or next(iter(own), None))


def _open(
    job: SystemJob, github: api.GitHub, given: Input, commits: Sequence[Commit]
) -> Pull | str:
    """This is safe to repeat, as GitHub refuses a second open pull request for a branch."""
    target, title = given.target, proposal_text.title(given.target, commits)
    body = proposal_text.section(target, commits, commits[-1].sha)
    request = {"title": title, "body": body, "head": given.branch, "base": target.base}
    job.save_notes(job.notes(Notes).but(title=title))
    try:
        return Pull.model_validate(github.call("POST", "pulls", request))
    except api.Unprocessable as error:
        if "already exists" in str(error):
            raise TryLater(str(error)) from None
        if "No commits between" in str(error):
            return f"No pull request was opened, as {target.base} has all of {given.branch}."
        for name in (given.branch, target.base):
            if not _has_branch(github, name):
                return f"No pull request was opened, as the branch {name} has been deleted."
        raise


def _has_branch(github: api.GitHub, name: str) -> bool:
    try:
        github.call("GET", f"branches/{quote(name)}")
    except NotFound:
        return False
    return True


def _update(
    job: SystemJob, github: api.GitHub, given: Input, commits: Sequence[Commit], pull: Pull
) -> Pull:
    """Only a new run, which has replaced the branch, changes the title or the base."""
    notes, title = job.notes(Notes), proposal_text.title(given.target, commits)
    # Just after a push, GitHub may still show the commit before it.
    lags = notes.described != given.run_id and pull.head.sha == commits[-1].replaced
    own = proposal_text.section(given.target, commits, commits[-1].sha if lags else pull.head.sha)
    present = {"body": (pull.body or "").replace("\r\n", "\n"), "title": pull.title}
    wanted = {"body": proposal_text.merged_into(present["body"], own)}
    if notes.root != commits[0].run_id:
        present["base"], wanted["base"] = pull.base.ref, given.target.base
        wanted["title"] = title if pull.title == notes.title else pull.title
    if changes := {name: text for name, text in wanted.items() if text != present[name]}:
        pull = Pull.model_validate(github.call("PATCH", f"pulls/{pull.number}", changes))
    if pull.title == title:
        job.save_notes(job.notes(Notes).but(title=title))
    return pull


def _set_status(job: SystemJob, github: api.GitHub, commits: Sequence[Commit]) -> None:
    """GitHub shows only the newest commit's status, so that one speaks for all."""
    sha, summary = commits[-1].sha, proposal_text.headline(commits)
    if (state := proposal_text.status(commits)) == "error":
        summary = f"The checks may not have exercised the change. {summary}"
    with suppress(api.Forbidden):  # the description says it too
        # One that exists is this job's, or that of --prove-pulls for the whole pull request.
        if state and not posting.find_status(github, sha):
            posting.status(job, github, sha, state, summary)


def _record(batch: Batch, target: PullTarget, commits: Sequence[Commit], pull: Pull) -> None:
    """Give each workflow the URL, which outlasts this job, and wake whatever waits for it."""
    for commit in commits:
        change = batch.load(commit.run_id).change
        if workflow_store.load(batch.connection, commit.run_id).pull_request != pull.html_url:
            said = {"number": pull.number, "url": pull.html_url}
            change.write(workflow_store.pull_request_row(commit.run_id, pull.html_url))
            change.append(Entry(OPENED, CONTROL, "relay", uuid.uuid4().hex, said))
            change.wakes = True
    if target.source and target.issue:
        issue.wake(batch, target.source, target.issue)

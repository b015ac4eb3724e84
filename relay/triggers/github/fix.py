"""Answers a failed CI run: one task for that commit, then one pull request with its fix."""

import re
from itertools import islice

from sqlalchemy import Connection

from relay.base.errors import NotFound
from relay.contracts.github import FAILURES, OWN_BRANCHES, CiRun
from relay.contracts.pull_request import FailedRun, PullTarget
from relay.contracts.sources import Rules
from relay.contracts.values import Stored, clip, tail
from relay.engine.routing import CONTROL
from relay.store import formats, registry
from relay.triggers import launch, subject
from relay.triggers.context import SystemJob
from relay.triggers.github import api
from relay.triggers.github.proposing import state as proposal_state
from relay.triggers.github.source import source_or_finish
from relay.triggers.machine import SystemJobSpec, system_job_id
from relay.workflows import store as workflow_store
from relay.workflows.intake import submission
from relay.workspace import branch, mirror

KIND = "fix"
MOST_JOBS = 5
LOG_WINDOW, LOG_TAIL = 1024 * 1024, 8000
STAMP_OR_COLOUR = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[0-9;]{0,40}m|\r", re.MULTILINE)


class Input(Stored):
    source: str
    rules: Rules
    run: CiRun
    from_fork: bool


def enqueue(delivery: SystemJob, source: str, rules: Rules, run: CiRun, *, from_fork: bool) -> str:
    """Start the fix's system job, unless the commit has one. Return the outcome as a sentence."""
    if (run.head_branch or OWN_BRANCHES).startswith(OWN_BRANCHES):
        return "Its branch is Relay's own, or it has none."
    if not from_fork and (reason := _outdated(delivery, rules, run)):
        return reason
    clean = CiRun.model_validate(delivery.engine.redactor.json(run.model_dump()))
    spec = SystemJobSpec(
        id=system_job_id(KIND, f"{source}:{run.head_sha}"),
        title=f"The fix of {rules.repo} at {run.head_sha[:12]}",
        queue=CONTROL,
        order=formats.dump(Input(source=source, rules=rules, run=clean, from_fork=from_fork)),
    )

    delivery.commit(lambda batch: batch.find(spec.id) or subject.add(batch, spec))
    return f"{spec.id} takes it up."


def _outdated(job: SystemJob, rules: Rules, failed: CiRun) -> str | None:
    workspace = job.query(lambda connection: launch.workspace(connection, rules.workspace))
    with mirror.opened(workspace.remote, job.settings) as found:
        if (tip := found.tip(str(failed.head_branch))) is None:  # a tag, or deleted since
            return "The run is of no branch that the workspace has."
        if not branch.reaches(found.git, tip, failed.head_sha):
            return "Its commit is no longer on the branch."
        fixed = found.tip(_branch_for(failed))
        if fixed and branch.is_for_later_commit(found.git, fixed, failed.head_sha):
            return "A later commit has its fix."
    return None


def _branch_for(failed: CiRun) -> str:
    return f"{OWN_BRANCHES}fix-{submission.slug(str(failed.head_branch))}"


def run(job: SystemJob) -> None:
    given, key = job.input(Input), job.spec.id
    if source_or_finish(job, given.source) is None:
        return None
    started = job.query(lambda connection: workflow_store.launched(connection, key))
    run_id = started or _start(job, given)
    if not started:
        job.report(launch.Launched(run_id=run_id))
    spec = job.query(lambda connection: workflow_store.load(connection, run_id)).spec
    if spec.pull_request or not spec.origin.branch:
        return job.finish(f"Started {run_id}.")

    # The first release started it, and left it to this job to have the branch proposed.
    def ended(connection: Connection) -> workflow_store.Workflow | None:
        found = workflow_store.load(connection, run_id)
        return found if found.state.status.final else None

    if (found := job.wait_for([run_id], ended)) is None:
        return None
    if not proposal_state.has_pushed(found.state):
        return job.finish(f"{run_id} pushed nothing.")
    opener = proposal_state.job_spec(spec, _target(given))
    job.commit(lambda batch: subject.put(batch, opener))
    return job.finish(f"{opener.id} proposes its branch.")


def _target(given: Input) -> PullTarget:
    rules, failed = given.rules, given.run
    assert rules.fix
    return PullTarget(
        access=rules.access,
        base=str(failed.head_branch),
        title=f"Fix CI on {failed.head_branch}",
        source=given.source,
        failed_run=FailedRun(name=failed.name or "CI", commit=failed.head_sha, url=failed.html_url),
        follow=rules.fix.options.deliver == "pr",
    )


def _start(job: SystemJob, given: Input) -> str:
    rules, failed, task = given.rules, given.run, given.rules.fix
    assert task
    if given.from_fork:  # its commits must not reach a branch, whose CI has the project's secrets
        task = task.but(options=task.options.but(deliver="patch"), github=None)
    with api.connect(job, rules) as github:
        context = logs(github, failed)
    return job.retry_on_outage(
        lambda: launch.start(
            job.engine,
            task,
            job.spec.id,
            trigger=system_job_id(registry.Kind.SOURCE, given.source),
            commit=failed.head_sha,
            context=context,
            branch=_branch_for(failed),
            ref=None if given.from_fork else f"refs/heads/{failed.head_branch}",
            pull_request=None if given.from_fork else _target(given),
        )
    )


def logs(github: api.GitHub, failed: CiRun) -> str:
    """The end of each failed job's log, as untrusted text for an agent."""
    parts = [f"The CI workflow {failed.name} failed on {failed.head_branch} at {failed.head_sha}."]
    jobs = github.each(f"actions/runs/{failed.id}/jobs", "jobs")
    for job in islice((job for job in jobs if job["conclusion"] in FAILURES), MOST_JOBS):
        try:
            log = STAMP_OR_COLOUR.sub(
                "", github.download_tail(f"actions/jobs/{job['id']}/logs", LOG_WINDOW)
            )
        except NotFound:
            log = "GitHub no longer has it."
        before, mark, after = log.rpartition("##[error]")  # the rest is the runner tidying up
        log = before + mark + after.partition("\n")[0] if mark else log
        parts.append(
            f"The end of the log of its job {clip(job['name'], 200)}:\n{tail(log, LOG_TAIL)}"
        )
    return "\n\n".join(parts)

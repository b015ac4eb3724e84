"""The system job of a pull request: its id, its input and notes, and the commit that starts it."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection

from relay.contracts.github import OWN_BRANCHES, Pull
from relay.contracts.pull_request import PullTarget
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import Stored
from relay.engine import routing
from relay.store import database, formats
from relay.triggers import store as trigger_store
from relay.triggers.github.token_state import token_problem
from relay.triggers.machine import SystemJobSpec, SystemJobStatus, system_job_id
from relay.workflows import lineage
from relay.workflows import store as workflow_store
from relay.workflows.state import State
from relay.workflows.store import Workflow

KIND = "pr"
PATIENCE = timedelta(minutes=2)


class Input(Stored):
    target: PullTarget
    branch: str
    run_id: str
    """The newest workflow that has pushed to the branch."""


class Notes(Stored):
    number: int | None = None
    url: str | None = None
    root: str | None = None
    """The workflow of the branch's first commit. A later run, unlike an amendment, replaces it."""
    title: str | None = None
    """As Relay last wrote it. Another title is a person's, and stays."""
    described: str | None = None
    """The newest workflow that the job has dealt with."""


@dataclass(frozen=True)
class Proposed:
    """A pull request as GitHub shows it now, and the workflows of its commits, oldest first."""

    target: PullTarget
    branch: str
    pull: Pull
    commits: tuple[Workflow, ...]


@dataclass(frozen=True)
class Settled:
    """What came of a workflow's wish for a pull request: its URL, or else why it has none."""

    url: str | None = None
    problem: str | None = None


def job_id(repo: str, branch: str) -> str:
    """One job serves a branch, whichever pull request it has. The id is safe in a URL's path."""
    name = f"{repo.lower()}/{branch.removeprefix(OWN_BRANCHES)}"
    return system_job_id(KIND, name.replace("/", ":"))


def job_of(spec: WorkflowSpec) -> str | None:
    target, branch = spec.pull_request, spec.origin.branch
    return job_id(target.access.repo, branch) if target and branch else None


def has_pushed(state: State) -> bool:
    return bool(state.delivered and state.delivered.pushed)


def job_spec(spec: WorkflowSpec, target: PullTarget) -> SystemJobSpec:
    """The job for a workflow that has pushed. It runs where that workflow can be amended."""
    origin, branch = spec.origin, str(spec.origin.branch)
    return SystemJobSpec(
        id=job_id(target.access.repo, branch),
        title=f"The pull request of {branch} in {target.access.repo}",
        queue=routing.CONTROL if origin.mirror else routing.machine_queue(origin.machine),
        person=spec.person,
        project=spec.project,
        order=formats.dump(Input(target=target, branch=branch, run_id=spec.run_id)),
        standing=target.follow,
    )


def commits(connection: Connection, run_id: str) -> tuple[Workflow, ...]:
    """The workflows whose commits the branch held once `run_id` had pushed, oldest first.

    An amendment adds to the branch's tip, whichever of these workflows it amends.
    """
    first = newest = workflow_store.load(connection, run_id)
    while first.spec.origin.extends_branch and first.spec.amends:
        first = workflow_store.load(connection, first.spec.amends)
    later = [
        each
        for each in lineage.family(connection, first.spec.run_id)[1:]
        if each.spec.origin.extends_branch and each.created_at <= newest.created_at
    ]
    return tuple(each for each in (first, *later) if has_pushed(each.state))


def is_active(connection: Connection, spec: WorkflowSpec) -> bool:
    """Whether the job of the workflow's branch is still at work."""
    job = (owner := job_of(spec)) and trigger_store.find(connection, owner)
    return bool(job and job.state.status is SystemJobStatus.ACTIVE)


def settled(connection: Connection, run_id: str) -> Settled | None:
    """None while the pull request is about to be opened. A job that has failed is not awaited."""
    found = workflow_store.load(connection, run_id)
    owner = job_of(found.spec) if has_pushed(found.state) else None
    if found.pull_request or not (owner and (job := trigger_store.find(connection, owner))):
        return Settled(found.pull_request)
    state, newest = job.state, formats.load(Input, job.spec.order, owner).run_id
    if state.attention:
        return Settled(problem=state.attention.message)
    if state.status is SystemJobStatus.ACTIVE and state.notes.get("described") != newest:
        target = found.spec.pull_request
        if target and (refused := token_problem(connection, target.access)):
            return Settled(problem=refused)
        if state.setbacks or database.now(connection) - found.updated_at > PATIENCE:
            return Settled(problem=f"It is not open yet. The job {owner} goes on trying.")
        return None
    if url := workflow_store.load(connection, run_id).pull_request:  # it was opened meanwhile
        return Settled(url)
    return Settled(problem=f"{state.outcome} No pull request has its commit.".lstrip())

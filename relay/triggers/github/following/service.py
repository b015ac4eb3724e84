"""Lists the pull requests that Relay follows, and wakes, stops or resumes the following."""

import uuid
from contextlib import suppress

from sqlalchemy import Connection, select

from relay.base.errors import NotFound, Refused, UnreadableRecord
from relay.contracts.github import Hook
from relay.engine.batch import Batch
from relay.engine.steps import Engine
from relay.engine.views import Document
from relay.store import formats, registry
from relay.store.tables import errands
from relay.triggers import store as trigger_store
from relay.triggers.context import SystemJob
from relay.triggers.github.following import rules
from relay.triggers.github.following.state import Notes, Phase, Run
from relay.triggers.github.proposing import state as proposal_state
from relay.triggers.github.token_state import token_problem
from relay.triggers.machine import Finished, NotesSaved, Started, SystemJobStatus, Woken
from relay.triggers.store import StoredSystemJob
from relay.workflows import lineage

EVENTS = (
    *("pull_request", "pull_request_review", "pull_request_review_comment", "issue_comment"),
    *("workflow_run", "check_run", "check_suite"),
)
NUMBER = errands.c.state["notes"]["following"]["number"].as_integer()


def wake(job: SystemJob, repo: str, hook: Hook) -> str | None:
    """Have the followed pull request that `hook` is about looked at now, if there is one."""
    query = select(errands.c.id).where(NUMBER.is_not(None))
    if hook.number:
        of_repo = errands.c.id.startswith(proposal_state.job_id(repo, ""), autoescape=True)
        query = query.where(of_repo, hook.number == NUMBER)
    else:
        query = query.where(errands.c.id == proposal_state.job_id(repo, hook.branch or ""))
    if (owner := job.query(lambda connection: connection.scalar(query))) is None:
        return None

    def plan(batch: Batch) -> str | None:
        state = (update := batch.load(owner)).subject.state
        is_active = state.status is SystemJobStatus.ACTIVE
        stopped_by = formats.load(Notes, state.notes, owner).following.stopped_by
        if stopped_by or not (is_active or hook.action == "reopened"):
            return None
        batch.apply(update, Woken() if is_active else Started(), "relay", uuid.uuid4().hex)
        return f"{owner} looks at it."

    return job.commit(plan)


def switch(engine: Engine, name: str, by: str, *, follows: bool) -> Document:
    """Stop or resume following. `name` is a pull request's number or URL, or a workflow of it."""
    with engine.database.autocommit() as connection:
        owner = _named(connection, name)

    def plan(batch: Batch) -> None:
        update = batch.load(owner)
        notes = formats.load(Notes, update.subject.state.notes, owner)
        if notes.following.phase is Phase.MERGED:
            raise Refused(f"Pull request {notes.following.number} is merged.")
        notes = notes.but(following=notes.following.but(stopped_by=None if follows else by))
        ending = Started() if follows else Finished(outcome=rules.stopped(by))
        for event in (NotesSaved(notes=formats.dump(notes)), ending):
            batch.apply(update, event, "person", uuid.uuid4().hex)

    engine.commit(plan)
    with engine.database.autocommit() as connection:
        return _document(connection, trigger_store.load(connection, owner))


def documents(connection: Connection, *, ended: bool = False) -> list[Document]:
    """The followed pull requests, newest first. With `ended`, also those that no longer are."""
    query = select(errands.c.id).where(NUMBER.is_not(None)).order_by(errands.c.created_at.desc())
    if not ended:
        query = query.where(errands.c.state["status"].astext == SystemJobStatus.ACTIVE)
    listed = []
    for owner in connection.scalars(query).all():
        with suppress(UnreadableRecord):  # it must not take `relay status` and the inbox with it
            if found := trigger_store.find(connection, owner):
                listed.append(_document(connection, found))
    return listed


def _named(connection: Connection, name: str) -> str:
    found: dict[str, str] = {
        each["id"]: each["url"]
        for each in documents(connection, ended=True)
        if name.removeprefix("#") == str(each["number"])
        or name in (each["id"], *each["workflows"])
        or f"{name.partition('#')[0]}/".startswith(f"{each['url']}/")
    }
    if len(found) > 1:
        raise Refused(f"{name} could be {' or '.join(found.values())}. Give its URL.")
    if not found:
        raise NotFound(f"Relay has followed no pull request {name}. See `relay pr list --all`.")
    return next(iter(found))


def _document(connection: Connection, found: StoredSystemJob) -> Document:
    owner, state = found.spec.id, found.state
    given = formats.load(proposal_state.Input, found.spec.order, owner)
    progress = formats.load(Notes, state.notes, owner).following
    workflows = lineage.family(connection, progress.workflows[0])
    runs, budget = [*map(Run.of, workflows)], rules.budget_of(workflows)
    tokens, cost = rules.spent(runs)
    sources = {
        each.name: each.enabled for each in registry.listed(connection, registry.Kind.SOURCE)
    }
    if state.status is SystemJobStatus.ACTIVE:
        is_paused = sources.get(given.target.source or "") is False
        shown = "paused" if is_paused else progress.phase.value
    else:
        shown = "stopped" if progress.phase is Phase.OPEN else progress.phase.value
    refused = None if state.outcome else token_problem(connection, given.target.access)
    return {
        "id": owner,
        "repo": given.target.access.repo,
        "number": progress.number,
        "url": formats.load(proposal_state.Notes, state.notes, owner).url,
        "branch": given.branch,
        "source": given.target.source,
        "person": found.spec.person,
        "project": found.spec.project,
        "state": shown,
        "outcome": state.outcome or None,
        "workflows": [run.id for run in runs],
        "last_run": {"run_id": runs[-1].id, "state": runs[-1].status},
        "amendments": rules.automatic(runs),
        "tokens": tokens,
        "cost": cost.document(tokens),
        "budget": budget.model_dump(include={"amendments", "tokens", "cost"}),
        "spent": rules.exhausted(runs, budget),
        "problem": state.attention.message if state.attention else refused,
    }

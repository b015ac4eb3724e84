"""What takes a result out of the inbox.

Each is stored as an event and is no part of the workflow's state, so its receipt still holds.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, and_, exists, select, update

from relay.base.errors import Refused, RelayError
from relay.contracts.events import CONTROL
from relay.contracts.spec import WorkflowSpec
from relay.engine.commits import Change, Row
from relay.engine.steps import Engine
from relay.reviews import store as review_store
from relay.reviews.machine import RunStatus
from relay.store.events import Entry
from relay.store.tables import owners, runs, workflows
from relay.workflows import lineage
from relay.workflows import store as workflow_store
from relay.workflows.columns import Finish, is_ready
from relay.workflows.state import State, Status
from relay.workspace import merged

log = logging.getLogger(__name__)

FINISHED = (Finish.FAILED, Finish.LANDED, Finish.DONE)
_later = runs.alias("later")
WAITING_REVIEW = and_(
    runs.c.inbox,
    runs.c.workflow_id.is_(None),
    ~exists().where(
        _later.c.conversation_id == runs.c.conversation_id, _later.c.created_at > runs.c.created_at
    ),
)
"""A run that needs a person, until it is dismissed or its conversation goes on."""


class Cleared(StrEnum):
    APPLIED = "applied"
    UNDONE = "undone"
    DISMISSED = "dismissed"
    MERGED = "merged"
    DELETED = "deleted"
    CLOSED = "closed"


EVENT_TYPES = {
    Cleared.APPLIED: "change.applied",
    Cleared.UNDONE: "change.undone",
    Cleared.DISMISSED: "inbox.dismissed",
    Cleared.MERGED: "branch.merged",
    Cleared.DELETED: "branch.deleted",
    Cleared.CLOSED: "pull_request.closed",
}
REOPENED = "pull_request.reopened"


def holds(*kinds: Finish) -> ColumnElement[bool]:
    """The condition for workflows that are in the inbox for one of these reasons."""
    return workflows.c.inbox.in_(kinds) & workflows.c.cleared.is_(None)


def record_write(engine: Engine, workflow: workflow_store.Workflow, how: Cleared, by: str) -> None:
    """Record `relay apply` or `undo`. A workflow that may yet make another change stays listed."""
    change = _change(workflow.spec.run_id, how, by, key=f"{how}:{uuid4().hex}")
    if workflow.state.ending:
        change.write(Row(workflows, change.owner, {"cleared": how}))
    engine.write(change)


def dismiss(engine: Engine, subject_id: str, by: str) -> bool:
    """Take a workflow or a review run out of the inbox. False if it was not there."""
    if subject_id.startswith("run_"):
        return _dismiss_review(engine, subject_id, by)
    with engine.database.autocommit() as connection:
        status = workflow_store.load(connection, subject_id).state.status
        is_listed = connection.scalar(
            select(exists().where(workflows.c.run_id == subject_id, holds(*Finish)))
        )
    if not status.final:
        raise Refused(
            f"{subject_id} is {status}, and only what has ended can be dismissed. "
            f"`relay workflow cancel {subject_id}` ends it."
        )
    return bool(is_listed) and _clear(engine, subject_id, Cleared.DISMISSED, by)


def mark_seen(engine: Engine, run_id: str, by: str) -> None:
    """Its person has watched the workflow end, so only a change that awaits them stays listed."""
    own = (workflows.c.run_id == run_id) & (workflows.c.person == by)
    with engine.database.autocommit() as connection:
        connection.execute(update(workflows).where(own, holds(*FINISHED)).values(inbox=None))


def follow_amendment(connection: Connection, spec: WorkflowSpec, state: State) -> Iterator[Row]:
    """An amendment takes the place of what it amends. If it fails, a ready change comes back.

    Amending a failed amendment also takes the place of what that one amended.
    """
    has_failed = state.status.final and not _takes_the_place(spec, state)
    if spec.amends and spec.pull_request and spec.origin.extends_branch and is_ready(state):
        for each in lineage.family(connection, spec.amends)[1:]:  # its commit comes after theirs
            if is_ready(each.state) and each.spec.run_id != spec.run_id:
                yield Row(workflows, each.spec.run_id, {"inbox": None})
    while spec.amends:
        earlier = workflow_store.load(connection, spec.amends)
        spec, is_accepted = earlier.spec, _takes_the_place(earlier.spec, earlier.state)
        if not has_failed:
            yield Row(workflows, spec.run_id, {"inbox": None})
        elif is_accepted and is_ready(earlier.state):
            is_kept = select(owners.c.pruned_at.is_(None)).where(owners.c.id == spec.run_id)
            if connection.scalar(is_kept) and not _is_replaced(connection, spec):
                yield Row(workflows, spec.run_id, {"inbox": Finish.READY})
        if is_accepted:
            return


def notice_branches(engine: Engine) -> None:
    """Clear the changes whose branches, in this machine's repositories, are merged or gone."""
    origin, delivered = workflows.c.terms["origin"], workflows.c.state["delivered"]
    query = select(
        workflows.c.run_id,
        origin["root"].astext,
        delivered["commit"].astext,
        origin["branch"].astext,
        origin["checkout"]["branch"].astext,
    ).where(
        holds(Finish.READY),
        delivered["mode"].astext == "branch",
        origin["machine"].astext == engine.settings.home.machine_id,
        origin["mirror"].astext.is_(None),
    )
    repositories = defaultdict[str, dict[str, merged.Delivery]](dict)
    with engine.database.autocommit() as connection:
        for run_id, root, *facts in connection.execute(query):
            repositories[root][run_id] = merged.Delivery(*facts)
    for root, deliveries in repositories.items():
        try:
            fates = merged.fates(Path(root), frozenset(deliveries.values()))
        except (RelayError, OSError) as error:  # it may be back tomorrow
            log.debug("The branches in %s cannot be read. %s", root, error)
            continue
        for run_id, delivery in deliveries.items():
            if delivery in fates:
                _clear(engine, run_id, Cleared(fates[delivery]), None)


def follow_pull_request(engine: Engine, run_ids: Sequence[str], how: Cleared | None) -> None:
    """Clear the workflows of a pull request that is merged or closed, or list them again.

    `how` is None while it is open.
    """
    was_closed = workflows.c.cleared.in_((Cleared.CLOSED, Cleared.DELETED))
    differs = holds(*Finish) | (was_closed & (workflows.c.cleared != how)) if how else was_closed
    query = select(workflows.c.run_id).where(workflows.c.run_id.in_(run_ids), differs)
    with engine.database.autocommit() as connection:
        found = connection.scalars(query).all()
    for run_id in found:
        kind = EVENT_TYPES[how] if how else REOPENED
        change = Change(run_id, events=[Entry(kind, CONTROL, "relay", uuid4().hex, {"by": None})])
        change.write(Row(workflows, run_id, {"cleared": how}))
        engine.write(change)


def _is_replaced(connection: Connection, spec: WorkflowSpec) -> bool:
    """Whether an amendment of it has completed, or an amendment of one that did not."""
    later = lineage.family(connection, spec.run_id)[1:]
    return any(_takes_the_place(each.spec, each.state) for each in later)


def _takes_the_place(spec: WorkflowSpec, state: State) -> bool:
    """An answer to a reviewer that changes nothing leaves the pull request as ready as it was."""
    return state.status is Status.COMPLETED and (is_ready(state) or not spec.feedback)


def _dismiss_review(engine: Engine, run_id: str, by: str) -> bool:
    with engine.database.autocommit() as connection:
        run = review_store.load_run(connection, run_id)
        is_listed = connection.scalar(select(exists().where(runs.c.id == run_id, WAITING_REVIEW)))
    if run.progress.status in (RunStatus.QUEUED, RunStatus.RUNNING):
        raise Refused(
            f"{run_id} is {run.progress.status}, and only what has ended can be dismissed. "
            f"`relay conversation cancel {run_id}` ends it."
        )
    key = f"dismissed:{run_id}"
    change = _change(run.conversation_id, Cleared.DISMISSED, by, key=key, run_id=run_id)
    change.write(Row(runs, run_id, {"inbox": False}))
    return bool(is_listed) and engine.write(change)


def _clear(engine: Engine, run_id: str, how: Cleared, by: str | None) -> bool:
    change = _change(run_id, how, by, key=how)
    change.write(Row(workflows, run_id, {"cleared": how}))
    return engine.write(change)


def _change(owner: str, how: Cleared, by: str | None, *, key: str, **more: str) -> Change:
    source = "person" if by else "relay"
    entry = Entry(EVENT_TYPES[how], CONTROL, source, key, {"by": by, **more})
    return Change(owner, key=key, events=[entry])

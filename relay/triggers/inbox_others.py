"""What needs a person and is no workflow: reviews, schedules, sources and other system jobs."""

from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import Connection, exists, select

from relay.contracts.values import timestamp
from relay.contracts.wait import Reason
from relay.engine import views as engine_views
from relay.engine.views import Document
from relay.store.redaction import Redactor
from relay.store.registry import Kind
from relay.store.tables import attention, conversations, errands, runs
from relay.triggers import inbox_entry
from relay.triggers import views as trigger_views
from relay.triggers.inbox_entry import Entry, Section
from relay.triggers.machine import system_job_id
from relay.workflows import clearing
from relay.workflows.columns import folded
from relay.workflows.listing import Filter
from relay.workflows.state import Status

LACKS_A_WORKER = (Reason.CONTROL_WORKER, Reason.MACHINE, Reason.STALLED)
ASKED_BY_SYSTEM_JOB = attention.c.resolved_at.is_(None) & exists().where(
    errands.c.id == attention.c.run_id
)
REVIEWS = (
    select(
        runs.c.id,
        runs.c.updated_at,
        runs.c.progress["trouble"]["message"].astext.label("message"),
        conversations.c.terms,
    )
    .join(conversations, conversations.c.id == runs.c.conversation_id)
    .where(clearing.WAITING_REVIEW)
)


def read(connection: Connection, redactor: Redactor, wanted: Filter) -> Section:
    found = (*_system_jobs(connection, redactor), *_reviews(connection, redactor))
    entries = tuple(entry for entry in found if _matches(wanted, entry))
    return Section(total=len(entries), entries=entries)


def _system_jobs(connection: Connection, redactor: Redactor) -> Iterator[Entry]:
    """Those that ask for a person, and the schedules and sources that cannot run."""
    triggers = {
        system_job_id(kind, each[f"{kind}_id"]): redactor.json(each)
        for kind in (Kind.SCHEDULE, Kind.SOURCE)
        for each in trigger_views.documents(connection, kind)
    }
    for each in redactor.json(engine_views.attention(connection, ASKED_BY_SYSTEM_JOB)):
        owner = each["workflow_run_id"]
        entry = {"id": owner, "title": owner, **_whose(triggers.pop(owner, {}))}
        yield Entry(kind="attention", **entry, **inbox_entry.asking(each))
    for owner, each in triggers.items():
        if problem := _problem(owner, each):
            yield Entry(
                kind="trigger",
                id=owner,
                title=owner,
                message=problem,
                since=each["next_run_at"] if each.get("overdue") else each["updated_at"],
                waiting_for=each.get("waiting_for"),
                commands=(f"relay {owner.partition(':')[0]} list",),
                **_whose(each),
            )


def _reviews(connection: Connection, redactor: Redactor) -> Iterator[Entry]:
    """A gate's review is not among them, since its workflow asks."""
    for row in connection.execute(REVIEWS):
        yield Entry(
            kind="review",
            id=row.id,
            title=f"A request to {row.terms.get('transport')}",
            message=inbox_entry.message(redactor, row.message),
            since=timestamp(row.updated_at),
            commands=inbox_entry.commands("review", row.id),
            dismissible=True,
            **_whose(row.terms),
        )


def _matches(wanted: Filter, entry: Entry) -> bool:
    """Each counts as waiting, and shows wherever it may belong."""
    text = folded(f"{entry.id}\n{entry.title}\n{entry.message}")
    return (
        wanted.folder is None
        and (not entry.project or wanted.project_name in (None, entry.project))
        and (not entry.person or wanted.person in (None, entry.person))
        and (not wanted.states or Status.WAITING_FOR_HUMAN in wanted.states)
        and (not wanted.grades or None in wanted.grades)
        and all(word in text for word in wanted.words)
    )


def _problem(owner: str, trigger: Document) -> str | None:
    """Why a schedule or source cannot run, if that will not pass by itself."""
    if not trigger["enabled"]:
        return None
    if (wait := trigger.get("waiting_for")) and wait["reason"] in LACKS_A_WORKER:
        return str(wait["text"])
    # A source is also held back during a rebase, which is everyday work.
    is_held = owner.startswith(Kind.SOURCE) and trigger["type"]
    return None if is_held else trigger["problem"]


def _whose(document: Mapping[str, Any]) -> dict[str, Any]:
    return {name: document.get(name) for name in ("project", "person")}

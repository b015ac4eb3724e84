"""The digest: the inbox as it stands, and what ended, was spent and was skipped in a period."""

from datetime import datetime

from sqlalchemy import and_, func, select

from relay.contracts.values import Value, timestamp
from relay.engine.steps import Engine
from relay.engine.views import Document
from relay.store import registry_changes, spending
from relay.store.spending import Spent
from relay.store.tables import workflows
from relay.triggers import inbox, skips
from relay.triggers.inbox_entry import Section
from relay.triggers.skips import Lapse
from relay.workflows import clearing
from relay.workflows.clearing import Cleared
from relay.workflows.columns import Finish
from relay.workflows.listing import Filter
from relay.workflows.state import Status

LISTED_COUNT = 20


class Digest(Value):
    since: datetime
    until: datetime
    needs_you: Section
    ready: Section
    ready_by_grade: dict[str, int]
    landed: Section
    failed: Section
    running: Section
    also_ended: int
    """How many were cancelled, or completed and left nothing to merge."""
    lapses: tuple[Lapse, ...]
    changes: tuple[str, ...]
    """What people did to the schedules, sources, workspaces and channels of others."""
    spent: tuple[Spent, ...]

    def document(self) -> Document:
        """Without the entries' proofs, each of which can be larger than all the rest."""
        sections = (name for name, value in self if isinstance(value, Section))
        proofs = {name: {"entries": {"__all__": {"proof"}}} for name in sections}
        return {
            **self.model_dump(mode="json", exclude=proofs),
            "since": timestamp(self.since),
            "until": timestamp(self.until),
            "spent": [each.document() for each in self.spent],
        }


def read(
    engine: Engine,
    since: datetime,
    until: datetime,
    *,
    person: str | None = None,
    project: str | None = None,
) -> Digest:
    """It is redacted. What waits, is ready or runs is listed however old it is."""
    wanted, table = Filter(project=project, person=person, unowned=True), workflows.c
    standing = inbox.read(engine, wanted, LISTED_COUNT)
    ended = and_(
        table.status.in_([status for status in Status if status.final]),
        table.updated_at > since,
        table.updated_at <= until,
    )
    was_written = table.state["delivered"]["mode"].astext == "apply"
    landed = and_(
        table.status == Status.COMPLETED,
        table.search_files != "",
        func.coalesce(table.cleared, "") != Cleared.UNDONE,
        was_written | table.cleared.in_((Cleared.APPLIED, Cleared.MERGED)),
    )
    failed = table.status == Status.FAILED
    is_told = (landed | failed | clearing.holds(Finish.READY)).is_(True)

    def is_wanted(its_person: str | None, its_project: str | None) -> bool:
        """As for a notice, what names no person or no project concerns all."""
        return person in (None, its_person or person) and project in (None, its_project or project)

    with engine.database.autocommit() as connection:
        reader = inbox.Reader(connection, engine, wanted, LISTED_COUNT)
        others = select(func.count()).where(ended, wanted.condition(), ~is_told)
        lapses = skips.between(connection, since, until)
        changes = registry_changes.by_others(connection, since, until)
        return Digest(
            since=since,
            until=until,
            needs_you=standing.needs_you,
            ready=standing.ready,
            ready_by_grade=standing.ready_by_grade,
            landed=reader.ended("landed", ended & landed),
            failed=reader.ended("failed", ended & failed),
            running=standing.running,
            also_ended=connection.scalar(others) or 0,
            lapses=tuple(each for each in lapses if is_wanted(each.person, each.project)),
            changes=tuple(c.sentence for c in changes if is_wanted(c.person, c.project)),
            spent=tuple(spending.read(connection, since, until, person=person, project=project)),
        )

"""What schedules, sources and notices are waiting for. Sleeping until the next slot is no wait."""

from sqlalchemy import Connection, select

from relay.contracts.wait import Wait
from relay.engine import outbox, waits
from relay.engine.views import Document
from relay.store.tables import errands, jobs

HAS_FAILED = errands.c.state["setbacks"].as_integer() > 0
WAITING = (
    select(errands.c.id, errands.c.terms["title"].astext)
    .join(jobs, jobs.c.owner == errands.c.id)
    .where(outbox.UNCLAIMED, outbox.REACHED | HAS_FAILED)
    .order_by(jobs.c.due_at)
)


def of(connection: Connection, system_job_id: str) -> Wait | None:
    found = connection.scalars(WAITING.where(errands.c.id == system_job_id)).all()
    unclaimed = waits.unclaimed(connection, found)
    return waits.explain_without_runners(connection, unclaimed).get(system_job_id)


def listed(connection: Connection, limit: int, lease_seconds: float) -> list[Document]:
    """The system jobs that wait, longest first."""
    titles: dict[str, str] = dict(connection.execute(WAITING.limit(limit)).all())
    found = waits.explain(connection, waits.unclaimed(connection, titles), lease_seconds)
    return [
        {"id": each, "title": title, "waiting_for": found[each].document()}
        for each, title in titles.items()
        if each in found
    ]

"""What queued runs are waiting for."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from relay.contracts.wait import Reason, Wait
from relay.engine import waits
from relay.reviews.machine import RunStatus
from relay.store.tables import conversations, runs


def of(connection: Connection, run_ids: Collection[str], lease_seconds: float) -> dict[str, Wait]:
    """The wait of each run that has one. Only the first run of a conversation has a job."""
    is_open = runs.c.progress["status"].astext.in_([s for s in RunStatus if not s.final])
    query = (
        select(runs.c.id, runs.c.conversation_id, conversations.c.state["queue"][0]["id"].astext)
        .join(conversations, conversations.c.id == runs.c.conversation_id)
        .where(runs.c.id.in_(run_ids), is_open)
    )
    found, first_runs = dict[str, Wait](), dict[str, str]()
    for run_id, conversation_id, first in connection.execute(query):
        if run_id == first:
            first_runs[conversation_id] = run_id
        else:
            found[run_id] = Wait(reason=Reason.EARLIER_RUN, others=(first,))
    explained = waits.explain(connection, waits.unclaimed(connection, first_runs), lease_seconds)
    return found | {first_runs[owner]: wait for owner, wait in explained.items()}


def of_one(connection: Connection, run_id: str, lease_seconds: float) -> Wait | None:
    return of(connection, [run_id], lease_seconds).get(run_id)

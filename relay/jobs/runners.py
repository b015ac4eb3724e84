"""The runners that have announced themselves lately."""

from datetime import timedelta

from sqlalchemy import Connection, delete, func, select
from sqlalchemy.dialects.postgresql import insert

from relay.jobs.routing import Runner
from relay.store.tables import runners

MISSED_LEASES = 3


def announce(connection: Connection, runner: Runner) -> None:
    values = {"announcement": runner.model_dump(mode="json"), "seen_at": func.now()}
    row = insert(runners).values(name=runner.name, **values)
    connection.execute(row.on_conflict_do_update(index_elements=["name"], set_=values))


def withdraw(connection: Connection, name: str) -> None:
    connection.execute(delete(runners).where(runners.c.name == name))


def live(connection: Connection, lease_seconds: float) -> list[Runner]:
    since = func.now() - timedelta(seconds=MISSED_LEASES * lease_seconds)
    query = select(runners.c.announcement).where(runners.c.seen_at > since).order_by(runners.c.name)
    return [Runner.model_validate(announcement) for announcement in connection.scalars(query)]

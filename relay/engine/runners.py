"""The runners that have announced themselves. One process at a time holds a name."""

import json
import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Text, cast, delete, func, select

from relay.base.errors import UnreadableRecord
from relay.engine.routing import Runner, worker_name
from relay.store import formats
from relay.store.tables import jobs, runners

log = logging.getLogger(__name__)

MISSED_LEASES = 3
REMEMBERED = timedelta(days=1)
ANNOUNCEMENT = cast(runners.c.announcement, Text)
INSTANCE = runners.c.announcement["instance"].astext
# As text, since SQLAlchemy would compile an upsert anew for each announcement.
ANNOUNCE = """
    INSERT INTO runners (name, announcement, offers, seen_at) VALUES (%s, %s, %s, now())
    ON CONFLICT (name) DO UPDATE
    SET announcement = excluded.announcement, offers = excluded.offers, seen_at = now()
    WHERE runners.announcement ->> 'instance' = %s
"""


class Health(StrEnum):
    READY = "ready"
    DRAINING = "draining"
    UNHEALTHY = "unhealthy"
    GONE = "gone"


@dataclass(frozen=True)
class Member:
    """A runner's last announcement, with its health and load."""

    runner: Runner
    state: Health
    slots_in_use: int
    seen_at: datetime

    def document(self) -> dict[str, Any]:
        private = {"variables_digest", "instance", "draining"}
        return {
            **self.runner.model_dump(mode="json", exclude=private),
            "state": self.state.value,
            "slots_in_use": self.slots_in_use,
            "capabilities": self.runner.capabilities,
            "seen_at": self.seen_at.astimezone(UTC).isoformat(),
        }


def announce(connection: Connection, runner: Runner) -> bool:
    """Store the runner's announcement. False means that another process holds its name."""
    offers = [] if runner.draining else sorted(runner.offers)
    values = (runner.name, json.dumps(formats.dump(runner)), offers, runner.instance)
    return bool(connection.exec_driver_sql(ANNOUNCE, values).rowcount)


def evict(connection: Connection, name: str, dead: Collection[str], lease_seconds: float) -> None:
    """Free a name whose holder is known to be dead, or has been silent for a lease."""
    lapsed = INSTANCE.in_(dead) | ~_seen_within(timedelta(seconds=lease_seconds))
    forgotten = ~_seen_within(REMEMBERED)
    connection.execute(delete(runners).where(((runners.c.name == name) & lapsed) | forgotten))


def last_seen(connection: Connection, name: str) -> datetime | None:
    seen: datetime | None = connection.scalar(
        select(runners.c.seen_at).where(runners.c.name == name)
    )
    return seen


def withdraw(connection: Connection, name: str) -> None:
    connection.execute(delete(runners).where(runners.c.name == name))


def live(connection: Connection, lease_seconds: float) -> list[Runner]:
    """The runners that may be given work. An unhealthy one counts, so that it can recover."""
    return available(connection.scalars(_announcements(lease_seconds)))


def available(announcements: Iterable[str]) -> list[Runner]:
    """The runners that take work, from their announcements as JSON text."""
    return [runner for runner in map(_parsed, announcements) if runner and not runner.draining]


def fleet(connection: Connection, lease_seconds: float) -> list[Member]:
    """Every runner, including those that went silent within the last day."""
    held = select(jobs.c.worker, func.count()).group_by(jobs.c.worker)
    in_use = dict(connection.execute(held).all())
    query = select(ANNOUNCEMENT, runners.c.seen_at, _alive(lease_seconds))
    rows = connection.execute(query.where(_seen_within(REMEMBERED)).order_by(runners.c.name))
    members = []
    for announcement, seen_at, alive in rows:
        if (runner := _parsed(announcement)) is None:
            continue
        state = _health(runner) if alive else Health.GONE
        members.append(Member(runner, state, in_use.get(worker_name(runner.name), 0), seen_at))
    return members


@cache
def _announcements(lease_seconds: float) -> Select[str]:
    query = select(ANNOUNCEMENT).where(_alive(lease_seconds))
    return query.order_by(runners.c.name)


@lru_cache(maxsize=1024)
def _parsed(announcement: str) -> Runner | None:
    """None if it cannot be read. Cached, as every step that needs a runner reads some."""
    try:
        return formats.load(Runner, json.loads(announcement), "a runner")
    except UnreadableRecord as error:
        log.warning("A runner is left out. %s", error)
        return None


def _health(runner: Runner) -> Health:
    if runner.draining:
        return Health.DRAINING
    return Health.UNHEALTHY if runner.problem or runner.disk_problem else Health.READY


def _alive(lease_seconds: float) -> ColumnElement[bool]:
    return _seen_within(timedelta(seconds=MISSED_LEASES * lease_seconds))


def _seen_within(time: timedelta) -> ColumnElement[bool]:
    return runners.c.seen_at > func.now() - time
